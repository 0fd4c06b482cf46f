"""A base method, fitted on many small subsets of the training set."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor

from harness import ABSTAIN, Data, Inputs, Method, Model, Task
from harness.methods.ridge.exact_ridge import ExactRidge
from harness.methods.votes.counting import fit_voters


class Ensemble(Method):
    """A method whose voters are `base`, each fitted on a few examples."""

    base: Method = ExactRidge()
    """The method that is fitted on each subset of the training set."""

    def fit_voter(self, subset: Data) -> Model:
        return Voter(base=self.base).seeded_fit(subset)

    def fit_voters(self, subsets: Iterable[Data]) -> list[Model]:
        models = fit_voters(Voter(base=self.base), subsets)
        causes = [model.cause for model in models if isinstance(model, Abstainer)]
        if len(causes) == len(models):
            raise ValueError(
                f"{self.base.kind} could be fitted on no subset: {max(causes, key=len)}"
            )
        return models

    def check_base(self, task: Task, examples: int) -> None:
        self.base.check(replace(task, n_train=max(examples, 1)))


def subset(train: Data, rows: Tensor, seed: int) -> Data:
    """One voter's data. It holds nothing that depends on the other examples, or on alpha."""
    group = None if train.group is None else train.group[rows]
    x, y = train.x[rows], train.y[rows]
    return Data(x=x, y=y, group=group, n_classes=train.n_classes, seed=seed, noise_seed=seed)


class Voter(Method):
    """The base method with its `prepare`. An adversary can make it fail, so then it abstains."""

    kind: ClassVar[str] = "the base"

    base: Method

    def fit(self, train: Data) -> Model:
        if not len(train.y):
            return Abstainer("it is empty")
        task = Task(n_train=len(train.y), n_classes=train.n_classes, raw_shape=train.x.shape[1:])
        try:
            self.base.check(
                replace(task, n_groups=0 if train.group is None else len(train.group.unique()))
            )
            # `seeded_fit` has seeded the generators, and made this a copy of the base.
            inputs = Inputs(x=train.x.clone(), n_classes=train.n_classes, seed=train.seed)
            return self.base.fit(replace(train, prepared=self.base.prepare(inputs)))
        except (ArithmeticError, ValueError, torch._C._LinAlgError) as error:  # type: ignore[attr-defined]
            return Abstainer(str(error))


@dataclass
class Abstainer(Model):
    cause: str

    def predict(self, x: Tensor) -> Tensor:
        return torch.full((len(x),), ABSTAIN, device=x.device)
