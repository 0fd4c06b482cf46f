"""The commands that make and show a site."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from harness.cli.common import VerifiedFile
from harness.errors import InputError

commands = typer.Typer()


@commands.command()
def site(
    folders: Annotated[list[Path], typer.Argument(help="Folders of results, your own first.")],
    out: Annotated[Path, typer.Option(help="The folder for the pages.")] = Path("site"),
    verified_list: VerifiedFile = Path("verified.json"),
    repository: Annotated[
        str,
        typer.Option(help="Its git address, from which visitors install and to which they submit."),
    ] = "",
    address: Annotated[str, typer.Option(help="Where the site is served, for BibTeX.")] = "",
    author: Annotated[list[str] | None, typer.Option(help="For BibTeX. Repeatable.")] = None,
) -> None:
    """Merge several people's records into one site."""
    from harness.leaderboard.hosting import Hosting
    from harness.leaderboard.merge import merge
    from harness.leaderboard.site import build_site
    from harness.leaderboard.verified import read_verified
    from harness.utils.files import check_writable

    check_writable(out := out.expanduser(), "--out")
    hosting = Hosting(repository, address, author or ())
    boards = merge([folder.expanduser() for folder in folders], read_verified(verified_list))
    typer.echo(f"Leaderboard: {build_site(boards, out, hosting=hosting)}")


@commands.command()
def serve(
    folders: Annotated[
        list[Path] | None, typer.Argument(help="Folders of results to merge, or a built site.")
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any that is free.")] = 8000,
    verified_list: VerifiedFile = Path("verified.json"),
) -> None:
    """Preview a site on localhost, until Ctrl-C."""
    from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
    from tempfile import TemporaryDirectory

    from harness.leaderboard.merge import merge
    from harness.leaderboard.site import build_site
    from harness.leaderboard.verified import read_verified

    given = [folder.expanduser() for folder in folders or [Path("results")]]
    with TemporaryDirectory() as scratch:
        root = given[0]
        if given[1:] or not (root / "index.html").is_file():
            root = build_site(merge(given, read_verified(verified_list)), Path(scratch)).parent
        try:
            server = ThreadingHTTPServer(
                ("127.0.0.1", port), partial(SimpleHTTPRequestHandler, directory=root)
            )
        except OSError as error:
            raise InputError(f"port {port}: {error.strerror}. Choose another --port.") from error
        with server, suppress(KeyboardInterrupt):
            typer.echo(f"Serving http://127.0.0.1:{server.server_port}/ until Ctrl-C")
            server.serve_forever()


@commands.command()
def pack(
    folder: Annotated[Path, typer.Argument(help="What `run` wrote to.")] = Path("results"),
    out: Annotated[Path, typer.Option(help="The folder to add them to.")] = Path("published"),
    replace: Annotated[
        bool,
        typer.Option(
            "--replace", help="Even if a board there would lose rows, audits or its data."
        ),
    ] = False,
) -> None:
    """Copy records in a form small enough to commit: what the site needs, and no examples."""
    from harness.results.store import open_results, open_store, store_for
    from harness.utils.files import check_writable

    check_writable(out := out.expanduser(), "--out")
    boards = open_results(folder.expanduser())
    stores = [store_for(out, results.board.name) for results in boards]
    for results, store in zip(boards, stores, strict=True):
        if not replace and store.board() and (loss := results.loss_from(open_store(store))):
            raise InputError(
                f"{store.folder} {loss}. Nothing was packed. Give --replace if that is meant."
            )
    for results, store in zip(boards, stores, strict=True):
        store.pack(results)
        typer.echo(f"{store.folder}: {len(results.records):,} records")
