"""Reads the records and boards of earlier formats as today's."""

import re
from pathlib import Path
from statistics import fmean

import pandas as pd

from harness.results.cells import Cell
from harness.results.records import (
    FORMAT_VERSION,
    MEAN_CERTIFIED,
    MEDIAN,
    Board,
    Entry,
    Figure,
    Record,
    Report,
    Summary,
    Utility,
    Variant,
)
from harness.results.utility import CLEAN, ON_SOURCE, ON_TARGET, accuracy, balanced_accuracy
from harness.utils.intervals import clopper_pearson

# These describe what was released, and never change.
OVER_GROUPS = ("subpopulation_hull", "interventions", "latent_shift", "unlabeled_target")
AT_CHANCE = "It predicts at chance"
NO_WITNESS = "witnesses for 0 of"
UNMARKED_SHARES = {"As a classifier": ("error bound", "error, witness")}
IN_PERCENT = ("Accuracy by held-out domain", "How much of the failure is the head's")
PERCENT = re.compile(r"(-?\d+\.\d)(?: ± (\d+\.\d))?")


def migrate_board(board: Board) -> Board:
    """Before format 3, tables had some numbers as text, and private notes a fixed beginning."""
    if board.format_version >= 3:
        return board
    dated = "Out of date: its files had changed when it was packed."
    published_as = {note: dated for note in board.notes if note.startswith("Out of date: ")}
    for note in (note for note in board.notes if note.startswith("Left out: ")):
        published_as[note] = ": ".join(note.split(": ")[:2]).removesuffix(".") + "."
    changes: dict[str, object] = {
        "reports": list(map(_with_cells, board.reports)),
        "published_as": published_as,
    }
    if board.threat.ranked_by == MEDIAN:
        changes["threat"] = board.threat.model_copy(update={"ranked_by": MEAN_CERTIFIED})
    return board.model_copy(update=changes | {"format_version": FORMAT_VERSION})


def _with_cells(report: Report) -> Report:
    def typed(entry: Entry) -> Entry:
        if not (isinstance(entry, str) and (found := PERCENT.fullmatch(entry))):
            return None if entry == "–" else entry
        return Cell(float(found[1]) / 100, spread=float(found[2]) / 100 if found[2] else None)

    if not report.title.startswith(IN_PERCENT):
        return report
    return report.model_copy(update={"rows": [list(map(typed, row)) for row in report.rows]})


def migrate_record(record: Record, board: Board, data: Board | Variant, examples: Path) -> Record:
    """Before format 3, only its wording told which part of a message quoted an exception."""
    if record.format_version >= 3:
        return record
    message = record.verdict.message
    published_as = re.sub(r" failed: .*", " failed.", message, flags=re.DOTALL)
    if raised := re.fullmatch(r"(\w+): .* \(at .*\)", message, re.DOTALL):
        published_as = f"It raised {raised[1]}. Its author has the message."
    verdict = record.verdict.model_copy(update={"published_as": published_as})
    summary = _with_mean_certified(record.summary, (record.tested or data).n)
    record = record.model_copy(update={"verdict": verdict, "summary": summary})
    return (
        record
        if record.format_version == 2
        else _from_format_1(record, board, len(data.class_names), examples)
    )


def _with_mean_certified(summary: Summary, n: int) -> Summary:
    """Some boards of radii were ranked by their median, and lacked this figure."""
    names, shares = [f.name for f in summary.figures], [p.certified for p in summary.points]
    if MEDIAN not in names or MEAN_CERTIFIED in names:
        return summary
    mean = None if None in shares else fmean(share or 0 for share in shares)
    interval = None if mean is None else clopper_pearson(mean * n, n)
    figures = list(summary.figures)
    figures.insert(1, Figure(name=MEAN_CERTIFIED, unit="share", value=mean, interval=interval))
    return summary.model_copy(update={"figures": figures})


def detectable(record: Record, board: Board) -> float | None:
    """Before format 3, a bound on a distribution gave it for any budget, and for the sample."""
    of_the_figure = record.format_version >= 3 or board.threat.ranked_by == MEAN_CERTIFIED
    return record.verdict.detectable if of_the_figure or not board.threat.budgets else None


def _from_format_1(record: Record, board: Board, n_classes: int, examples: Path) -> Record:
    """Adds what the ranking needs: its utility, and whether its audit counts."""
    summary, verdict = record.summary, record.verdict
    if any(figure.note.startswith(NO_WITNESS) for figure in summary.figures):
        why = "Not audited: no attack changed any answer, and this older audit ran no control."
        verdict = verdict.model_copy(update={"unaudited": verdict.unaudited or why})
    # A packed record has no examples, and keeps what was counted when it was packed.
    utility = summary.utility
    if examples.exists() or not utility:
        utility = _utility(record, board, n_classes, examples)
    changes = {"utility": utility, "reports": list(map(_with_units, summary.reports))}
    summary = summary.model_copy(update=changes)
    return record.model_copy(update={"summary": summary, "verdict": verdict})


def _utility(record: Record, board: Board, n_classes: int, examples: Path) -> list[Utility]:
    """Counts the stored examples. Without them, the classes are taken to be equally common."""
    figures = {f.name: f for f in record.summary.figures if f.value is not None}
    if lost := figures.get("Utility lost"):
        return [Utility(**lost.model_dump(), higher_is_better=False, trivial=None)]
    try:
        table = pd.read_parquet(examples, columns=["label", "prediction"])
    except (OSError, ValueError):
        table = None
    utility = []
    for name in (name for name in (ON_SOURCE, CLEAN, ON_TARGET) if name in figures):
        if table is None or name == ON_SOURCE:
            at_chance = AT_CHANCE in record.verdict.message
            trivial = figures[name].value if at_chance else 1 / max(n_classes, 1)
            utility.append(Utility(**figures[name].model_dump(), trivial=trivial))
        else:
            utility.append(accuracy(table, name))
            if board.threat.config.get("kind") in OVER_GROUPS:
                utility.append(balanced_accuracy(table))
    return utility


def _with_units(report: Report) -> Report:
    shares = dict.fromkeys(UNMARKED_SHARES.get(report.title, ()), "share")
    return report.model_copy(update={"units": report.units | shares}) if shares else report
