"""Tables over a suite's shifted data sets: accuracy on each, and where the oracles gain."""

import json
import math
from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean, stdev
from typing import Any

import numpy as np

from harness.audit.per_distribution.predictions import ON_TARGET
from harness.results.paired import Answers, of_means
from harness.results.ranking import eligible, ranks, why_unranked
from harness.results.records import USES, Entry, Record, Report, settings
from harness.results.store import Results
from harness.utils.intervals import Floats

SEARCH_KEYS = ("search", "select")


@dataclass
class Line:
    """A method with its parameters: its accuracy by data set and seed."""

    first: Record
    accuracies: dict[int, dict[int | None, float]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    unranked: str = ""  # why, on the first data set where it gets no rank
    answers: list[Answers | None] = field(default_factory=list)  # by data set

    @cached_property
    def correct(self) -> Floats | None:
        """Its right answers by seed and example, weighted so that each data set counts equally."""
        parts = [each.correct for each in self.answers if each]
        n = sum(part.shape[1] for part in parts)
        weighted = [part * n / (len(parts) * part.shape[1]) for part in parts]
        return np.hstack(weighted) if all(self.answers) else None

    def ties_with(self, other: "Line") -> bool:
        if self.correct is None or other.correct is None:
            return False
        return not of_means(self.correct, other.correct).significant

    def on(self, columns: Sequence[int], seeds: list[int]) -> list[float]:
        """Returns each seed's mean over these data sets, or nothing if any accuracy is missing."""
        if any(seed not in self.accuracies[column] for column in columns for seed in seeds):
            return []
        return [fmean(self.accuracies[column][seed] for column in columns) for seed in seeds]


def row_name(record: Record, hidden: Container[str] = ()) -> str:
    shown = {k: v for k, v in record.written.items() if k not in SEARCH_KEYS and k not in hidden}
    own = settings(shown)
    return f"{record.method} ({own})" if own else record.method


def domain_reports(results: Results) -> list[Report]:
    sections, lines = results.by_dataset(), dict[str, Line]()
    for column, section in enumerate(sections):
        rows: dict[str, list[Record]] = defaultdict(list)
        for record in section.records:
            identity = _identity(record.method, record.params)
            rows[identity].append(record)
            line = lines.setdefault(identity, Line(record))
            for figure in record.summary.figures:
                if figure.name == ON_TARGET and figure.value is not None:
                    line.accuracies[column][record.seed] = figure.value
        for identity, records in rows.items():
            lines[identity].answers.append(Answers.of(list(map(section.outcomes, records))))
            if why := why_unranked(records, section.board, certificate=False):
                where = f"on {section.board.dataset}. {why.reason}"
                lines[identity].unranked = lines[identity].unranked or where
    if not any(line.accuracies for line in lines.values()):
        return []
    names, seeds = _shortened([section.board.dataset for section in sections]), results.board.seeds
    by_rule: dict[str, list[Line]] = defaultdict(list)
    for line in lines.values():
        rule = line.first.written.get("select")
        by_rule[settings({"select": rule}) if rule else "fixed settings"].append(line)
    tables = [_accuracies(rule, alike, names, seeds) for rule, alike in by_rule.items()]
    return (tables if len(sections) > 1 else []) + _breakdowns(lines, names, seeds)


def _identity(kind: str, params: dict[str, object]) -> str:
    return json.dumps({"kind": kind, **params}, sort_keys=True)


def _shortened(titles: list[str]) -> list[str]:
    """Drops the source domain from the titles if they all share it."""
    sources, _, targets = zip(*(title.partition(" → ") for title in titles), strict=True)
    return list(targets) if len(set(sources)) == 1 and all(targets) else titles


def _mean_and_error(shares: list[float]) -> str:
    if not shares:
        return "–"
    mean = f"{100 * fmean(shares):z.1f}"
    return f"{mean} ± {100 * stdev(shares) / math.sqrt(len(shares)):.1f}" if shares[1:] else mean


def _accuracies(rule: str, lines: list[Line], names: list[str], seeds: list[int]) -> Report:
    everywhere = range(len(names))
    by_seed = [[] if line.unranked else line.on(everywhere, seeds) for line in lines]
    ranked = zip(ranks([(-fmean(own),) if own else None for own in by_seed]), lines, strict=True)
    shared = _shared([line.first.written for line in lines])
    rows: list[list[Entry]] = []
    ordered = sorted(ranked, key=lambda pair: pair[0] or math.inf)
    for place, (rank, line) in enumerate(ordered):
        tied = (f"≈ {r}" for r, better in ordered[:place] if rank and line.ties_with(better))
        cells = (line.on(columns, seeds) for columns in [*([c] for c in everywhere), everywhere])
        uses = [USES[use] for use in line.first.uses if use.startswith(("target", "test"))]
        name = row_name(line.first, shared)
        rows.append(
            [rank or "–", name, *map(_mean_and_error, cells), next(tied, ""), ", ".join(uses)]
        )
    reasons = "".join(
        f" {row_name(line.first, shared)}, {line.unranked}"
        for line in lines
        if line.unranked and eligible([line.first])
    )
    spread = f"mean ± standard error over {len(seeds)} seeds, which share their test examples"
    spread = spread if seeds[1:] else "of one seed"
    return Report(
        title=f"Accuracy by held-out domain ({rule})",
        caption=f"In percent, {spread}. These are observed accuracies, and not certificates. "
        "≈ names the best rank that a paired test on the same examples cannot tell a row from. "
        f"Oracles are not ranked.{reasons}"
        + (f" Wherever it applies, {settings(shared)}." if shared else ""),
        columns=["#", "method", *names, "average", "tie", "uses"],
        rows=rows,
    )


def _shared(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """Finds nested settings, such as a network, that several rows set and all agree on."""
    shared = {}
    for key in dict.fromkeys(key for row in rows for key in row if key not in SEARCH_KEYS):
        first, *others = (row[key] for row in rows if key in row)
        if isinstance(first, dict) and others and all(other == first for other in others):
            shared[key] = first
    return shared


def _breakdowns(lines: dict[str, Line], names: list[str], seeds: list[int]) -> list[Report]:
    """Compares each `base` with its oracles, which `refit` it (Rosenfeld et al., 2022)."""
    oracles: dict[str, dict[str, Line]] = defaultdict(dict)
    for line in lines.values():
        params = line.first.params
        if "target_labels" in line.first.uses and {"base", "refit"} <= params.keys():
            others = {key: value for key, value in params.items() if key != "refit"}
            oracles[json.dumps(others, sort_keys=True)][params["refit"]] = line

    def row(stages: list[Line | None], columns: Sequence[int]) -> list[str]:
        plain, head, whole = (line.on(columns, seeds) if line else [] for line in stages)
        gains = ([b - a for a, b in zip(*p, strict=False)] for p in ((plain, head), (head, whole)))
        return list(map(_mean_and_error, [plain, head, whole, *gains]))

    parts = {name: [column] for column, name in enumerate(names)}
    parts |= {"average": list(range(len(names)))} if names[1:] else {}
    reports = []
    for refits in oracles.values():
        oracle = next(iter(refits.values())).first
        base = lines.get(json.dumps(oracle.params["base"], sort_keys=True))
        stages = [base, refits.get("head"), refits.get("everything")]
        written = {key: value for key, value in oracle.written.items() if key != "refit"}
        reports.append(
            Report(
                title="How much of the failure is the head's",
                caption="Target accuracy in percent. The oracles also train on labelled target "
                "examples, none of which is tested on. A dash is a row that the suite lacks. "
                f"With {settings(written)}.",
                columns=[
                    *("target", "source only", "oracle head", "oracle network"),
                    *("the head's share", "the features' share"),
                ],
                rows=[[name, *row(stages, columns)] for name, columns in parts.items()],
            )
        )
    return reports
