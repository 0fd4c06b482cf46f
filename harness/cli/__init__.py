"""The command line. Commands import what they need, so that `--help` is instant."""

import sys
from enum import StrEnum
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from harness.cli import authoring, publishing, reporting, running
from harness.cli.common import Out
from harness.errors import InputError


class Commands(TyperGroup):
    """Shows any command's bad input as one message, with exit status 2."""

    def main(self, *arguments: Any, **options: Any) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, TextIOWrapper):  # a Windows console may have no ℓ or →
                stream.reconfigure(errors="backslashreplace")
        return super().main(*arguments, **options)

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            typer.echo(f"error: {error}", err=True)
            raise typer.Exit(2) from error


app = typer.Typer(
    cls=Commands,
    help="Certify methods against a declared threat, audit the certificates, and rank them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # importing rich would double the time of `--help`
)

Format = StrEnum("Format", "table json csv markdown latex")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"harness {version('threat-harness')}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


app.command()(running.run)
app.command()(running.replay)
app.command()(running.features)
app.command()(reporting.report)


@app.command()
def results(
    folder: Annotated[Path, typer.Argument(help="What `run` wrote to.")] = Path("results"),
    form: Annotated[Format, typer.Option("--format", help="How to print them.")] = Format.table,
    examples: Annotated[bool, typer.Option("--examples", help="A row per test example.")] = False,
    reports: Annotated[
        bool, typer.Option("--reports", help="The tables over data sets, such as DomainBed's.")
    ] = False,
    ranking: Annotated[
        bool, typer.Option("--ranking", help="The board's own table, as CSV or LaTeX.")
    ] = False,
    compare: Annotated[
        tuple[str, str] | None,
        typer.Option(help="Test two rows against each other. Name each by method or by rank."),
    ] = None,
) -> None:
    """Print stored results: the ranked tables, or a row per method, seed and budget."""
    from harness.cli.tables import print_board
    from harness.leaderboard import export
    from harness.leaderboard.comparison import comparison_table
    from harness.results.store import open_results

    asked = {"--compare": compare, "--ranking": ranking, "--reports": reports}
    asked["--examples"] = examples and not compare
    if len(both := [name for name, given in asked.items() if given]) > 1:
        raise InputError(f"{both[0]} and {both[1]} print different tables. Give one.")
    suites = open_results(folder.expanduser())
    if compare:
        table = comparison_table(suites, compare, examples)
        sys.stdout.write(export.FORMATS.get(form, export.as_markdown)(table))
    elif ranking:
        sys.stdout.write(export.ranking_text(suites, form))
    elif reports:
        sys.stdout.write(export.reports_text(suites, "markdown" if form == Format.table else form))
    elif form == Format.table and not examples:
        for suite in suites:
            print_board(suite)
    else:
        nested = form == Format.json
        table = export.example_table(suites) if examples else export.budget_table(suites, nested)
        sys.stdout.write(export.FORMATS.get(form, export.as_markdown)(table))


@app.command("import")
def import_logs(
    logs: Annotated[list[Path], typer.Argument(help="Certification logs, or folders of them.")],
    n: Annotated[int, typer.Option(help="The draws behind each certificate.")],
    alpha: Annotated[float, typer.Option(help="The chance that a certificate is wrong.")],
    dataset: Annotated[
        str | None, typer.Option(help="A kind or {kind: ...}. By default, read from the path.")
    ] = None,
    sigma: Annotated[
        float | None,
        typer.Option(help="The noise level. By default, read from a name like sigma_0.25."),
    ] = None,
    method: Annotated[str, typer.Option(help="What to call the rows.")] = "gaussian_smoothing",
    board: Annotated[
        str | None, typer.Option(help="The board to join, such as a suite's name.")
    ] = None,
    budgets: Annotated[str | None, typer.Option(help="The radii to show, as in 0.5,1.")] = None,
    subset: Annotated[
        bool, typer.Option("--subset", help="Keep only the test examples of that board.")
    ] = False,
    out: Out = Path("results"),
) -> None:
    """Add ℓ2 certification logs (idx, label, predict, radius, correct, time) as imported rows."""
    from harness.cli.tables import print_board
    from harness.leaderboard.site import update_site
    from harness.submitting.importing import import_logs
    from harness.suite.overrides import read_value

    out = out.expanduser()
    data = read_value(dataset or "")
    for results in import_logs(
        [log.expanduser() for log in logs],
        out,
        dataset={"kind": data} if isinstance(data, str) else data,
        threat={"budgets": read_value(f"[{budgets}]")} if budgets else None,
        n=n,
        alpha=alpha,
        sigma=sigma,
        method=method,
        board=board,
        subset=subset,
    ):
        print_board(results)
    index = update_site(out)
    typer.echo(f"Leaderboard: {index}")


@app.command("export")
def export_logs(
    folder: Annotated[Path, typer.Argument(help="What `run` wrote to.")] = Path("results"),
    out: Annotated[Path, typer.Option(help="The folder for the logs.")] = Path("logs"),
) -> None:
    """Write each job's certified radii as a log, in the format that `import` reads."""
    from harness.leaderboard.export import write_logs
    from harness.results.store import open_results

    for line in write_logs(open_results(folder.expanduser()), out.expanduser()):
        typer.echo(line)


@app.command("list")
def list_kinds() -> None:
    """List the threat models, methods, networks, data sets, feature steps and suites."""
    from harness.cli.catalogue import print_catalogue

    print_catalogue()


app.add_typer(publishing.commands)
app.add_typer(authoring.commands)
