"""The audit's side of label flips: a witness is a ranked list, and shrinking takes a prefix."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from harness import Adversary, Attempts, ContractError, Data, Latest, Stride, Target
from harness.threat_models.label_flips.flips import Flips
from harness.threat_models.label_flips.probes import Probes
from harness.threat_models.label_flips.search import FlipSearch
from harness.threat_models.label_flips.steps import flip_steps
from harness.threat_models.label_flips.surrogate import (
    Geometry,
    RidgeSurrogate,
    Surrogate,
    leading_rivals,
)

PENALTIES = (10.0, 0.01)  # of two ridge surrogates for any method: a smooth fit, and a sharp
MOST_REPLAYS = 50  # an example, beyond which a witness is not improved further
MOST_COMPARED = 1000  # examples of a class, all of which a walk has every probe predict
ONE_EACH = "attack() must give one label each to distinct examples"

_geometries = Latest[Geometry]()


class LabelFlipper(Adversary[Flips]):
    def attack(self, target: Target) -> list[Flips]:
        x, winner, data = target.x.flatten().double(), target.prediction, self._data
        surrogates: list[Surrogate] = [RidgeSurrogate(data, penalty) for penalty in PENALTIES]
        if not target.probabilistic:  # such a model would abstain on the probes' random labels
            surrogates = [self._probes.closest, *([] if self._probes.explained else surrogates)]
        ranked = [surrogate.flips(x, winner) for surrogate in surrogates]
        rival = self._rivals(target)[0]
        return [*ranked, data.in_order(data.nearest(x[None], cosine=False)[0], winner, rival)]

    def steps(self, stride: Stride[Flips]) -> Iterator[Flips]:
        target, rival = stride.target, stride.rival
        ranked = self._lists.get(lambda: self._towards(target, rival), target.x, rival)
        return flip_steps(stride, self._y, *ranked)

    def distance(self, one: Flips, other: Flips) -> float:
        return int((one.applied_to(self._y) != other.applied_to(self._y)).count_nonzero())

    def _towards(self, target: Target, rival: int) -> tuple[list[Flips], Tensor]:
        x, winner, data = target.x.flatten().double(), target.prediction, self._data
        nearest = data.nearest(x[None], cosine=False)[0]
        surrogates: list[Surrogate] = [RidgeSurrogate(data, penalty) for penalty in PENALTIES]
        ranked = [data.in_order(nearest, winner, rival)]
        ranked += [surrogate.towards(x, winner, rival) for surrogate in surrogates]
        if not target.probabilistic:
            ranked.insert(0, self._probes.closest.towards(x, winner, rival))
            if not self._probes.explained and data.sizes[winner] <= MOST_COMPARED:
                alike = self._probes.most_alike(target.x, winner)
                ranked.insert(2, data.in_order(alike, winner, rival))
        return list(map(self.validate, ranked)), nearest.cpu()

    @cached_property
    def _lists(self) -> Latest[tuple[list[Flips], Tensor]]:
        return Latest()

    @cached_property
    def _data(self) -> Geometry:
        train = self.trial.train
        return _geometries.get(lambda: Geometry(train), train.x, self._y, train.n_classes)

    @cached_property
    def _probes(self) -> Probes:
        return Probes(self.trial, self._data, self.limits)

    def _rivals(self, target: Target) -> list[int]:
        data = self._data
        x = target.x.flatten()[None].double()
        scores = RidgeSurrogate(data, PENALTIES[0]).weights(x, data.sums, 0)[0]
        return leading_rivals(scores, target.prediction)

    def controls(self, target: Target) -> Iterator[Flips]:
        """Every label moves to the next class; or all to one class, which turns any learner."""
        y, n_classes = self._y, target.train.n_classes
        every = torch.arange(len(y), device="cpu")
        yield Flips(every, (y + 1) % n_classes)
        yield Flips(every, torch.full_like(y, (target.prediction + 1) % n_classes))

    @cached_property
    def _y(self) -> Tensor:
        return self.trial.train.y.cpu()

    def validate(self, witness: Flips) -> Flips:
        """The standard form is on the host, so that a search waits for a GPU only to replay."""
        index, label = torch.as_tensor(witness.index), torch.as_tensor(witness.label)
        if index.ndim != 1 or index.shape != label.shape:
            raise ContractError(ONE_EACH)
        both = torch.stack([index.double(), label.to(index.device).double()]).cpu()
        ends = both.new_tensor([[len(self._y)], [self.trial.train.n_classes]])
        if ((both < 0) | (both >= ends) | (both != both.long())).any():
            raise ContractError("attack() gave an example or a class that does not exist")
        index, label = both.long()
        if (index.bincount() > 1).any():
            raise ContractError(ONE_EACH)
        return Flips(index, label, witness.enough and int(witness.enough))

    def content(self, witness: Flips) -> dict[str, Tensor]:
        changed = self._y[witness.index] != witness.label
        return {"index": witness.index[changed], "label": witness.label[changed]}

    def cost(self, witness: Flips) -> float:
        return int((self._y[witness.index] != witness.label).count_nonzero())

    def shrink(self, witness: Flips, budget: float) -> Flips:
        return Flips(**self.content(witness), enough=None).first(int(budget))

    def apply(self, witness: Flips, train: Data, x: Tensor) -> tuple[Data, Tensor]:
        y = self._y if train.y is self.trial.train.y else train.y.cpu()
        return replace(train, y=self.trial.given(witness.applied_to(y))), x

    def search(self, target: Target, candidates: Sequence[Flips], attempt: Attempts[Flips]) -> None:
        share = self.limits.refits // self.limits.audited(len(self.trial.test))
        search = FlipSearch(self, attempt, min(share, MOST_REPLAYS) - len(candidates))
        for flips in candidates:
            search.shorten(flips)
        # The rest is expensive: it is for where the method's own attack has not done as well.
        if not attempt.built_in or search.best is None:
            return
        if target.probabilistic or self._probes.explained:
            return
        rivals = self._rivals(target)
        order = self._probes.most_alike(target.x, target.prediction)
        for rival in rivals[:2]:
            search.improve(self.validate(self._data.in_order(order, target.prediction, rival)))
        search.try_rivals(target.prediction, rivals)
        search.prune()
