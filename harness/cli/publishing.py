"""The commands that make and show a site."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from harness.cli.common import LedgerFile, bad_input_exits
from harness.errors import InputError

commands = typer.Typer()


@commands.command()
def site(
    folders: Annotated[list[Path], typer.Argument(help="Folders of results, your own first.")],
    out: Annotated[Path, typer.Option(help="The folder for the pages.")] = Path("site"),
    ledger: LedgerFile = Path("verified.json"),
) -> None:
    """Merge several people's records into one site."""
    from harness.files import check_writable
    from harness.leaderboard.ledger import read_ledger
    from harness.leaderboard.merge import merged
    from harness.leaderboard.site import build_site

    with bad_input_exits():
        check_writable(out := out.expanduser(), "--out")
        boards = merged([folder.expanduser() for folder in folders], read_ledger(ledger))
        typer.echo(f"Leaderboard: {build_site(boards, out)}")


@commands.command()
def serve(
    folders: Annotated[
        list[Path] | None, typer.Argument(help="Folders of results to merge, or a built site.")
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any that is free.")] = 8000,
    ledger: LedgerFile = Path("verified.json"),
) -> None:
    """Preview a site on localhost, until Ctrl-C."""
    from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
    from tempfile import TemporaryDirectory

    from harness.leaderboard.ledger import read_ledger
    from harness.leaderboard.merge import merged
    from harness.leaderboard.site import build_site

    given = [folder.expanduser() for folder in folders or [Path("results")]]
    with bad_input_exits(), TemporaryDirectory() as scratch:
        root = given[0]
        if given[1:] or not (root / "index.html").is_file():
            root = build_site(merged(given, read_ledger(ledger)), Path(scratch)).parent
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
        typer.Option("--replace", help="Even if a board there would lose rows or change terms."),
    ] = False,
) -> None:
    """Copy records in a form small enough to commit: all that the site needs, and no pixels."""
    from harness.files import check_writable
    from harness.store import open_results, open_shelf, shelf_for

    with bad_input_exits():
        check_writable(out := out.expanduser(), "--out")
        boards = open_results(folder.expanduser())
        shelves = [shelf_for(out, results.board.name) for results in boards]
        for results, shelf in zip(boards, shelves, strict=True):
            if not replace and shelf.board() and (loss := results.loss_from(open_shelf(shelf))):
                raise InputError(
                    f"{shelf.folder} {loss}. Nothing was packed. Give --replace if that is meant."
                )
        for results, shelf in zip(boards, shelves, strict=True):
            shelf.pack(results.records)
            shelf.save_board(results.board)
            typer.echo(f"{shelf.folder}: {len(results.records):,} records")
