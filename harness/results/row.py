"""A row of a board: a method with its parameters, averaged over its seeds."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from harness.results import paired
from harness.results.cells import Cell
from harness.results.migration import detectable
from harness.results.ranking import (
    Contender,
    Group,
    Score,
    Unranked,
    eligible,
    mean_utility,
    status_of,
    why_unranked,
)
from harness.results.records import (
    GRID,
    USES,
    Board,
    Interval,
    Point,
    Record,
    Report,
    Unit,
    Utility,
    format_settings,
)
from harness.results.store import Origin, Results
from harness.utils.intervals import Floats

MAX_SETTINGS_LENGTH = 40  # characters


@dataclass(frozen=True)
class Bracket:
    budget: float
    certified: Cell
    certified_audited: Cell
    attacked: Cell

    @classmethod
    def over(cls, seeds: Sequence[Point], unit: Unit) -> "Bracket":
        return cls(
            seeds[0].budget or 0,
            Cell.over([(point.certified, point.certified_interval) for point in seeds], unit),
            Cell.over([(point.certified_audited, None) for point in seeds], unit),
            Cell.over([(point.attacked, point.attacked_interval) for point in seeds], unit),
        )


@dataclass(eq=False)
class Row(Contender):
    results: Results  # on its data set
    records: list[Record]
    origin: Origin | None = None  # if it came from another folder than its board
    grid: bool = False  # it is one of several settings of its method in a submission
    own_settings: str = ""  # in place of the short ones, if another row has those too

    @property
    def board(self) -> Board:
        return self.results.board

    @property
    def swept(self) -> list[str]:
        """The keys in which its data set differs from the suite's others."""
        return self.results.variant.swept if self.results.variant else []

    @property
    def dataset(self) -> dict[str, Any]:
        """All the keys of its data set, if the suite has several."""
        return self.results.variant.config if self.results.variant else {}

    @property
    def details(self) -> str:
        """Its settings, and whose row it is."""
        origin = f"from {self.origin.name}" if self.origin else ""
        return " · ".join(filter(None, [self.settings, origin]))

    @property
    def label(self) -> str:
        return f"{self.first.method} {self.details}".strip()

    @property
    def caveat(self) -> str:
        """What must be said of it wherever its numbers are shown without the board."""
        if self.status != "ok":
            return self.status.replace("_", " ")
        if self.rank or not self.board.threat.ranked_by:
            return ""
        return "not ranked" if self.certified else "no certificate"

    @property
    def first(self) -> Record:
        return self.records[0]

    @property
    def settings(self) -> str:
        """Lists all parameters if they are few, and otherwise those that the suite set."""
        if self.own_settings:
            return self.own_settings
        short = len(self.all_settings) <= MAX_SETTINGS_LENGTH or self.first.tested  # or imported
        written = self.first.written
        if search := written.get("search"):
            written = written | {"search": f"{search['trials']} trials"}
        return self.all_settings if short else format_settings(written)

    @property
    def all_settings(self) -> str:
        return format_settings(self.first.params)

    @property
    def stands(self) -> bool:
        return self.status in ("ok", "imported")

    @cached_property
    def unranked(self) -> Unranked | None:
        return why_unranked(self.records, self.board, grid=self.grid)

    @property
    def group(self) -> Group | None:
        return self.unranked.group if self.unranked else None

    @cached_property
    def utility(self) -> Utility | None:
        return mean_utility(self.records)

    @property
    def uses(self) -> set[str]:
        return {use for record in self.records for use in record.uses}

    @property
    def is_oracle(self) -> bool:
        """Whether it knows what no real method could, such as target labels or the generator."""
        return not eligible(self.records)

    @property
    def certified(self) -> bool:
        """Tells whether the method or the threat model gave any certificate."""
        return any(point.certified.value is not None for point in self.points)

    @property
    def reports(self) -> list[Report]:
        """Returns the first seed's reports."""
        searched = [self.first.selection.trials] if self.first.selection else []
        return [*self.first.summary.reports, *searched]

    @property
    def remarks(self) -> list[str]:
        """Describes what the search chose, and the method's own diagnostics."""
        chosen = dict.fromkeys(
            format_settings(r.selection.chosen) for r in self.records if r.selection
        )
        said = [record.summary.diagnostics for record in self.records]
        cells = {k: Cell.over([(seed.get(k), None) for seed in said], "number") for k in said[0]}
        own = ", ".join(f"{name} {cell}" for name, cell in cells.items())
        parts = {"chose": "; ".join(chosen), "reports": own}
        return [f"{verb} {text}" for verb, text in parts.items() if text]

    @property
    def status(self) -> str:
        return status_of(self.records, self.board)

    @property
    def messages(self) -> list[str]:
        """Lists the audit's messages, after the reason for having no rank unless they give it."""
        messages = [record.verdict.message for record in self.records]
        if self.unranked and self.stands and self.board.threat.ranked_by:
            given = [record.verdict.unaudited for record in self.records if record.verdict.message]
            messages.insert(0, "" if self.unranked.reason in given else self.unranked.reason)
        return list(dict.fromkeys(filter(None, messages)))

    @property
    def badges(self) -> list[str]:
        competes = self.board.threat.ranked_by and not self.is_oracle
        role = "undefended" if self.first.role == "baseline" and competes else None
        if self.first.role != "baseline" and self.points and not self.certified:
            role = "no certificate"
        basis = self.first.verdict.basis
        unaudited = "unaudited" if self.group == Group.UNAUDITED else None
        grid = GRID if self.grid else None
        early = "stopped early" if self.first.summary.stopped_early else None
        # Where there are no features, every method has the raw inputs.
        unshown = set() if self.board.features else {"raw_inputs"}
        uses = [USES[use] for use in sorted((self.uses - unshown) & USES.keys())]
        check = self.origin.check if self.origin else None
        return list(filter(None, [basis, unaudited, early, role, *uses, grid, check]))

    @property
    def marks(self) -> list[str]:
        """Its status, unless that is ok, and its badges."""
        return [*([] if self.status == "ok" else [self.status.replace("_", " ")]), *self.badges]

    @property
    def seconds(self) -> float:
        """Returns the mean running time per seed."""
        return fmean(record.seconds for record in self.records)

    @property
    def identity(self) -> str:
        """Identifies the row among those on the same data."""
        return self.first.identity + (self.origin.name if self.origin else "")

    @property
    def ranking_figure(self) -> Cell | None:
        return self.figures.get(self.board.threat.ranked_by)

    @cached_property
    def outcomes(self) -> list[pd.DataFrame | None]:
        return list(map(self.results.outcomes, self.records))

    @cached_property
    def answers(self) -> paired.Answers | None:
        return paired.Answers.of(self.outcomes)

    @property
    def has_radii(self) -> bool:
        """Tells whether it is certified example by example, and those results are at hand."""
        return bool(self.answers and (self.answers.radius >= 0).any())

    def ranking_difference(self, other: "Row") -> paired.Difference | None:
        """Tests the ranking figures: paired by example where that is stored, and always by seed."""
        first, second = self._ranking_values, other._ranking_values
        if first is None or second is None or len({len(first), len(second)} - {1}) > 1:
            return None
        one, two = self._by_example, other._by_example
        if (
            self.has_radii
            and self.answers
            and other.answers
            and not self.answers.pairs_with(other.answers)
        ):
            return None
        if one is not None and two is not None and one.shape[1] == two.shape[1]:
            return paired.of_means(one, two)
        margins = (max(map(abs, row._sampling_margins)) for row in (self, other))
        return paired.of_bounds(first, second, *margins)

    @cached_property
    def _ranking_values(self) -> Floats | None:
        """By seed."""
        name = self.board.threat.ranked_by
        values = [f.value for r in self.records for f in r.summary.figures if f.name == name]
        return np.array(values, float) if values and None not in values else None

    @cached_property
    def _by_example(self) -> Floats | None:
        """By seed and example: numbers whose mean is the ranking figure."""
        if self.answers and self.has_radii:
            return self.answers.certified(*self.board.threat.budgets)
        influences = [record.summary.influences for record in self.records]
        if self._ranking_values is None or len(set(map(len, influences))) > 1 or not influences[0]:
            return None
        centred = np.array(influences) - np.mean(influences, axis=1, keepdims=True)
        return np.asarray(centred + self._ranking_values[:, None])

    @property
    def crossing(self) -> str:
        """Says why it is not refuted, if its attack seems to beat its certificate."""
        threat = self.board.threat
        for point in reversed(self.points) if self.status == "ok" else ():
            certified, attacked = point.certified_audited, point.attacked
            if certified.value is None or attacked.value is None or f"{certified}" == f"{attacked}":
                continue
            if (certified.value > attacked.value) == threat.higher_is_better:
                where = f"At {point.budget:g}, the" if threat.budgets else "The"
                return (
                    f"{where} attack's {attacked} is past the certificate's {certified}. That is "
                    "no refutation: the two are measured on samples, and chance explains a gap "
                    "of this size."
                )
        return ""

    @property
    def interval(self) -> Interval:
        """Returns an interval for the ranking figure, over test examples and seeds."""
        cell, (below, above) = self.ranking_figure or Cell(None), self._sampling_margins
        value, seeds = cell.value or 0, paired.seed_factor(len(self.records)) * (cell.spread or 0)
        return value - math.hypot(below, seeds), value + math.hypot(above, seeds)

    @property
    def _sampling_margins(self) -> Interval:
        cell = self.ranking_figure or Cell(None)
        if not cell.interval and self.first.verdict.basis != "deterministic" and self.points:
            # A sampled bound has no interval of its own, and moves with the count behind it.
            cell = self.points[-1].attacked
        low, high = cell.interval or (cell.value or 0,) * 2
        return (cell.value or 0) - low, high - (cell.value or 0)

    @property
    def n_audited(self) -> int:
        return min(record.summary.n_audited for record in self.records)

    @property
    def detectable_share(self) -> float | None:
        """The smallest overclaim that the audit of some seed would have refuted."""
        shares = [share for r in self.records if (share := detectable(r, self.board)) is not None]
        return min(shares) if shares and self.stands else None

    @property
    def detectable(self) -> str:
        if self.detectable_share is None:
            return ""
        # Rounded up, so that the audit is never said to be stronger than it was.
        percent = math.ceil(round(1000 * self.detectable_share, 6)) / 10
        return f"{percent:g}%" if percent < 100 else f"{math.ceil(percent):,}%"

    @property
    def attacks(self) -> list[tuple[str, int]]:
        """Counts the best witnesses of all seeds, by the attack that found them."""
        return sum((Counter(r.summary.attacks) for r in self.records), Counter[str]()).most_common()

    @cached_property
    def figures(self) -> dict[str, Cell]:
        return {
            seeds[0].name: Cell.over(
                [(figure.value, figure.interval) for figure in seeds],
                seeds[0].unit,
                "; ".join(dict.fromkeys(figure.note for figure in seeds)),
            )
            for seeds in [*self._by_seed("figures"), *self._by_seed("official")]
        }

    @cached_property
    def points(self) -> list[Bracket]:
        return [Bracket.over(seeds, self.board.threat.unit) for seeds in self._by_seed("points")]

    @cached_property
    def curve(self) -> list[Bracket]:
        return [Bracket.over(seeds, self.board.threat.unit) for seeds in self._by_seed("curve")]

    @property
    def merit(self) -> Score | None:
        """The ranking figure and then the mean certified value, even if it gets no rank."""
        threat = self.board.threat
        bounds = [p.certified.value for p in self.points if p.certified.value is not None]
        if not (self.stands and threat.ranked_by and bounds):
            return None
        figure = self.figures[threat.ranked_by].value
        worst = -math.inf if threat.higher_is_better else math.inf
        return worst if figure is None else figure, fmean(bounds)

    @property
    def score(self) -> Score | None:
        return None if self.unranked else self.merit

    def differs_from(self, other: "Row") -> bool:
        difference = self.ranking_difference(other)
        return difference is not None and difference.significant

    def _by_seed(self, field: str) -> list[tuple[Any, ...]]:
        # A failed seed has nothing to zip, so that the others are never shown as the whole row.
        return list(zip(*(getattr(r.summary, field) for r in self.records), strict=False))
