"""Reads the figures of a report from the records of its suite."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import BaseModel

from harness.errors import InputError
from harness.leaderboard.advice import advise, summarise
from harness.leaderboard.figures import (
    Answer,
    Bracketed,
    Budget,
    Checked,
    ColumnMove,
    GroupMove,
    NewData,
    Option,
    Share,
    Subgroup,
    Threat,
)
from harness.leaderboard.gate import Requirement
from harness.results.records import Record, Report, format_settings
from harness.results.store import INPUTS, Results
from harness.utils.intervals import clopper_pearson, lower_bound

ASKED, SUITE = "report-page.json", "suite.yaml"
BASE, TARGET = "subpopulation_hull", "unlabeled_target"  # BASE counts the answers on all test rows
COLUMNS = "Columns that moved"
ASSUMPTION = (
    "The true labels disagree with the model, on the new data more than on the labelled data, by "
    "no more than the strongest linear critic that was found (the DIS2 bound). That fails if the "
    "labels changed and the inputs did not, and only labels can check it."
)


class Asked(BaseModel):
    """What a report needs to know beside its records. Threat models go by their kinds."""

    titles: dict[str, str] = {}
    unsuited: dict[str, str] = {}  # why it does not apply
    off: dict[str, str] = {}  # why it is not run unless it is asked for
    options: dict[str, str] = {}  # the method that would wrap the user's model, and certify
    unbounded: str = ""  # why the user's network has no certificate in a ball
    require: list[str] = []
    grouped_by: str = ""
    tested_on: dict[str, str] = {}  # the test file of a table, which is named after its other one


def answer_in(out: Path, suites: Sequence[Results]) -> Answer | None:
    """Of the boards that the folder's SUITE gave, if `harness report` wrote that."""
    if not (path := out / "records" / ASKED).exists():
        return None
    own = [r for r in suites if str((out / SUITE).resolve()) in r.store.inputs()]
    # A board that an edited suite no longer has is left off. If all are out of date, they say so.
    own = [r for r in own if not r.out_of_date] or own
    own.sort(key=lambda results: (results.store.folder / INPUTS).stat().st_mtime_ns)
    asked = Asked.model_validate_json(path.read_bytes())
    boards = {r.board.threat.config["kind"]: r.by_dataset()[0] for r in own if r.records}
    return _answer(boards, asked) if boards else None


def _answer(boards: dict[str, Results], asked: Asked) -> Answer:
    first = boards.get(BASE) or next(iter(boards.values()))
    notes = [note for note in first.board.notes if not note.startswith("Left out")]
    data = asked.tested_on.get(first.board.dataset, first.board.dataset)
    answer = Answer(data=data, alpha=first.board.alpha, notes=notes)
    answer.grouped_by = asked.grouped_by
    for kind, results in boards.items():
        own = [r for r in results.records if r.method != asked.options.get(kind)]
        record, title = (own or results.records)[0], results.board.threat.title
        answer.model = answer.model or _name(record)
        for each in results.records:
            if each.verdict.status in ("failed", "refuted"):
                said = f"{each.verdict.status.capitalize()}: {each.method} under {kind}."
                answer.failures.append(f"{said} {_public(each)}")
                answer.errors += [each.verdict.message] if each.verdict.published_as else []
        if (status := record.verdict.status) in ("failed", "refuted"):
            answer.threats[kind] = Threat(title=title, status=status, message=_public(record))
        elif kind == TARGET:
            answer.target = _target(results, record)
        else:
            answer.threats[kind] = _threat(results, record, asked)
            if kind == BASE:
                _count(answer, results, record)
    for kind, title in asked.titles.items():
        if kind not in boards:
            status_, why = (
                ("off", asked.off) if kind in asked.off else ("not applicable", asked.unsuited)
            )
            answer.threats[kind] = Threat(title=title, status=status_, message=why.get(kind, ""))
    falls = {
        kind: threat.clean.value - threat.attacked
        for kind, threat in answer.threats.items()
        if threat.clean.value is not None and threat.attacked is not None
    }
    answer.worst_threat = max(falls, key=falls.__getitem__) if any(falls.values()) else None
    if first.out_of_date:
        answer.failures.append(notes[0])
    _judge(answer, asked.require)
    answer.summary, answer.advice = summarise(answer), advise(answer)
    return answer


def _judge(answer: Answer, texts: Sequence[str]) -> None:
    figures = answer.model_dump(mode="json")
    for text in texts:
        try:
            holds, found = Requirement.parse(text).check(figures)
        except InputError:  # the command says so
            holds, found = False, None
        answer.requirements.append(Checked(text=text, holds=holds, found=found))
        if not holds:
            shown = f"{found:.4g}" if isinstance(found, float) else found
            cause = "The figure is missing" if found is None else f"It is {shown}"
            answer.failures.append(f"Does not hold: {text}. {cause}.")


def _public(record: Record) -> str:
    """An error's own text may quote a cell."""
    return record.verdict.published_as or record.verdict.message


def _name(record: Record) -> str:
    """The model as its user knows it."""
    keys = record.written.get("network") or record.written
    named = [keys[k] for k in ("checkpoint", "object", "path", "name", "function") if keys.get(k)]
    if not named:
        return "Logistic regression" if record.name == "erm l2=0.01" else record.name
    name = re.sub(r"@[0-9a-f]{12}$", "", str(named[0]))
    name = name.rpartition(".")[2] if record.method == "estimator" else name
    return f"{name}({format_settings(keys['args'])})" if keys.get("args") else name


def _share(hits: "pd.Series[bool]") -> Share:
    count, right = len(hits), int(hits.sum())
    return Share(value=right / count, interval=clopper_pearson(right, count), n=count)


def _rows(record: Record, title: str) -> list[list[Any]]:
    empty = Report(title=title)
    return next((each for each in record.summary.reports if each.title == title), empty).rows


def _count(answer: Answer, results: Results, record: Record) -> None:
    """The accuracy: in all, by group and by class."""
    table, board = results.store.examples(record.key), results.board
    right = table["prediction"] == table["label"]
    answer.accuracy = _share(right)
    if board.threat.config.get("over") != "classes":
        for name, count, errors, _, certified, *_ in _rows(record, "By group"):
            interval = clopper_pearson(count - errors, count) if count else None
            value = 1 - errors / count if count else None
            own = Subgroup(name=name, value=value, interval=interval, n=count, certified=certified)
            answer.groups[name] = own
    alpha = board.alpha / len(board.class_names)
    for label, name in enumerate(board.class_names):
        hits = right[table["label"] == label]
        share = _share(hits) if len(hits) else Share(n=0)
        bound = float(lower_bound(int(hits.sum()), len(hits), alpha))
        answer.classes[name] = Subgroup(name=name, certified=bound, **dict(share))
    answer.worst_group, answer.worst_class = _worst(answer.groups), _worst(answer.classes)


def _worst(groups: dict[str, Subgroup]) -> Subgroup:
    """The lowest accuracy, with the lowest bound, which holds whichever is truly the worst."""
    if not (tested := [group for group in groups.values() if group.n]):
        return Subgroup()
    least = min(group.certified or 0 for group in groups.values())
    return min(tested, key=lambda group: group.value or 0).model_copy(update={"certified": least})


def _threat(results: Results, record: Record, asked: Asked) -> Threat:
    threat, table = results.board.threat, results.store.examples(record.key)
    meanings = threat.in_words or [f"{threat.budget_label}: {b:g}" for b in threat.budgets]
    if "label" not in table:
        return Threat(title=threat.title, message="It gives no accuracy. See its board.")
    if "finding" not in table:  # one bound for all the examples
        budgets = [
            Budget(meaning=meaning, **point.model_dump())
            for meaning, point in zip(meanings, record.summary.points, strict=False)
        ]
        clean = _share(table["prediction"] == table["label"])
        if budgets and budgets[0].budget == 0 and budgets[0].attacked is not None:
            clean.value, clean.interval = budgets[0].attacked, budgets[0].attacked_interval
        own = _bracketed(clean, budgets)
        return Threat(title=threat.title, message=_public(record), **dict(own))

    attacked = table["finding"].notna() & ~table["finding"].str.contains('"searched": false')
    sample = table.index[attacked] if attacked.any() else table.index

    def on_sample(each: Record, attacks: bool) -> Bracketed:
        rows = results.store.examples(each.key).loc[sample]
        right, budgets = rows["prediction"] == rows["label"], []
        for meaning, budget in zip(meanings, threat.budgets, strict=True):
            point = Budget(budget=budget, meaning=meaning)
            if attacks:
                left = _share(right & ~(rows["attacked_radius"] <= budget))
                point.attacked, point.attacked_interval = left.value, left.interval
            if each.verdict.basis:
                safe = _share(right & (rows["certified_radius"] >= budget))
                point.certified, point.certified_interval = safe.value, safe.interval
            budgets.append(point)
        return _bracketed(_share(right), budgets)

    # An attack counts only if it was seen to reach the model.
    reached = bool(attacked.any() and (table["witness"].notna().any() or table["searched"].any()))
    message = (
        "" if record.verdict.basis else asked.unbounded and f"No certificate: {asked.unbounded}"
    )
    wrapper = asked.options.get(threat.config["kind"])
    options = [
        Option(method=each.method, about=each.about, **dict(on_sample(each, False)))
        for each in results.records
        if each.method == wrapper and each is not record and each.verdict.status == "ok"
    ]
    fell = (
        e.table for e in record.summary.examples[:1] if e.table and "attacked" in e.table.columns
    )
    return Threat(
        title=threat.title,
        message=message if reached else _public(record),
        wrapper=wrapper,
        options=options,
        weakest=[f"{own.columns[0]} {row[0]}" for own in fell for row in own.rows],
        **dict(on_sample(record, reached)),
    )


def _bracketed(clean: Share, budgets: list[Budget]) -> Bracketed:
    return Bracketed(clean=clean, budgets=budgets, **dict(budgets[-1] if budgets else Budget()))


def _target(results: Results, record: Record) -> NewData:
    figures = {figure.name: figure for figure in record.summary.figures}
    estimate, apart = figures.get("Estimated accuracy"), figures.get("Separation")
    [point], why = record.summary.points, estimate.note if estimate else ""
    separation, columns = apart and apart.value, _rows(record, COLUMNS)
    titles = [report.title for report in record.summary.reports]
    return NewData(
        name=results.board.dataset.rpartition(" → ")[2],
        n=results.board.n,
        value=estimate and estimate.value,
        interval=estimate and estimate.interval,
        certified=point.certified if record.verdict.status == "ok" else None,
        assumption=ASSUMPTION,
        separation=separation,
        too_far=None if separation is None or not estimate else estimate.value is None,
        distance=max((row[1] for row in columns), default=0) if COLUMNS in titles else None,
        message=why,
        columns={
            name: ColumnMove(distance=distance, change=change) for name, distance, change in columns
        },
        groups={
            name: GroupMove(source=source, target=target)
            for name, source, target in _rows(record, "Groups that moved")
        },
    )
