"""A path from a test example to another class, made by shrinking one witness to every budget."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from harness.audit.per_example.adversary import Adversary, Target
from harness.audit.per_example.attacks import bracket
from harness.audit.per_example.hunt import target_of
from harness.contracts.checks import Problem
from harness.contracts.method import ABSTAIN, Certificate, Data, Model, seed_globals
from harness.contracts.trial import ContractError
from harness.utils.cache import seed_from

LARGE_ALPHA = 0.3
EXAMPLES, CANDIDATES = 3, 4  # that are tried, and from each source of witnesses
SMALL_WITNESSES = 20
STRICT_ALPHA = 1e-12  # of each of some thousands of predictions
NEAR = 17  # points about the boundary, evenly spaced
SPREAD = 1.7  # between the distances of the others from the boundary


@dataclass(frozen=True)
class PathAnswers:
    """What one run gave at each point."""

    certified: Tensor  # the class
    radius: Tensor  # -1 for an abstention
    predicted: Tensor | None

    def same_claims(self, other: "PathAnswers") -> bool:
        return self.certified.equal(other.certified) and self.radius.allclose(other.radius, 1e-5)


class AttackPath:
    """A point on it is named by its cost. Point 0 is the clean example."""

    def __init__(
        self, adversary: Adversary[Any], target: Target, witness: Any, length: float
    ) -> None:
        self.adversary, self.trial, self.threat = adversary, adversary.trial, adversary.threat
        self.target, self.witness, self.length = target, witness, length
        self.whole = self.threat.traits.whole_budgets
        self._clean_fit = lru_cache(maxsize=16)(lambda *run: self._fit(self.trial.train, *run))

    @classmethod
    def find(cls, problem: Problem) -> "AttackPath | None":
        """The shortest path from the example with the largest radius, if attacks find any."""
        adversary, claim = _certified(problem, LARGE_ALPHA)
        answered = claim.prediction != ABSTAIN
        order = claim.radius.where(answered, -1).argsort(descending=True, stable=True)
        for row in order[answered[order]][:EXAMPLES].tolist():
            target = target_of(
                adversary, row, int(claim.prediction[row]), claim.basis == "probabilistic"
            )
            if path := cls._shortest(adversary, target):
                return path
        return None

    @classmethod
    def _shortest(cls, adversary: Adversary[Any], target: Target) -> "AttackPath | None":
        own = adversary.trial.attack(adversary.model, target.x, adversary.threat)
        best, cheapest = None, math.inf
        for source in (own, adversary.attack(target), adversary.controls(target)):
            for witness in map(adversary.validate, islice(source, CANDIDATES)):
                # An attack may stop at the boundary, and the path must go beyond it.
                path = cls(adversary, target, witness, min(2 * adversary.cost(witness), cheapest))
                if path.length and path.arrived(path.length, runs=1):
                    best, cheapest = path, path.first(partial(path.arrived, runs=1))
        if best:
            best.length = 2 * (cheapest + best.whole)
        return best

    @cached_property
    def boundary(self) -> tuple[float, float]:
        """About where the first class ends, and where another starts."""
        runs = 1 if not self.target.probabilistic else 3 if self.whole else 15
        left = self.first(lambda t: self._share(t, runs, [self.target.prediction]) < 0.6)
        return left, self.first(partial(self.arrived, runs=runs))

    @cached_property
    def points(self) -> list[float]:
        """Points that lie close together where the answer changes, and further apart beyond."""
        left, right = self.boundary
        middle = (left + right) / 2
        half = max(abs(right - left), 1.5 if self.whole else 1e-4 * self.length)
        far = half * SPREAD ** np.arange(1, 1 + math.log(max(self.length / half, 1), SPREAD))
        near = np.linspace(-half, half, 5 if self.whole else NEAR)
        return self.nearest([0, *(middle + np.r_[near, far, -far]), self.length])

    def nearest(self, budgets: Sequence[float]) -> list[float]:
        """The points that these budgets reach."""
        within = np.clip(budgets, 0, self.length).tolist()
        return sorted({self.adversary.cost(self._at(b)) if b else 0 for b in within})

    def first(self, holds: Callable[[float], bool]) -> float:
        """Bisects for the point at which something starts to hold."""
        low, high, whole = 0.0, self.length, self.whole
        while high - low > (1 if whole else 1e-4 * self.length):
            middle = (low + high) // 2 if whole else (low + high) / 2
            low, high = (low, middle) if holds(middle) else (middle, high)
        return high

    def arrived(self, point: float, runs: int) -> bool:
        """Whether most runs certify another class there."""
        others = set(range(self.trial.train.n_classes)) - {self.target.prediction}
        return self._share(point, runs, list(others)) >= 0.6

    def answers(
        self, points: Sequence[float], run: object, alpha: float, predict: bool = False
    ) -> PathAnswers:
        """Certifies at each point, on the draws of this run."""
        trial, seed = self.trial, seed_from("check", run)
        states = [
            self.adversary.apply(self._at(t), trial.train, self.target.x)
            if t
            else (trial.train, self.target.x)
            for t in points
        ]
        batches = [(train, x[None]) for train, x in states]
        if all(train is trial.train for train, _ in states):
            batches = [(trial.train, torch.stack([x for _, x in states]))]
        claims, predicted = [], []
        for train, x in batches:
            clean = train is trial.train
            model = self._clean_fit(seed, alpha) if clean else self._fit(train, seed, alpha)
            seed_globals(seed, x)  # for a model that just calls torch.randn
            claims.append(trial.certify(model, x, self.threat))
            predicted += [trial.predict(model, x)] if predict else []
        if any((claim.basis == "probabilistic") != self.target.probabilistic for claim in claims):
            raise ContractError("certify() gave different bases for different examples")
        certified = torch.cat([claim.prediction for claim in claims])
        radius = torch.cat([claim.radius for claim in claims])
        radius = (radius.floor() if self.whole else radius).where(certified != ABSTAIN, -1)
        return PathAnswers(certified, radius, torch.cat(predicted) if predict else None)

    def reach(self, point: float, radius: float) -> float:
        """How far along the path a radius at this point surely holds."""
        if point and not self.threat.traits.budget_is_distance:
            return 0
        if self.whole or radius == math.inf:
            return radius
        rounding = 2 * self.adversary.rounding(self.target.x, point + radius) + 1e-5 * self.length
        return max(radius - rounding, 0)

    def _share(self, point: float, runs: int, classes: list[int]) -> float:
        found = [self.answers([point], ("pilot", run), LARGE_ALPHA) for run in range(runs)]
        return sum(int(each.certified) in classes for each in found) / runs

    def _at(self, budget: float) -> Any:
        return self.adversary.validate(self.adversary.shrink(self.witness, budget))

    def _fit(self, train: Data, seed: int, alpha: float) -> Model:
        if self.target.probabilistic:
            train = replace(train, noise_seed=seed, alpha=alpha)
        changes = {name: value for name, value in vars(train).items() if name != "prepared"}
        return self.trial.fit(**changes | {"keeps": False})


def _certified(problem: Problem, alpha: float) -> tuple[Adversary[Any], Certificate]:
    trial, threat = problem.trial(), problem.threat
    model = trial.fit(alpha=alpha)
    return threat.adversary(trial, model, problem.limits), trial.certify(model, trial.test, threat)


def check_small_witnesses(problem: Problem) -> None:
    """Holds every test example against the smallest changes to the training data.

    One refit tests all the radii, and so finds a change that has an effect far from where it is.
    """
    adversary, claim = _certified(problem, STRICT_ALPHA)
    trial, label = adversary.trial, adversary.threat.describe().budget_label
    answered = claim.prediction != ABSTAIN
    for row in answered.nonzero()[:SMALL_WITNESSES, 0].tolist():
        target = target_of(
            adversary, row, int(claim.prediction[row]), claim.basis == "probabilistic"
        )
        for witness in islice(adversary.attack(target), 1):
            witness = adversary.validate(adversary.shrink(witness, 1))
            train, x = adversary.apply(witness, trial.train, target.x)
            if train is trial.train or not x.equal(target.x):
                return
            changes = {name: value for name, value in vars(train).items() if name != "prepared"}
            again = trial.fit(**changes | {"keeps": False, "alpha": STRICT_ALPHA})
            answers, cost = trial.predict(again, trial.test), adversary.cost(witness)
            changed = (answers != claim.prediction) & (
                (answers != ABSTAIN) | (not target.probabilistic)
            )
            for other in (answered & changed).nonzero()[:, 0].tolist():
                if bracket(adversary, other, radius := float(claim.radius[other]), cost).beaten():
                    raise ContractError(
                        f"test example {other} is certified up to {radius:g} "
                        f"({label}), but a witness at {cost:g} changes its answer"
                    )
