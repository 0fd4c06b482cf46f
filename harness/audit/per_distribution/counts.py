"""Error counts by group, and simultaneous bounds on the groups' error rates."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor

from harness.results.records import Entry, Report
from harness.utils.intervals import TAIL, Floats, lower_bound, upper_bound

MOST_NAMED = 5  # groups, in one message


@dataclass(frozen=True)
class GroupCounts:
    names: list[str]
    examples: Floats
    errors: Floats

    @classmethod
    def of(cls, names: list[str], group: Tensor, correct: Tensor) -> Self:
        examples, errors = (np.bincount(g, minlength=len(names)) for g in (group, group[~correct]))
        return cls(names, examples.astype(float), errors.astype(float))

    def only(self, names: list[str]) -> "GroupCounts":
        rows = [self.names.index(name) for name in names]
        return GroupCounts(names, self.examples[rows], self.errors[rows])

    @property
    def observed(self) -> Floats:
        """Returns the error rates. An empty group's is 0, so that no attack gains from it."""
        return self.errors / np.maximum(self.examples, 1)

    def upper(self, alpha: float) -> Floats:
        """Bounds all error rates at once: Clopper-Pearson at alpha / G, and a union bound."""
        return upper_bound(self.errors, self.examples, alpha / len(self.names))

    def lower(self, alpha: float) -> Floats:
        return lower_bound(self.errors, self.examples, alpha / len(self.names))

    def accuracy(self, mixture: Floats) -> tuple[float, tuple[float, float]]:
        """Returns a mixture's accuracy, with a 95% interval valid even if these counts chose it."""
        rates = (self.observed, self.upper(TAIL), self.lower(TAIL))
        value, low, high = (float(np.clip(1 - mixture @ rate, 0, 1)) for rate in rates)
        return value, (low, high)

    @staticmethod
    def terms(mixture: Floats, group: Tensor, correct: Tensor) -> list[Tensor]:
        """A mixture's accuracy, as an `Assessment` takes it for paired tests."""
        return [weight * correct[group == g] for g, weight in enumerate(mixture.tolist())]

    def caveats(self, alpha: float) -> list[str]:
        """Names the groups in which not even a perfect score would certify one half."""
        flawless = GroupCounts(self.names, self.examples, np.zeros_like(self.errors))
        few = np.flatnonzero(flawless.upper(alpha) > 0.5).tolist()
        if not few:
            return []
        named = [f"'{self.names[g]}' has {self.examples[g]:.0f}" for g in few[:MOST_NAMED]]
        more = f", and {len(few) - MOST_NAMED} more have few" if len(few) > MOST_NAMED else ""
        return [
            f"Too few test examples: {', '.join(named)}{more}. The bound for such a group is "
            "vacuous, and so is any certificate that lets it take all the weight."
        ]

    def report(self, alpha: float, **more: Floats) -> Report:
        """Tabulates the groups. `more` adds columns of shares."""
        shares = {"accuracy": 1 - self.observed, "certified": 1 - self.upper(alpha), **more}
        rows: list[list[Entry]] = []
        for g, name in enumerate(self.names):
            observed, *rest = (float(column[g]) for column in shares.values())
            counts = int(self.examples[g]), int(self.errors[g])
            rows.append([name, *counts, observed if counts[0] else None, *rest])
        return Report(
            title="By group",
            columns=["group", "examples", "errors", *shares],
            units=dict.fromkeys(shares, "share"),
            rows=rows,
        )
