"""`harness report`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from harness.cli.common import Device
from harness.errors import InputError


def report(
    data: Annotated[
        Path, typer.Argument(help="A table, a folder of class folders, or an .npz file.")
    ],
    model: Annotated[
        str | None,
        Option(help="An estimator's import path, a fitted one's file, or a suite's {kind: ...}."),
    ] = None,
    label: Annotated[str | None, Option(help="A table's column of classes.")] = None,
    group: Annotated[list[str] | None, Option(help="A column of groups. Repeatable.")] = None,
    args: Annotated[
        list[str] | None,
        Option("--arg", metavar="KEY=VALUE", help="For the estimator. Repeatable."),
    ] = None,
    keys: Annotated[
        list[str] | None,
        Option(
            "--data", metavar="KEY=VALUE", help="Of the data set, as in test=new.csv or missing=-9."
        ),
    ] = None,
    out: Annotated[Path, Option(help="The folder for the suite, the records and the site.")] = Path(
        "report"
    ),
    limit: Annotated[int, Option(help="Keep this many test examples.")] = 1000,
    device: Device = "auto",
) -> None:
    """Write one page on how a model stands under every threat model that applies."""
    from harness.cli.tables import print_board
    from harness.reporting.report import make_report
    from harness.suite.overrides import read_value
    from harness.utils.progress import showing_progress

    def pairs(texts: list[str] | None) -> dict[str, Any]:
        if odd := [text for text in texts or () if "=" not in text]:
            raise InputError(f"write '{odd[0]}' as KEY=VALUE.")
        split = (text.split("=", 1) for text in texts or ())
        # A separator or a marker may be a character that means something else in YAML.
        return {k: v if len(v) == 1 and not v.isdigit() else read_value(v) for k, v in split}

    options = {key: value for key, value in (("label", label), ("group", group)) if value}
    given = read_value(model) if model and model.startswith("{") else model
    with showing_progress():
        written = make_report(
            data, given, pairs(args), options | pairs(keys), out.expanduser(), limit, device
        )
    for results in written.boards:
        print_board(results)
    typer.echo(f"\nSuite: {written.suite}\nReport: {written.page}")
    if not all(results.stand for results in written.boards):
        raise typer.Exit(1)
