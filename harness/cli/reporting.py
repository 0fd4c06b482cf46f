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
        Option(help="A model's file, an estimator's import path, or a suite's {kind: ...}."),
    ] = None,
    label: Annotated[str | None, Option(help="A table's column of classes.")] = None,
    group: Annotated[list[str] | None, Option(help="A column of groups. Repeatable.")] = None,
    target: Annotated[
        Path | None, Option(help="New data without labels, on which to estimate the accuracy.")
    ] = None,
    require: Annotated[
        list[str] | None,
        Option(help="Fail unless this holds, as in 'worst_group.certified>=0.7'. Repeatable."),
    ] = None,
    threats: Annotated[
        list[str] | None,
        Option(help="The threats to run, with commas, or all. By default, those without refits."),
    ] = None,
    wrappers: Annotated[
        bool, Option("--wrappers", help="Also try models built from yours, which can certify.")
    ] = False,
    architecture: Annotated[
        str | None, Option(help="For a checkpoint: a function such as nets.py:build, or a name.")
    ] = None,
    args: Annotated[
        list[str] | None,
        Option("--arg", metavar="KEY=VALUE", help="For the estimator or network. Repeatable."),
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
    limit: Annotated[int | None, Option(help="Keep at most this many test examples.")] = None,
    device: Device = "auto",
) -> None:
    """Write one page on how a model stands, and fail if it misses a requirement."""
    from harness.reporting.report import Question, make_report
    from harness.suite.overrides import read_value
    from harness.utils.progress import showing_progress

    def pairs(texts: list[str] | None) -> dict[str, Any]:
        if odd := [text for text in texts or () if "=" not in text]:
            raise InputError(f"write '{odd[0]}' as KEY=VALUE.")
        split = (text.split("=", 1) for text in texts or ())
        # A separator or a marker may be a character that means something else in YAML.
        return {k: v if len(v) == 1 and not v.isdigit() else read_value(v) for k, v in split}

    options = {key: value for key, value in (("label", label), ("group", group)) if value}
    question = Question(
        data=data,
        options=options | pairs(keys),
        model=read_value(model) if model and model.startswith("{") else model,
        args=pairs(args),
        architecture=architecture,
        target=target,
        threats=threats or (),
        wrappers=wrappers,
        require=require or (),
        out=out,
        limit=limit,
        device=device,
    )
    with showing_progress():
        answer, page = make_report(question)
    met = [f"Holds: {each.text}." for each in answer.requirements if each.holds]
    lines = ["", *answer.summary, "", *answer.advice, "", *met, *answer.failures, *answer.errors]
    typer.echo("\n".join([*lines, f"Report: {page}", f"Figures: {page.with_suffix('.json')}"]))
    if answer.failures:
        raise typer.Exit(1)
