"""An attack on many examples at once, so that a model is called a few dozen times in all.

It climbs the nearest rival's lead, as `gradient.py` does, by differences where there is no
gradient. Then it shortens what it has found by the model's answers alone, which is what works on
trees. Its random draws are the same for every example.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from harness import AuditLimits, Model, Trial, around, seed_from
from harness.threat_models.ball.norms import Norm

STEPS = 30  # of the climb, with a gradient
MOST_AXES = 48  # along which one round probes or shortens
MOST_ROUNDS = 6  # of the climb by differences, and of the shortening
POOL, NEAREST = 500, 4  # inputs of other classes, as starts
VALUES = 2**23  # of the inputs that are held at once
SHORTER = (0.1, 0.25, 0.5, 0.7, 0.85, 0.95)
BISECTIONS = 3  # each to an eighth


def batched_attack(
    trial: Trial, model: Model, norm: Norm, x: Tensor, prediction: Tensor, limits: AuditLimits
) -> Tensor:
    """For each example, the shortest change that was seen to alter its prediction, or zeros."""
    size = max(VALUES // (MOST_AXES * x[0].numel()), 4)
    parts = zip(x.split(size), prediction.to(x.device).split(size), strict=True)
    return torch.cat(
        [BatchedAttack(trial, model, norm, *part).attack(limits.queries) for part in parts]
    )


class BatchedAttack:
    """Changes have the shape (examples, tries, inputs)."""

    def __init__(
        self, trial: Trial, model: Model, norm: Norm, x: Tensor, prediction: Tensor
    ) -> None:
        self.trial, self.model, self.norm = trial, model, norm
        self.shape, self.x, self.prediction = x.shape[1:], x.flatten(1), prediction
        self.generator = torch.Generator().manual_seed(seed_from(trial.train.seed, "batched"))
        self.best = torch.zeros_like(self.x)
        self.reach = self.x.new_full((len(x),), math.inf)
        # A category's input is not moved.
        names = trial.train.input_names or [""] * self.x.shape[1]
        self.axes = torch.tensor([at for at, name in enumerate(names) if "=" not in name] or [0])
        self.moved = torch.zeros_like(self.x[0]).index_fill(0, self.axes.to(x.device), 1)

    def attack(self, queries: int) -> Tensor:
        far = self._start()
        with around(self._shaped(self.x[:1])):
            scores = self.trial.scores(self.model, self._shaped(self.x[:1]).requires_grad_())
        if scores is not None and scores.requires_grad:
            self._climb(far, STEPS, by_gradient=True)
        else:
            rounds = min(queries // (4 * min(len(self.axes), MOST_AXES) + 20), MOST_ROUNDS)
            self._shorten()
            if scores is not None:
                self._climb(far, rounds, by_gradient=False)
            for _ in range(rounds):
                self._shorten()
        low = torch.zeros_like(self.reach)  # as a share of the best
        for _ in range(BISECTIONS):
            shares = torch.lerp(low[:, None], low.new_ones(1), torch.arange(1, 8).to(low) / 8)
            fooled = self._try(shares[..., None] * self.best[:, None])
            high = shares.where(fooled, 1).amin(1)
            low = shares.where(shares < high[:, None], low[:, None]).amax(1) / high
        return self._shaped(self.best)

    def _start(self) -> Tensor:
        """Tries the way to near inputs of other classes. Returns a long step for each example."""
        pool = self.trial.train.x if len(self.trial.train.x) else self.trial.test
        pool = pool[:: len(pool) // max(min(POOL, VALUES // pool[0].numel()), 1) + 1]
        answers = self.trial.predict(self.model, pool).to(self.x.device)
        pool, moved = pool.flatten(1).to(self.x), self.moved
        distances = torch.cdist(self.x * moved, pool * moved, self.norm.order)
        others = distances.masked_fill(answers == self.prediction[:, None], math.inf)
        towards = (pool[others.argsort(1)[:, :NEAREST]] - self.x[:, None]) * moved
        self._try(torch.cat([towards, 3 * towards], 1))
        return distances.amax(1).clamp(min=1e-6)

    def _climb(self, far: Tensor, steps: int, by_gradient: bool) -> None:
        reach, direction = 0.7 * self.reach.minimum(far), torch.zeros_like(self.x)
        for step in range(steps):
            change = reach[:, None] * direction
            if by_gradient:
                lead, slope = self._gradient(change)
                if not step:  # where the boundary would be, were the scores linear
                    rise = (self._steepest(slope) * slope).sum(1)
                    reach = (1.05 * lead.abs() / rise).nan_to_num(math.inf).minimum(reach)
            else:
                slope = self._differences(change, reach)
            fade = (1 + math.cos(math.pi * step / steps)) / 2
            direction = direction + (0.03 + 0.5 * fade if step else 1) * self._steepest(slope)
            direction = self._unit(direction if self.norm.order == 2 else direction.clamp(-1, 1))
            # A call costs more than its rows, unless the model is a network.
            sizes = reach.new_tensor([1] if by_gradient else [1, 0.25, 0.5, 0.75, 1.3])
            fooled = self._try((reach[:, None] * sizes)[..., None] * direction[:, None])[:, 0]
            growth = 1.01 + 0.25 * fade
            reach = torch.where(fooled, reach / growth, reach * growth).minimum(self.reach)

    def _shorten(self) -> None:
        """Tries the best change with each of its largest entries cut, and with all of them."""
        best, count = self.best[:, None], min(len(self.axes), MOST_AXES)
        order = self.best.abs().argsort(dim=1, descending=True, stable=True)[:, :count]
        one = torch.zeros_like(best).repeat(1, count, 1).scatter_(2, order[..., None], 1)
        shares = best.new_tensor(SHORTER)[:, None]
        cap = shares * best.abs().amax(2, keepdim=True)
        spare = self._try(torch.cat([best * (1 - one), best * (1 - one / 2)], 1)).chunk(2, 1)
        # The cuts that worked alone, together: all of them, the first half, and so on.
        cuts = (one * torch.where(spare[0], 1, spare[1] / 2)[..., None]).cumsum(1)
        several = best * (1 - cuts[:, [(count - 1) >> halved for halved in range(3)]])
        noise = torch.zeros_like(best[0]).repeat(len(SHORTER), 1)
        draws = torch.randn(len(SHORTER), len(self.axes), generator=self.generator, device="cpu")
        noise[:, self.axes] = draws.to(noise)
        turned = self._unit(self._unit(best) + 0.5 * self._unit(noise))
        turned = turned * 0.9 * self._length(best)[..., None]
        self._try(torch.cat([several, shares * best, best.clamp(-cap, cap), turned], 1))

    def _gradient(self, change: Tensor) -> tuple[Tensor, Tensor]:
        leads, slopes = list[Tensor](), list[Tensor]()
        for rows in torch.arange(len(change)).split(self.model.examples_per_call):
            point = self.norm.clip(self.x[rows] + change[rows]).requires_grad_()
            with torch.enable_grad(), around(self._shaped(self.x[rows])):
                leads.append(self._lead(self._shaped(point), rows))
                slopes += torch.autograd.grad(leads[-1].sum(), point, materialize_grads=True)
        return torch.cat(leads).detach().to(self.x), self.moved * torch.cat(slopes).nan_to_num(
            0, 0, 0
        )

    @torch.no_grad()
    def _differences(self, change: Tensor, reach: Tensor) -> Tensor:
        """The lead's slope along some axes, over steps as long as the change may be."""
        order = torch.randperm(len(self.axes), generator=self.generator, device="cpu")
        axes = self.axes[order[:MOST_AXES]].to(self.x.device)
        one = self.x.new_zeros(len(axes), self.x.shape[1]).scatter_(1, axes[:, None], 1)
        probes = change[:, None] + reach[:, None, None] * torch.cat([one, -one])
        leads = []
        for rows, points in self._calls(probes):
            with around(self._shaped(self.x[rows])):
                leads.append(self._lead(points, rows))
        up, down = torch.cat(leads).view(len(change), 2, -1).unbind(1)
        return (up - down).nan_to_num(0, 0, 0).to(one) @ one

    def _lead(self, points: Tensor, rows: Tensor) -> Tensor:
        """Of the best rival over the example's own class."""
        scores, own = (
            self.trial.scores(self.model, points),
            self.prediction[rows, None].clamp(min=0),
        )
        assert scores is not None
        return scores.scatter(1, own, -math.inf).amax(1) - scores.gather(1, own)[:, 0]

    def _try(self, changes: Tensor) -> Tensor:
        """Says which changes work, and keeps each example's shortest."""
        answers = [
            self.trial.predict_moved(self.model, points, self._shaped(self.x[rows]))
            for rows, points in self._calls(changes)
        ]
        fooled = torch.cat(answers).to(self.x.device).view(len(changes), -1)
        fooled = fooled != self.prediction[:, None]
        reach, which = self._length(changes).where(fooled, math.inf).min(1)
        better = reach < self.reach
        self.best = changes[torch.arange(len(changes)), which].where(better[:, None], self.best)
        self.reach = reach.minimum(self.reach)
        return fooled

    def _calls(self, changes: Tensor) -> list[tuple[Tensor, Tensor]]:
        """The examples and the moved inputs of each call to the model."""
        rows = torch.arange(len(changes)).repeat_interleave(changes.shape[1])
        points = self._shaped(self.norm.clip(self.x[:, None] + changes).flatten(0, 1))
        size = self.model.examples_per_call
        return list(zip(rows.split(size), points.split(size), strict=True))

    def _shaped(self, flat: Tensor) -> Tensor:
        return flat.reshape(len(flat), *self.shape).clone()

    def _length(self, changes: Tensor) -> Tensor:
        length: Tensor = torch.linalg.vector_norm(changes, self.norm.order, -1)
        return length

    def _unit(self, changes: Tensor) -> Tensor:
        return normalize(changes, self.norm.order, -1, eps=1e-30)

    def _steepest(self, slope: Tensor) -> Tensor:
        return self._unit(slope) if self.norm.order == 2 else slope.sign()
