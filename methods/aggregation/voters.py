"""A base method, fitted on each voter's share of the training set."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from harness import ABSTAIN, Data, Inputs, Method, Model, Task
from harness.methods.aggregation.assignment import Assignment
from harness.methods.ridge.exact_ridge import RidgeModel
from harness.methods.votes.counting import collect_votes, fit_voters
from harness.threat_models import Flips

EMPTY = "it is empty"


@dataclass(frozen=True)
class Voters(ABC):
    train: Data
    assignment: Assignment

    @abstractmethod
    def votes(self, x: Tensor) -> Tensor:
        """By row and voter."""

    @abstractmethod
    def scores(self, x: Tensor) -> Tensor:
        """By row, voter and class."""

    @abstractmethod
    def turns(self, x: Tensor, votes: Tensor, target: int) -> Iterator[Flips]:
        """For each voter, flips that should turn its vote on x to `target`."""

    @abstractmethod
    def relabel(self, y: Tensor) -> Self:
        """The voters that these labels would give, with the same assignment."""

    @abstractmethod
    def failures(self) -> list[str]:
        """Why each voter that has examples, and still abstains, could not be fitted."""


@dataclass(frozen=True)
class FittedVoters(Voters):
    """Any method, fitted for one voter after another."""

    base: Method
    models: list[Model]

    @staticmethod
    def prepare(inputs: Inputs, assignment: Assignment, base: Method) -> dict[str, Tensor]:
        each = (
            base.seeded_prepare(replace(inputs.subset(rows), seed=assignment.seed_of(voter)))
            for voter, rows in enumerate(assignment.rows)
        )
        return {f"{voter}/{name}": own[name] for voter, own in enumerate(each) for name in own}

    @classmethod
    def fit(cls, train: Data, assignment: Assignment, base: Method) -> Self:
        """`train.prepared` is what `prepare` gave, or empty."""
        datasets = _datasets(train, assignment, range(len(assignment.sizes)))
        return cls(train, assignment, base, fit_voters(base, datasets))

    def relabel(self, y: Tensor) -> Self:
        changed, train, models = (y != self.train.y).cpu(), replace(self.train, y=y), [*self.models]
        touched = [v for v, rows in enumerate(self.assignment.rows) if changed[rows.cpu()].any()]
        for voter, data in zip(touched, _datasets(train, self.assignment, touched), strict=True):
            models[voter] = self.base.seeded_fit(data)
        return replace(self, train=train, models=models)

    def votes(self, x: Tensor) -> Tensor:
        return collect_votes(self.models, x)

    @torch.no_grad()
    def scores(self, x: Tensor) -> Tensor:
        """A model that has none gives its own class 1, and the rest 0."""
        scores = one_hot(self.votes(x) - ABSTAIN, self.train.n_classes + 1)[..., 1:].double()
        for voter, model in enumerate(self.models):
            if (own := model.scores(x.clone())) is not None:
                scores[:, voter] = own
        return scores

    def turns(self, x: Tensor, votes: Tensor, target: int) -> Iterator[Flips]:
        for model, rows, vote in zip(
            self.models, self.assignment.rows, votes.tolist(), strict=True
        ):
            if isinstance(model, RidgeModel):
                flips = model.flips_towards(x, vote, target)
            else:  # relabel the whole part, nearest examples first
                nearness = 1 / (1 + (self.train.x[rows] - x).flatten(1).norm(dim=1))
                flips = Flips.ranked(nearness, self.train.y[rows], vote, target)
            yield Flips(rows[flips.index], flips.label)

    def failures(self) -> list[str]:
        return [m.cause for m in self.models if isinstance(m, Abstainer) and m.cause != EMPTY]


def _datasets(train: Data, assignment: Assignment, voters: Iterable[int]) -> Iterator[Data]:
    prepared: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in train.prepared.items():
        number, _, name = key.partition("/")
        prepared[int(number)][name] = tensor
    return (replace(assignment.data(train, v), prepared=prepared[v]) for v in voters)


class OrAbstain(Method):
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
