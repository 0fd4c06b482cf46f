"""Tables over a suite's shifted data sets: accuracy on each, and where the oracles gain."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, stdev
from typing import Any

import numpy as np

from harness.results.cells import Cell
from harness.results.paired import of_means
from harness.results.ranking import Contender, Score, rank, why_unranked
from harness.results.records import (
    USES,
    Entry,
    Record,
    Report,
    format_settings,
    row_identity,
    row_name,
)
from harness.results.row import Row
from harness.results.standings import across
from harness.results.utility import ON_TARGET
from harness.utils.intervals import Floats

SEARCH_KEYS = ("search", "select")


@dataclass(eq=False)
class DomainLine(Contender):
    """A method with its settings, on each held-out domain."""

    rows: dict[int, Row]  # by the domain's place
    n_domains: int

    @property
    def first(self) -> Record:
        return next(iter(self.rows.values())).first

    @cached_property
    def unranked(self) -> str:
        """Why, on the first domain where it gets no rank."""
        for row in self.rows.values():
            if why := why_unranked(row.records, row.board, certificate=False):
                return f"on {row.board.dataset}. {why.reason}"
        return ""

    @property
    def score(self) -> Score | None:
        by_seed = [] if self.unranked else self.accuracies(range(self.n_domains))
        return (fmean(by_seed),) if by_seed else None

    def differs_from(self, other: "DomainLine") -> bool:
        if self._correct is None or other._correct is None:
            return True
        return of_means(self._correct, other._correct).significant

    def accuracies(self, places: Sequence[int]) -> list[float]:
        """Each seed's mean over these domains, or nothing if any accuracy is missing."""
        found = {
            (place, record.seed): figure.value
            for place, row in self.rows.items()
            for record in row.records
            for figure in record.summary.figures
            if figure.name == ON_TARGET and figure.value is not None
        }
        seeds = next(iter(self.rows.values())).board.seeds
        if any((place, seed) not in found for place in places for seed in seeds):
            return []
        return [fmean(found[place, seed] for place in places) for seed in seeds]

    @cached_property
    def _correct(self) -> Floats | None:
        """Its right answers by seed and example, weighted so that each domain counts equally."""
        parts = [row.answers.correct for row in self.rows.values() if row.answers]
        n = sum(part.shape[1] for part in parts)
        weighted = [part * n / (len(parts) * part.shape[1]) for part in parts]
        return np.hstack(weighted) if len(parts) == len(self.rows) else None


def domain_reports(sections: list[list[Row]]) -> list[Report]:
    sections = [rows for rows in sections if rows]
    lines = {name: DomainLine(rows, len(sections)) for name, rows in across(sections).items()}
    if not any(line.accuracies([place]) for line in lines.values() for place in line.rows):
        return []
    names, seeds = (
        _short_names([rows[0].board.dataset for rows in sections]),
        sections[0][0].board.seeds,
    )
    by_rule: dict[str, list[DomainLine]] = defaultdict(list)
    for line in lines.values():
        rule = line.first.written.get("select")
        by_rule[format_settings({"select": rule}) if rule else "fixed settings"].append(line)
    tables = [_accuracies(rule, alike, names, len(seeds)) for rule, alike in by_rule.items()]
    return (tables if len(sections) > 1 else []) + _breakdowns(lines, names)


def _short_names(titles: list[str]) -> list[str]:
    """Drops the source domain from the titles if they all share it."""
    sources, _, targets = zip(*(title.partition(" → ") for title in titles), strict=True)
    return list(targets) if len(set(sources)) == 1 and all(targets) else titles


def _mean_and_error(shares: list[float]) -> Cell | None:
    error = stdev(shares) / math.sqrt(len(shares)) if shares[1:] else None
    return Cell(fmean(shares), spread=error) if shares else None


def _accuracies(rule: str, lines: list[DomainLine], names: list[str], n_seeds: int) -> Report:
    everywhere, shared = range(len(names)), _shared([line.first.written for line in lines])

    def name(record: Record) -> str:
        hidden = {*SEARCH_KEYS, *shared}
        return row_name(record.method, {k: v for k, v in record.written.items() if k not in hidden})

    def entries(line: DomainLine) -> list[Entry]:
        shares = map(line.accuracies, [*([place] for place in everywhere), everywhere])
        uses = [USES[use] for use in line.first.uses if use.startswith(("target", "test"))]
        tie = f"≈ {line.tied_with}" if line.tied_with else ""
        return [line.rank, name(line.first), *map(_mean_and_error, shares), tie, ", ".join(uses)]

    reasons = "".join(
        f" {name(line.first)}, {line.unranked}"
        for line in lines
        if line.unranked and not any(row.is_oracle for row in line.rows.values())
    )
    spread = f"mean ± standard error over {n_seeds} seeds, which share their test examples"
    spread = spread if n_seeds > 1 else "of one seed"
    return Report(
        title=f"Accuracy by held-out domain ({rule})",
        caption=f"In percent, {spread}. These are observed accuracies, and not certificates. "
        "≈ names the best rank that a paired test on the same examples cannot tell a row from. "
        f"Oracles are not ranked.{reasons}"
        + (f" Wherever it applies, {format_settings(shared)}." if shared else ""),
        columns=["#", "method", *names, "average", "tie", "uses"],
        rows=list(map(entries, rank(lines, higher_is_better=True))),
    )


def _shared(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """Finds nested settings, such as a network, that several rows set and all agree on."""
    shared = {}
    for key in dict.fromkeys(key for row in rows for key in row if key not in SEARCH_KEYS):
        first, *others = (row[key] for row in rows if key in row)
        if isinstance(first, dict) and others and all(other == first for other in others):
            shared[key] = first
    return shared


def _breakdowns(lines: dict[str, DomainLine], names: list[str]) -> list[Report]:
    """Compares each `base` with its oracles, which `refit` it (Rosenfeld et al., 2022)."""
    oracles: dict[str, dict[str, DomainLine]] = defaultdict(dict)
    for line in lines.values():
        params = line.first.params
        if "target_labels" in line.first.uses and {"base", "refit"} <= params.keys():
            oracles[row_identity("", params | {"refit": None})][params["refit"]] = line

    def cells(stages: list[DomainLine | None], places: Sequence[int]) -> list[Cell | None]:
        plain, head, whole = (line.accuracies(places) if line else [] for line in stages)
        gains = ([b - a for a, b in zip(*p, strict=False)] for p in ((plain, head), (head, whole)))
        return list(map(_mean_and_error, [plain, head, whole, *gains]))

    parts = {name: [place] for place, name in enumerate(names)}
    parts |= {"average": list(range(len(names)))} if names[1:] else {}
    reports = []
    for refits in oracles.values():
        oracle = next(iter(refits.values())).first
        base = lines.get(row_identity(oracle.params["base"]["kind"], oracle.params["base"]))
        stages = [base, refits.get("head"), refits.get("everything")]
        written = {key: value for key, value in oracle.written.items() if key != "refit"}
        reports.append(
            Report(
                title="How much of the failure is the head's",
                caption="Target accuracy in percent. The oracles also train on labelled target "
                "examples, none of which is tested on. A dash is a row that the suite lacks. "
                f"With {format_settings(written)}.",
                columns=[
                    *("target", "source only", "oracle head", "oracle network"),
                    *("the head's share", "the features' share"),
                ],
                rows=[[name, *cells(stages, places)] for name, places in parts.items()],
            )
        )
    return reports
