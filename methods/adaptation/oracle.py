from dataclasses import replace
from typing import ClassVar, Literal

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from harness import Data, Inputs, Method, Model, Task, register
from harness.methods.learners.erm import Erm
from harness.methods.learners.predictor import Classifier


@register(
    "target_oracle",
    uses=["target_labels"],
    citation="Rosenfeld et al., 2022",
    paper="https://arxiv.org/abs/2202.06856",
)
class TargetOracle(Method):
    """A diagnostic that cheats: it refits a method's head, or all of it, with target labels."""

    example: ClassVar = {"base": {"kind": "erm"}}

    base: Method
    """The method to refit."""
    refit: Literal["head", "everything"] = "head"
    """Refits only a linear head on its features, or all of it, on source and target labels."""
    l2: NonNegativeFloat = 1e-4
    """The ℓ2 penalty of the new head, as in `erm`; unused with `refit: everything`."""

    def check(self, task: Task) -> None:
        self.base.check(task)

    def fit(self, train: Data) -> Model:
        assert train.target_x is not None and train.target_y is not None
        source = replace(train, target_y=None)
        x, y = torch.cat([train.x, train.target_x]), torch.cat([train.y, train.target_y])
        group = train.group
        if group is not None:
            group = torch.cat([group, torch.full_like(train.target_y, int(group.max()) + 1)])
        both = replace(source, x=x, y=y, group=group)
        if self.refit == "everything":
            return self._fitted(both)
        frozen = self._fitted(source)
        features = _features(frozen, x)
        head = Erm(l2=self.l2).fit(replace(both, x=features, group=None))
        return head if features.equal(x.flatten(1)) else NewHead(frozen, head)

    def _fitted(self, train: Data) -> Model:
        inputs = Inputs(x=train.x, n_classes=train.n_classes, seed=train.seed)
        return self.base.seeded_fit(replace(train, prepared=self.base.seeded_prepare(inputs)))


@torch.no_grad()
def _features(model: Model, x: Tensor) -> Tensor:
    features = model.features(x)
    if features is None:
        raise ValueError("the base model has no features() for a new head to read.")
    return features


class NewHead(Model):
    def __init__(self, frozen: Model, head: Classifier) -> None:
        self.frozen, self.head = frozen, head

    def features(self, x: Tensor) -> Tensor:
        return _features(self.frozen, x)

    def scores(self, x: Tensor) -> Tensor:
        return self.head.scores(self.features(x))

    def predict(self, x: Tensor) -> Tensor:
        return self.head.predict(self.features(x))
