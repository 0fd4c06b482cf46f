from dataclasses import replace

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import one_hot, pad

from harness import Data, Task, register
from harness.methods.learners.erm import Erm
from harness.methods.learners.learner import Architecture
from harness.methods.learners.predictor import Classifier
from harness.threat_models import SubpopulationHull

STEPS = 500


@register(
    "dfr",
    defends=[SubpopulationHull],
    uses=["group_labels", "validation_data"],
    citation="Kirichenko et al., 2022",
    paper="https://arxiv.org/abs/2204.02937",
)
class Dfr(Architecture):
    """Deep feature reweighting: ERM's features, and a head fitted on balanced, held-out data."""

    share: float | None = Field(None, gt=0, lt=1)
    """The fraction of each training group that is held out to fit the head; null uses the
    validation split as in the paper, or a half if there is none.
    """
    l1: NonNegativeFloat = 0.003
    """The weight of the ℓ1 penalty on the head, whose features are standardised."""
    heads: PositiveInt = 10
    """How many heads are averaged, each fitted on its own group-balanced subsample."""

    def check(self, task: Task) -> None:
        super().check(task)
        if self.usual_rule():
            raise ValueError("checkpoint_every has no effect on its last layer. Set 'stop_at'.")

    def fit(self, train: Data) -> Classifier:
        kept, held = train, train.validation
        if self.share or held is None:
            kept, held = train.split(self.share or 0.5)
        assert held.group is not None
        trunk, features = None, held.x.flatten(1)
        if not self.linear:  # else the features are the inputs, and ERM has nothing to add
            erm = Erm(**{name: getattr(self, name) for name in Architecture.model_fields})
            model = erm.fit(replace(kept, group=None))
            trunk, features = model.trunk, model.features(held.x)
        features = features.double()
        mean, deviation = features.mean(0), features.std(0, correction=0)
        deviation = torch.where(deviation > 1e-9 * mean.abs(), deviation, torch.inf)
        standard = pad((features - mean) / deviation, (0, 1), value=1)
        subsamples = [_balanced(held.group) for _ in range(self.heads)]
        heads = [lasso(standard[r], held.y[r], train.n_classes, self.l1) for r in subsamples]
        average = torch.stack(heads).mean(0)
        weight = average[:, :-1] / deviation
        return Classifier(torch.cat([weight, (average[:, -1] - weight @ mean)[:, None]], 1), trunk)


def _balanced(group: Tensor) -> Tensor:
    """Sample as many rows from each group as the smallest group has."""
    order = torch.randperm(len(group), device="cpu").to(group.device)
    members = [order[group[order] == g] for g in group.unique()]
    return torch.cat([rows[: min(map(len, members))] for rows in members])


def lasso(x: Tensor, y: Tensor, n_classes: int, l1: float) -> Tensor:
    """Minimise mean CE(W x) + l1 |W|_1, bias excluded, by FISTA (Beck and Teboulle, 2009)."""
    rate = 2 * len(x) / torch.linalg.matrix_norm(x, 2) ** 2  # softmax's curvature is at most 1/2
    targets, threshold = one_hot(y, n_classes).T, pad(x.new_full((x.shape[1] - 1,), l1), (0, 1))
    weights = ahead = x.new_zeros(n_classes, x.shape[1])
    for step in range(STEPS):
        moved = ahead - rate * ((ahead @ x.T).softmax(0) - targets) @ x / len(x)
        shrunk = moved.sign() * (moved.abs() - rate * threshold).clamp(min=0)
        weights, ahead = shrunk, shrunk + step / (step + 3) * (shrunk - weights)
    return weights
