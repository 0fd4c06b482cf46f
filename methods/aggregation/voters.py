"""A base method, fitted on many small subsets of the training set."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from textwrap import shorten
from typing import ClassVar

import torch
from torch import Tensor

from harness import ABSTAIN, Data, Inputs, Method, Model, Task
from harness.methods.ridge.exact_ridge import TOO_LARGE, ExactRidge
from harness.methods.votes.counting import fit_voters
from harness.methods.votes.parts import FittedParts, RidgeParts, subset

NO_VOTER = "{} could be fitted on no subset: {}"
EMPTY = "it is empty"


class Ensemble(Method):
    """A method whose voters are `base`, each fitted on a few examples."""

    base: Method = ExactRidge()
    """The method that is fitted on each subset of the training set."""

    def fit_voter(self, subset: Data) -> Model:
        return Voter(base=self.base).seeded_fit(subset)

    def fit_voters(
        self, train: Data, members: Tensor, sizes: Tensor, seed_of: Callable[[int], int]
    ) -> FittedParts | RidgeParts:
        """`members` has the examples of one voter after another, and `sizes` their numbers."""
        if type(self.base) is ExactRidge:  # a subclass may fit in another way
            prepared = RidgeParts.prepare(train.x, members, sizes, self.base.l2)
            if prepared["abstains"].all():
                raise ValueError(NO_VOTER.format(self.base.kind, TOO_LARGE.format(self.base.l2)))
            return RidgeParts(train, members, sizes, **prepared)
        split = [(rows, seed_of(v)) for v, rows in enumerate(members.split(sizes.tolist()))]
        models = fit_voters(Voter(base=self.base), (subset(train, *own) for own in split))
        causes = [model.cause for model in models if isinstance(model, Abstainer)]
        if len(causes) == len(models):
            raise ValueError(NO_VOTER.format(self.base.kind, max(causes, key=len)))
        return FittedParts(self.base, train, split, models)

    def check_base(self, task: Task, examples: int) -> None:
        self.base.check(replace(task, n_train=max(examples, 1)))


def failed_voters(voters: FittedParts | RidgeParts) -> str:
    """Says how many voters abstain although they have examples."""
    if isinstance(voters, RidgeParts):
        failed = voters.abstains & (voters.sizes > 0)
        causes, count = ["its inputs are too large"] * int(failed.sum()), len(failed)
    else:
        causes = [m.cause for m in voters.models if isinstance(m, Abstainer) and m.cause != EMPTY]
        count = len(voters.models)
    said = f"{len(causes):,} of its {count:,} voters abstain, as their fits failed"
    return f"{said}: {shorten(causes[0], 200).rstrip('.')}." if causes else ""


class Voter(Method):
    """The base method with its `prepare`. An adversary can make it fail, so then it abstains."""

    kind: ClassVar[str] = "the base"

    base: Method

    def fit(self, train: Data) -> Model:
        if not len(train.y):
            return Abstainer(EMPTY)
        task = Task(
            n_train=len(train.y),
            n_classes=train.n_classes,
            raw_shape=train.x.shape[1:],
            n_groups=0 if train.group is None else len(train.group.unique()),
            class_names=train.class_names,
        )
        try:
            self.base.check(task)
            # `seeded_fit` has seeded the generators, and made this a copy of the base.
            inputs = Inputs(x=train.x, n_classes=train.n_classes, seed=train.seed)
            copy = inputs.subset(torch.arange(len(train.y), device=train.y.device))
            return self.base.fit(replace(train, prepared=self.base.prepare(copy)))
        except (ArithmeticError, ValueError, torch._C._LinAlgError) as error:  # type: ignore[attr-defined]
            return Abstainer(str(error))


@dataclass
class Abstainer(Model):
    cause: str

    def predict(self, x: Tensor) -> Tensor:
        return torch.full((len(x),), ABSTAIN, device=x.device)
