import math
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, model_validator
from torch import Tensor

from harness import (
    Assessment,
    Bound,
    ByName,
    DistributionThreat,
    Figure,
    GroupCounts,
    InputError,
    Match,
    NamedKeys,
    Splits,
    Subject,
)
from harness.threat_models.subpopulation_hull.mixtures import (
    Floats,
    Mixtures,
    Region,
    Simplex,
    by_group,
)

Budget = Annotated[float, Field(ge=0, strict=True)]
SOURCE_SHARE = 0.2


class SubpopulationHull(DistributionThreat, kind="subpopulation_hull"):
    """The groups' weights change, and each group's own distribution stays as in the held-out
    examples, which are taken to be independent draws.
    """

    title = "Subpopulation hull"
    over_groups = True
    formula = "Σ_g q_g · accuracy_g ≥ certified, for every mixture q in the set"
    assumptions = (
        "Each group's own distribution does not change.",
        "Held-out examples are independent draws from their groups.",
    )
    reading = (
        "A certificate is a lower bound on accuracy under every mixture in the set, from each "
        "group's held-out errors; it needs no interval. The witness is the mixture that is "
        "worst on those same examples, with a 95% interval that allows for that choice. "
        "The worst case is at the largest budget, and tightness is its ratio to the witness."
    )

    unlisted = ("over",)

    budgets: list[Budget] = Field([0, 0.25, 0.5, 1], min_length=1)
    """The sizes t of the `set` at which results are reported; at most 1, except for `kl`."""
    set: Annotated[Mixtures, ByName] = Simplex()
    """The mixtures of groups that the adversary chooses from."""
    base: Annotated[Literal["train", "uniform"] | dict[str, NonNegativeFloat], NamedKeys] = "train"
    """The mixture at budget 0: the training set's, a uniform one, or weights by group name, which
    are scaled to sum to 1.
    """
    over: Literal["groups", "test_groups", "classes"] = "groups"
    """What is mixed: the data's groups, or only those of the test set, or its classes. For the last
    two, the base `train` is the test set's mixture.
    """
    source_share: float | None = Field(None, gt=0, lt=1)
    """If the test set is a new domain: the fraction of the training set that is reserved for the
    certificate in its place; null reserves 0.2 if some training group has no test examples.
    """

    @model_validator(mode="after")
    def _within_reach(self) -> Self:
        if max(self.budgets) > self.set.largest_budget:
            message = f"a budget is the {self.set.budget_label}, from 0 to 1."
            raise InputError(message, "budgets")
        return self

    @classmethod
    def usual_settings(cls, data: Splits) -> dict[str, Any]:
        if not data.group_names:
            return {"over": "classes", "budgets": [0, 0.1, 0.25]}
        return {"over": "test_groups"} if data.shifted else {}

    def wording(self) -> dict[str, Any]:
        of = "training" if self.over == "groups" else "test"
        base = {"train": f"that of the {of} set", "uniform": "uniform"}.get(str(self.base))
        part = "class" if self.over == "classes" else "group"
        statement = f"{self.summary()} {self.set.summary()} The base is {base or 'declared'}."
        shares = [
            f"{budget:.0%} of the examples are replaced from the worst {part}"
            if budget
            else f"each {part} has its share of the {of if self.base == 'train' else 'base'} set"
            for budget in self.budgets
        ]
        return {
            "statement": statement + " The groups are the classes." * (part == "class"),
            "budget_label": self.set.budget_label,
            "in_words": shares if self.set == Simplex() else [],
        }

    def arrange(self, data: Splits) -> Splits:
        if self.over != "groups":
            return data.with_independent_test()
        if data.shifted and (self.source_share or data.untested_groups()):
            return data.reserve(self.source_share or SOURCE_SHARE, per_group=True)
        return data.with_independent_test(per_group=True)

    def check(self, data: Splits, has_features: bool) -> None:
        if self.over != "classes":
            data.require_groups("a hull is made of groups")
        data = _source(data) or self._mixed(data)
        self.set.around(self._base(data), 0, data.group_names)

    def _mixed(self, data: Splits) -> Splits:
        """The data with the groups that are mixed."""
        if self.over == "groups":
            return data
        test, names = data.test, data.group_names
        if self.over == "classes":
            test, names = replace(test, group=test.y), data.class_names
        tested = Splits(data.title, data.class_names, test, test, names, shifted=True)
        return tested.without_emptied_groups()

    def assess(self, subject: Subject) -> Assessment:
        data, alpha = subject.data, subject.trial.train.alpha
        if not (source := _source(data)):
            return self._counted(self._mixed(data), subject.correct, alpha)
        found = self._counted(source, subject.correct_on_source, alpha)
        return replace(found, figures=[subject.source_accuracy(subject.correct_on_source)])

    def count(self, data: Splits, correct: Tensor, alpha: float) -> Assessment | None:
        return None if _source(data) else self._counted(self._mixed(data), correct, alpha)

    def match(self, subject: Subject) -> Match | None:
        if not (source := _source(data := subject.data)):
            return None
        assert source.test.group is not None and data.test.group is not None
        names, base, alpha = source.group_names, self._base(source), subject.trial.train.alpha
        counts = GroupCounts.of(names, source.test.group, subject.correct_on_source)
        places = np.array([[*names, name].index(name) for name in data.group_names])
        group = places[data.test.group.numpy()]  # all new groups are one, after the source's

        def shares(rows: Tensor) -> Floats:
            return np.bincount(group[rows.numpy()], minlength=len(names) + 1) / len(rows)

        def needed(rows: Tensor, _: Tensor) -> float:
            mixture = shares(rows)
            return math.inf if mixture[-1] else self.set.needed(base, mixture[:-1], names)

        def certified(budget: float) -> float | None:
            region = self.set.around(base, min(budget, self.set.largest_budget), names)
            return bracket(region, counts, alpha).certified

        def left_out(rows: Tensor) -> str:
            if (mixture := shares(rows))[-1]:
                return f"{mixture[-1]:.0%} of it is in no training group."
            change = float(subject.correct[rows].double().mean()) - counts.accuracy(mixture[:-1])[0]
            return f"Within the groups, accuracy changed by {100 * change:+z.1f} points."

        return Match(needed, certified, subject.correct, left_out)

    def _counted(self, data: Splits, correct: Tensor, alpha: float) -> Assessment:
        assert data.test.group is not None
        counts = GroupCounts.of(data.group_names, data.test.group, correct)
        base = self._base(data)
        regions = [self.set.around(base, budget, counts.names) for budget in self.budgets]
        caveats = counts.caveats(alpha)
        for g in np.flatnonzero(base == 0).tolist():
            if regions[-1].worst(np.eye(1, len(base), g)[0])[g] == 0:
                caveats.append(
                    f"'{counts.names[g]}' has no weight in the base, and is not covered."
                )
        worst = regions[-1].worst(counts.observed)
        return Assessment(
            basis="probabilistic",
            bounds=[bracket(region, counts, alpha) for region in regions],
            n_audited=len(data.test),
            figures=_train_weighted(data, counts),
            reports=[counts.report(alpha, base=base, witness=worst)],
            terms=counts.terms(worst, data.test.group, correct),
            caveats=caveats,
        )

    def _base(self, data: Splits) -> Floats:
        if isinstance(self.base, dict):
            weights = by_group(self.base, data.group_names, 0, "base")
        else:
            sizes = data.group_sizes().double().numpy()
            weights = sizes if self.base == "train" else np.ones_like(sizes)
        if not weights.any():
            raise InputError("the base mixture gives no group any weight.", "base")
        return weights / float(weights.sum())


def _source(data: Splits) -> Splits | None:
    """The data with its reserved examples as the test set, if the certificate counts those."""
    if not (data.shifted and data.reserved and data.reserved.group is not None):
        return None
    source = replace(data, test=data.reserved, reserved=None, target=None, validation=None)
    return source.without_emptied_groups()


def _train_weighted(data: Splits, counts: GroupCounts) -> list[Figure]:
    """The average that papers give beside the worst group, where test groups are rebalanced."""
    sizes = data.group_sizes().double().numpy()
    if data.shifted or not sizes.any():
        return []
    value, interval = counts.accuracy(sizes / sizes.sum())
    return [Figure(name="Train-weighted accuracy", unit="share", value=value, interval=interval)]


def bracket(region: Region, counts: GroupCounts, alpha: float) -> Bound:
    """Computes both ends. A group's bound exceeds its observed rate, so they cannot cross."""
    mixture = region.worst(counts.observed)
    if mixture not in region:
        raise ArithmeticError("the worst mixture lies outside the declared set")
    certified = float(np.clip(1 - region.bound(counts.upper(alpha)), 0, 1))
    witness = {"mixture": dict(zip(counts.names, mixture.tolist(), strict=True))}
    return Bound(certified, *counts.accuracy(mixture), witness)
