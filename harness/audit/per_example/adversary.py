"""What a radius threat model tells the audit: its witnesses, their cost, and how to find some."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields, is_dataclass
from functools import cached_property
from typing import Any, Generic, Protocol, TypeVar

import torch
from torch import Tensor

from harness.contracts.evaluation import AuditLimits
from harness.contracts.method import ABSTAIN, Data, Model
from harness.contracts.threat import ThreatModel
from harness.contracts.trial import Trial

Witness = TypeVar("Witness")
Given = TypeVar("Given", contravariant=True)

MEANS_FROM = 5000  # training examples
PRECISION = 1e-4  # relative, of a search over budgets that are not whole numbers


@dataclass(frozen=True)
class Target:
    """One test example and the model under attack. It does not tell the certified radius."""

    x: Tensor  # without a batch axis
    prediction: int
    probabilistic: bool  # `predict` samples, and abstains when it is unsure
    _trial: Trial
    _model: Model
    _strict_model: Model  # answers at the confidence of a replay, on other draws
    _outcome: Callable[[Any], int]
    threat: ThreatModel | None = None  # with the suite's budgets; the harness always gives it

    @property
    def train(self) -> Data:
        return self._trial.train

    def predict(self, x: Tensor, strict: bool = False) -> Tensor:
        """The model's answers on a batch. With `strict`, it is as careful as in a replay."""
        return self._trial.predict(self._strict_model if strict else self._model, x)

    def scores(self, x: Tensor) -> Tensor | None:
        """Differentiable logits on a batch, if the model has them."""
        return self._trial.scores(self._model, x)

    def changed(self, answers: Tensor) -> Tensor:
        """Which answers count as a successful attack. Only a model that samples may abstain."""
        other = answers != self.prediction
        return other & (answers != ABSTAIN) if self.probabilistic else other

    def outcome(self, witness: Any) -> int:
        """The model's answer under a witness. It spends one of the attack's replays."""
        return self._outcome(witness)


@dataclass(frozen=True)
class Stride(Generic[Witness]):
    """Where a walk from the target stands, and how far its next step should go."""

    target: Target
    witness: Witness | None  # None at the start
    rival: int  # the class to head for
    size: float  # in the budget's unit
    generator: torch.Generator  # on the CPU
    radii: Callable[[Tensor], Tensor]  # of a batch of inputs; negative for another class


class Attempts(Protocol[Given]):
    """Hands a witness to the audit, which replays it and says whether it worked."""

    @property
    def cheapest(self) -> float:
        """The cost of the cheapest witness that has worked, or infinity."""

    @property
    def built_in(self) -> bool:
        """Whether the candidates at hand are the adversary's own."""

    def __call__(self, witness: Given) -> bool: ...


class Adversary(ABC, Generic[Witness]):
    """A threat model's side of the audit, for one fitted model.

    Witnesses are only proposed here. The audit replays them, and compares them with the radius.
    """

    def __init__(
        self, trial: Trial, model: Model, threat: ThreatModel, limits: AuditLimits
    ) -> None:
        self.trial, self.model, self.threat, self.limits = trial, model, threat, limits

    @abstractmethod
    def attack(self, target: Target) -> Iterable[Witness]:
        """Witnesses that are likely to work, however much they cost. The audit shrinks them."""

    @abstractmethod
    def validate(self, witness: Witness) -> Witness:
        """Gives the witness in its standard form. Raises ContractError if the threat forbids it."""

    @abstractmethod
    def cost(self, witness: Witness) -> float:
        """How much of the budget the witness spends."""

    @abstractmethod
    def shrink(self, witness: Witness, budget: float) -> Witness:
        """The most harmful version of the witness that costs no more than `budget`."""

    @abstractmethod
    def apply(self, witness: Witness, train: Data, x: Tensor) -> tuple[Data, Tensor]:
        """The training data and the test input under the witness. Neither is changed in place."""

    def survey(self, x: Tensor, prediction: Tensor) -> Sequence[Witness | None] | None:
        """May attack the inputs of all audited examples at once, and give a witness or None for
        each. What it finds for one must not depend on the others.
        """
        return None

    def controls(self, target: Target) -> Iterable[Witness]:
        """Attacks far beyond any budget, which must change the answer of any useful model.

        An example counts as audited only once some witness has changed its answer.
        """
        return ()

    def search(
        self, target: Target, candidates: Sequence[Witness], attempt: Attempts[Witness]
    ) -> None:
        """Attempts ever cheaper versions of the candidates, by bisection on the budget."""
        for witness in candidates:
            self.bisect(witness, attempt)

    def bisect(self, witness: Witness, attempt: Attempts[Witness]) -> None:
        """Finds a cheap version of one witness. It is the cheapest only if success is monotone."""
        whole = self.threat.traits.whole_budgets
        below = attempt.cheapest - 1 if whole else attempt.cheapest * (1 - PRECISION)
        fails, works = 0.0, min(self.cost(witness), below)
        if works <= 0 or not attempt(self.shrink(witness, works)):
            return
        while works - fails > (1 if whole else PRECISION * works + 1e-12):
            # Whole radii are mostly far below the full cost, so their magnitude is found first.
            geometric = max(math.isqrt(int((fails + 1) * works)), fails + 1)
            middle = geometric if whole else (fails + works) / 2
            if attempt(self.shrink(witness, middle)):
                works = middle
            else:
                fails = middle

    def steps(self, stride: Stride[Witness]) -> Iterable[Witness]:
        """Witnesses that cost about `stride.size` more than the last, the best guesses first.

        There may be no end to them. The walk keeps the one that lowers the claimed radius most.
        """
        cost = 0 if stride.witness is None else self.cost(stride.witness)
        for witness in map(self.validate, self.attack(stride.target)):
            if self.cost(witness) > cost:
                yield self.shrink(witness, cost + stride.size)

    def distance(self, one: Witness, other: Witness) -> float:
        """At least what it costs to turn the case under one witness into that under the other."""
        return math.inf

    def margins(self, target: Target) -> Tensor:
        """For each class, a guess at how hard it is to make that the answer, on any scale."""
        with torch.no_grad():
            scores = None if target.probabilistic else target.scores(target.x[None])
        if scores is None:
            scores = -torch.cdist(target.x.reshape(1, -1).nan_to_num().double(), self.class_means)
        return scores[0, target.prediction] - scores[0]

    @cached_property
    def class_means(self) -> Tensor:
        """Of some training inputs, flat and in float64."""
        train = self.trial.train
        rows = slice(None, None, len(train.y) // MEANS_FROM + 1)
        x = train.x[rows].reshape(-1, self.trial.test[0].numel()).nan_to_num().double()
        sums = x.new_zeros(train.n_classes, x.shape[1]).index_add_(0, train.y[rows], x)
        return sums / train.y[rows].bincount(minlength=train.n_classes).clamp(min=1)[:, None]

    def content(self, witness: Witness) -> dict[str, Tensor]:
        """The witness as the record stores it. By default a tensor, or a dataclass of tensors."""
        if is_dataclass(witness):
            return {f.name: torch.as_tensor(getattr(witness, f.name)) for f in fields(witness)}
        return {"witness": torch.as_tensor(witness)}

    def restore(self, content: dict[str, Tensor]) -> Any:
        """The witness that has this `content`, for `harness replay`, which validates it."""
        kind = self.threat.traits.witness
        return kind(**content) if is_dataclass(kind) else content["witness"]

    def rounding(self, x: Tensor, radius: float) -> float:
        """How far inside a sound radius rounding could let a witness work."""
        return 0
