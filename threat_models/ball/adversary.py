"""The audit's side of a ball: attacks find a direction, and bisection finds how far to go."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

import torch
from torch import Tensor

from harness import (
    ABSTAIN,
    Adversary,
    Attempts,
    AuditLimits,
    ContractError,
    Data,
    Model,
    Stride,
    Target,
    ThreatModel,
    Trial,
    seed_from,
)
from harness.threat_models.ball.batched import batched_attack
from harness.threat_models.ball.gradient import gradient_attack
from harness.threat_models.ball.labels_only import LabelsOnly
from harness.threat_models.ball.norms import Norm
from harness.threat_models.ball.prior import Prior
from harness.threat_models.ball.rays import Ray
from harness.threat_models.ball.steps import ball_steps, lead_slopes

ROUNDING = 1e-5  # what float32 may move a boundary by, over the size of the input
MARGINS = (0, 0.001, 0.01, 0.03, 0.1, 0.3)  # past the bisection's result, until a replay confirms
LEEWAY = 1.3  # between where scores and predictions change
POOL = 2000  # inputs among which the labels-only attack picks its starts
STARTS = 10
MOST_RIVALS = 64
# The labels-only attack's steps, over the distance to the boundary. Noisy labels need wide ones.
SPREAD, NOISY_SPREAD = 0.05, 0.5


class Perturber(Adversary[Tensor]):
    """A witness is what is added to the input, before any clipping."""

    def __init__(
        self,
        trial: Trial,
        model: Model,
        threat: ThreatModel,
        limits: AuditLimits,
        norm: Norm,
        batched: bool = False,
    ) -> None:
        super().__init__(trial, model, threat, limits)
        self.norm, self.batched = norm, batched
        self._surveyed: dict[int, list[Tensor]] = {}  # by a hash of the example

    def survey(self, x: Tensor, prediction: Tensor) -> list[Tensor | None] | None:
        if not self.batched:
            return None
        changes = batched_attack(self.trial, self.model, self.norm, x, prediction, self.limits)
        for example, change in zip(x, changes, strict=True):
            self._surveyed[seed_from(example)] = [change] if change.any() else []
        return [change if change.any() else None for change in changes]

    def attack(self, target: Target) -> list[Tensor]:
        x = target.x
        if self._surveyed and seed_from(x) in self._surveyed:
            return self._surveyed[seed_from(x)]
        torch.manual_seed(seed_from(target.train.seed, x))
        with torch.no_grad():
            scored = target.scores(x[None]) is not None
        # A prediction takes many draws at the boundary, where this attack makes all its queries.
        by_scores = scored and target.probabilistic
        labels = partial(_top_score, target) if by_scores else target.predict
        rays = [self._labels_only(target, labels)]
        if scored:
            scores = partial(_scores_at, target)
            rays.append(gradient_attack(scores, x, target.prediction, self.norm))
        if by_scores and not _agrees_with_predictions(target, _shortest_first(rays), self.norm):
            rays.append(self._labels_only(target, target.predict))
        return [ray.reach * ray.direction for ray in _shortest_first(rays)]

    def controls(self, target: Target) -> Iterator[Tensor]:
        """The input is replaced by others that the model puts in another class."""
        train, test = target.train, self.trial.test
        others = train.x[(train.y != target.prediction).nonzero()[:STARTS, 0]]
        pool = torch.cat([others.to(test), test[: 10 * STARTS]])
        for part in pool.split(1 if target.probabilistic else STARTS**2):
            yield from part[target.changed(target.predict(part)).to(part.device)] - target.x

    def steps(self, stride: Stride[Tensor]) -> Iterator[Tensor]:
        return ball_steps(stride, self.norm, self.class_means)

    def distance(self, one: Tensor, other: Tensor) -> float:
        return self.norm.length(one - other)  # clipping can only bring them closer

    def margins(self, target: Target) -> Tensor:
        """The distance to each class, were the scores linear."""
        margins = super().margins(target).double()
        rivals = margins.argsort()[:MOST_RIVALS]
        if target.probabilistic or not (found := lead_slopes(target, target.x, rivals)):
            return margins
        leads, slopes = (each.double() for each in found)
        distances = self.norm.distance(-leads, -slopes.flatten(1), target.x.flatten().double())
        return torch.full_like(margins, torch.inf).index_put((rivals,), distances)

    def validate(self, witness: Tensor) -> Tensor:
        x = self.trial.test[0]
        if witness.shape != x.shape or not witness.isfinite().all():
            raise ContractError(f"attack() must give finite tensors of shape {tuple(x.shape)}")
        return witness.detach().to(x)

    def content(self, witness: Tensor) -> dict[str, Tensor]:
        return {"perturbation": witness.flatten()}

    def restore(self, content: dict[str, Tensor]) -> Tensor:
        return content["perturbation"].view_as(self.trial.test[0])

    def cost(self, witness: Tensor) -> float:
        return self.norm.length(witness)

    def shrink(self, witness: Tensor, budget: float) -> Tensor:
        return budget * self.norm.unit(witness)

    def apply(self, witness: Tensor, train: Data, x: Tensor) -> tuple[Data, Tensor]:
        return train, self.norm.clip(x + witness)

    def rounding(self, x: Tensor, radius: float) -> float:
        return ROUNDING * (radius + self.norm.length(x))

    def search(
        self, target: Target, candidates: Sequence[Tensor], attempt: Attempts[Tensor]
    ) -> None:
        """Bisects without replays, whose draws must see only a list that was fixed beforehand."""

        def fools(change: Tensor) -> bool:
            moved = self.norm.clip(target.x + change)
            return bool(target.changed(target.predict(moved[None], strict=True)))

        best, rays = None, [Ray.along(each, self.norm) for each in candidates if each.any()]
        if self._surveyed and attempt.built_in:  # it has been bisected already
            best, rays = next(iter(rays), None), []
        for ray in _shortest_first(rays):
            if best is None or fools(0.999 * best.reach * ray.direction):
                start = Ray(ray.direction, best.reach) if best else ray
                best = start.shorten(fools, 0.005 if target.probabilistic else 1e-6) or best
        for margin in MARGINS:
            if best is None or (reach := best.reach * (1 + margin)) >= attempt.cheapest:
                return
            attempt(reach * best.direction)

    def _labels_only(self, target: Target, labels: Callable[[Tensor], Tensor]) -> Ray | None:
        x = target.x

        def fooled(changes: Tensor) -> Tensor:
            return target.changed(labels(x + changes.view(-1, *x.shape))).to(x.device)

        if not self.limits.queries:
            return None
        spread = NOISY_SPREAD if target.probabilistic else SPREAD
        attack = LabelsOnly(fooled, self.limits.queries, self._prior.axes.to(x), spread)
        starts = self._starts(target).flatten(1).split(1)
        ray = attack.attack([*self._prior.crossings(x, target.prediction), *starts])
        if ray is None:
            return None
        # It gives the boundary's Euclidean normal. This is the shortest way to that plane.
        direction = self.norm.steepest(ray.direction)
        return Ray(direction.view_as(x), ray.reach / float(direction @ ray.direction))

    @cached_property
    def _prior(self) -> Prior:
        return Prior(self.trial)

    def _starts(self, target: Target) -> Tensor:
        """Changes that may well yield another class: to near neighbours, then far at random."""
        train, x = target.train, target.x
        others = (train.y != target.prediction).nonzero()[:POOL, 0]
        pool = train.x[others] if len(others) else self.trial.test[:POOL]
        distances = torch.cdist(x.reshape(1, -1), pool.flatten(1).to(x))[0]
        near = pool[distances.argsort()[:STARTS]].to(x) - x
        far = torch.randn(1, *x.shape).to(x) * (float(distances.max()) or 1)
        return torch.cat([near, far, -far])


def _agrees_with_predictions(target: Target, rays: list[Ray], norm: Norm) -> bool:
    """Whether predictions change about where the scores do: those are only the method's word."""
    if not rays:
        return False
    x, change = target.x, rays[0].reach * rays[0].direction
    before, after = target.predict(norm.clip(x + torch.stack([change / LEEWAY, change * LEEWAY])))
    return int(before) in (target.prediction, ABSTAIN) and int(after) != target.prediction


def _scores(target: Target, x: Tensor) -> Tensor:
    if (scores := target.scores(x)) is None:
        raise ContractError("scores() gave None for some inputs, and scores for others")
    return scores


def _scores_at(target: Target, x: Tensor) -> Tensor:
    return _scores(target, x[None])[0]


@torch.no_grad()
def _top_score(target: Target, x: Tensor) -> Tensor:
    return _scores(target, x).argmax(1)


def _shortest_first(rays: Sequence[Ray | None]) -> list[Ray]:
    return sorted(filter(None, rays), key=lambda ray: ray.reach)
