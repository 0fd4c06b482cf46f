"""Searching for perturbations: attacks find rays, and the model's predictions say how far to go."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from harness.cache import seed_from
from harness.method import ABSTAIN, Model, seed_globals
from harness.per_example import Adversary, Attempts
from harness.threat import ThreatModel
from harness.threat_models.l2_ball.gradient import gradient_attack
from harness.threat_models.l2_ball.labels_only import LabelsOnly
from harness.threat_models.l2_ball.rays import Ray, length
from harness.trial import ContractError, Trial

ROUNDING = 1e-5  # what float32 may move a boundary by, over the size of the input
MARGINS = (0, 0.001, 0.01, 0.03, 0.1, 0.3)  # past the rehearsed reach, until a replay confirms
LEEWAY = 1.3  # between where scores and predictions change
POOL = 2000  # inputs among which the labels-only attack picks its starts
STARTS = 10


class Perturber(Adversary[Tensor]):
    """A witness is what is added to the input."""

    def __init__(self, trial: Trial, model: Model, threat: ThreatModel, queries: int) -> None:
        self.trial, self.model, self.threat, self.queries = trial, model, threat, queries
        self.judge: Model | None = None
        self.rays: dict[int, list[Ray]] = {}  # of the example at hand
        self.misled = False  # by its scores, about the example at hand

    def probe(self, position: int, radius: float, attempt: Attempts[Tensor]) -> None:
        # Just inside the claim, where a false one is plainest and a prediction abstains least.
        inside = radius - 2 * self._slack(position, radius)
        if inside > 0:
            any(attempt(inside * ray.direction) for ray in self._rays(position, attempt))

    def search(self, position: int, attempt: Attempts[Tensor]) -> None:
        rays = self._rays(position, attempt)
        if self.misled:  # the scores are only the method's word
            rays += filter(None, [self._labels_only(position, attempt.prediction, self._predict)])
        self._settle(position, rays, attempt)

    def admit(self, witness: Tensor) -> tuple[float, dict[str, Tensor]]:
        return length(witness), {"perturbation": witness.flatten()}

    def replay(self, position: int, witness: Tensor, **changes: Any) -> int:
        # The training data is never touched, so one fit on fresh noise judges every witness.
        x, judge = self.trial.test[position] + witness, self.model
        if changes:
            fresh = seed_from("judge", self.trial.train.noise_seed)
            judge = self.judge = self.judge or self.trial.fit(**changes | {"noise_seed": fresh})
            seed_globals(changes["noise_seed"], x)  # for a model that just calls torch.randn
        return int(self.trial.predict(judge, x[None]))

    def beats(self, position: int, cost: float, radius: float) -> bool:
        return cost < radius - self._slack(position, radius)

    def _slack(self, position: int, radius: float) -> float:
        return ROUNDING * (radius + length(self.trial.test[position]))

    def _settle(self, position: int, rays: list[Ray], attempt: Attempts[Tensor]) -> None:
        """Bisects on other draws than the judge's, which sees only a list fixed beforehand."""
        x, audit = self.trial.test[position], attempt.audit

        def fools(change: Tensor) -> bool:
            outcome = self.trial.predict(audit.strict_model, (x + change)[None])
            return int(outcome) not in (attempt.prediction, ABSTAIN)

        best = None
        for ray in rays:
            if best is None or fools(0.999 * best.reach * ray.direction):
                start = Ray(ray.direction, best.reach) if best else ray
                best = start.shortened(fools, 0.005 if audit.probabilistic else 1e-6) or best
        for margin in MARGINS:
            if best is None or (reach := best.reach * (1 + margin)) >= attempt.cheapest:
                return
            attempt(reach * best.direction)

    def _rays(self, position: int, attempt: Attempts[Tensor]) -> list[Ray]:
        """The most promising first. No attack is told the claim."""
        if position in self.rays:
            return self.rays[position]
        x, prediction = self.trial.test[position], attempt.prediction
        self.rays.clear()
        torch.manual_seed(seed_from(self.trial.train.seed, x))
        with torch.no_grad():
            scored = self.trial.scores(self.model, x[None]) is not None
        # A prediction takes many draws at the boundary, where this attack makes all its queries.
        by_proxy = scored and attempt.audit.probabilistic
        labels = self._top_score if by_proxy else self._predict
        rays = [self._labels_only(position, prediction, labels)]
        if scored:
            rays.append(gradient_attack(partial(self._scores_at, x), x * 0, prediction))
        self.misled = by_proxy and not self._borne_out(x, prediction, _in_order(rays))
        rays += (self._well_formed(own, x) for own in self.trial.attack(self.model, x, self.threat))
        return self.rays.setdefault(position, _in_order(rays))

    def _borne_out(self, x: Tensor, prediction: int, rays: list[Ray]) -> bool:
        """Whether predictions change about where the scores do."""
        if not rays:
            return False
        change = rays[0].reach * rays[0].direction
        before, after = self._predict(torch.stack([x + change / LEEWAY, x + change * LEEWAY]))
        return int(before) in (prediction, ABSTAIN) and int(after) != prediction

    def _labels_only(
        self, position: int, prediction: int, labels: Callable[[Tensor], Tensor]
    ) -> Ray | None:
        x = self.trial.test[position]

        def fooled(changes: Tensor) -> Tensor:
            outcomes = labels(x + changes)
            return (outcomes != prediction) & (outcomes != ABSTAIN)

        return LabelsOnly(fooled, self.queries).attack(self._starts(x, prediction))

    def _starts(self, x: Tensor, prediction: int) -> Tensor:
        """Changes that may well yield another class: to near neighbours, then far at random."""
        train = self.trial.train
        others = (train.y != prediction).nonzero()[:POOL, 0]
        pool = train.x[others] if len(others) else self.trial.test[:POOL]
        distances = torch.cdist(x.reshape(1, -1), pool.flatten(1).to(x))[0]
        near = pool[distances.argsort()[:STARTS]].to(x) - x
        far = torch.randn(1, *x.shape).to(x) * (float(distances.max()) or 1)
        return torch.cat([near, far, -far])

    def _predict(self, x: Tensor) -> Tensor:
        return self.trial.predict(self.model, x)

    @torch.no_grad()
    def _top_score(self, x: Tensor) -> Tensor:
        return self._scores(x).argmax(1)

    def _scores_at(self, x: Tensor, change: Tensor) -> Tensor:
        return self._scores((x + change)[None])[0]

    def _scores(self, x: Tensor) -> Tensor:
        if (scores := self.trial.scores(self.model, x)) is None:
            raise ContractError("scores() gave None for some inputs, and scores for others")
        return scores

    def _well_formed(self, change: Tensor, x: Tensor) -> Ray | None:
        if change.shape != x.shape or not change.isfinite().all():
            raise ContractError(f"attack() must give finite tensors of shape {tuple(x.shape)}")
        return Ray.along(change.detach().to(x)) if length(change) else None


def _in_order(rays: list[Ray | None]) -> list[Ray]:
    return sorted(filter(None, rays), key=lambda ray: ray.reach)
