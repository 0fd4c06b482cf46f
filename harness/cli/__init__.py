"""The command line. Commands import what they need, so that `--help` is instant."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from harness.errors import InputError

app = typer.Typer(
    help="Certify methods against a declared threat, audit the certificates, and rank them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Format = StrEnum("Format", "table json csv markdown latex")


@contextmanager
def bad_input_exits() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(2) from error


@app.command()
def run(
    suite: Annotated[str, typer.Argument(help="A YAML file, or the name of a bundled suite.")],
    out: Annotated[Path, typer.Option(help="The folder for records and the site.")] = Path(
        "results"
    ),
    limit: Annotated[int | None, typer.Option(min=1, help="Keep this many test examples.")] = None,
    device: Annotated[
        str, typer.Option(help="auto (CUDA, else CPU), cpu, cuda or cuda:N.")
    ] = "auto",
    workers: Annotated[int, typer.Option(min=1, help="Jobs to run at once.")] = 1,
) -> None:
    """Run what is new in a suite, print its table and write the leaderboard.

    Exit status: 0 all well, 1 a job failed or was refuted, 2 bad input.
    """
    from harness.cli.tables import print_board
    from harness.leaderboard.site import build_site
    from harness.progress import bars
    from harness.run import Request, run
    from harness.store import open_results

    out = out.expanduser()
    with bad_input_exits():
        with bars:
            results = run(Request(suite, out, limit, device, workers))
        print_board(results)
        index = build_site(open_results(out), out / "site")
    typer.echo(f"Leaderboard: {index}")
    if any(record.verdict.status in ("failed", "refuted") for record in results.records):
        raise typer.Exit(1)


@app.command()
def results(
    folder: Annotated[Path, typer.Argument(help="What `run` wrote to.")] = Path("results"),
    form: Annotated[Format, typer.Option("--format", help="How to print them.")] = Format.table,
    examples: Annotated[bool, typer.Option("--examples", help="A row per test example.")] = False,
) -> None:
    """Print stored results: the ranked tables, or a row per method, seed and budget."""
    from harness.cli.tables import print_board
    from harness.leaderboard.export import FORMATS, as_markdown, budget_table, example_table
    from harness.store import open_results

    with bad_input_exits():
        suites = open_results(folder.expanduser())
        if form == Format.table and not examples:
            for suite in suites:
                print_board(suite)
        else:
            table = example_table(suites) if examples else budget_table(suites)
            sys.stdout.write(FORMATS.get(form, as_markdown)(table))


@app.command("list")
def list_kinds() -> None:
    """List the threat models, methods, data sets, feature steps and bundled suites."""
    from harness.cli.catalogue import print_catalogue

    print_catalogue()
