"""The contract between the harness and a method: what it is given, and what it gives back."""

from __future__ import annotations

import random
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Self, TypeVar, final

import numpy as np
import torch
from torch import Tensor

from harness.contracts.cells import Cells
from harness.contracts.kinds import Kind
from harness.contracts.population import Population
from harness.contracts.splits import hold_out
from harness.errors import InputError, suggest
from harness.results.records import USES, Role
from harness.utils.cache import Checkpoint, digest, seed_from
from harness.utils.code_hash import code_hash
from harness.utils.row_hashes import hash_rows, stored_hashes, with_hashes

ABSTAIN = -1
RESERVED = frozenset({"kind", "grid", "audit", "search", "select"})  # a suite's own keys

Threat = Any  # a ThreatModel, which cannot be imported here without a cycle
OwnBasis = Literal["deterministic", "probabilistic"]  # only a threat model may add "conditional"


@dataclass(frozen=True, kw_only=True)
class Task:
    """What is known of the data before any work starts."""

    n_train: int
    n_classes: int
    raw_shape: tuple[int, ...]  # of one example, before any feature step
    n_groups: int = 0  # the groups that have training data
    population: bool = False  # `fit` will get exact moments, and no examples
    validation: bool = False  # the data set has its own split for model selection
    disclosed: Any = None  # as in Data
    class_names: Sequence[str] = ()
    input_names: Sequence[str] = ()  # of a table; a category's input is named "column=value"
    framing: Any = None  # how the data set has resized its images, if it has
    spread: Tensor | None = None  # times this, the inputs are in the units of the user's file
    # For a method that `is_fitted`: a table's own cells, and some training inputs with labels.
    cells: Cells | None = None
    sample: tuple[Tensor, Tensor] | None = None


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """Training inputs without their labels: all that `prepare` sees."""

    x: Tensor  # floats, one example per row, on the run's device; not to be changed in place
    n_classes: int
    seed: int

    def subset(self, rows: Tensor) -> Self:
        """A copy of some examples, which keep their hashes."""
        hashes = stored_hashes(self.x)
        return replace(self, x=with_hashes(self.x[rows], None if hashes is None else hashes[rows]))


@dataclass(frozen=True, kw_only=True)
class Data(Inputs):
    """What `fit` sees."""

    y: Tensor  # classes; floats only for a method that takes regression
    prepared: Mapping[str, Tensor] = field(default_factory=dict)
    group: Tensor | None = None  # for a method that uses "group_labels"
    alpha: float = 0.001  # how often a probabilistic certificate or prediction may be wrong
    noise_seed: int = 0  # for Monte Carlo estimates; `seed` is for what defines the classifier
    keeps: bool = False  # whether checkpoints are saved: false in an audit's many refits
    population: Population | None = None  # exact moments, given in place of examples
    generator: Any = None  # of synthetic data, for a reference row that uses "generator"
    disclosed: Any = None  # what the threat model tells every method, such as a set of costs
    target_x: Tensor | None = None  # test-domain inputs, apart from the test examples, if declared
    target_y: Tensor | None = None  # for an oracle that uses "target_labels"
    validation: Data | None = None  # the data set's own split, if the method uses "validation_data"
    class_names: Sequence[str] = ()  # as in Task, for a model that has names of its own
    input_names: Sequence[str] = ()
    framing: Any = None
    spread: Tensor | None = None
    cells: Cells | None = None

    def subset(self, rows: Tensor) -> Self:
        """Selects some examples, and drops `prepared`, which was computed from all of them."""
        group = None if self.group is None else self.group[rows]
        return replace(super().subset(rows), y=self.y[rows], group=group, prepared={})

    def extended(self, x: Tensor, y: Tensor, group: Tensor | None = None) -> Data:
        """Appends examples, and drops `prepared`. They need a group if the others have one."""
        joined, hashes = torch.cat([self.x, x]), stored_hashes(self.x)
        with_hashes(joined, None if hashes is None else torch.cat([hashes, hash_rows(x)]))
        group = None if self.group is None or group is None else torch.cat([self.group, group])
        return replace(self, x=joined, y=torch.cat([self.y, y]), group=group, prepared={})

    def split(self, share: float) -> tuple[Data, Data]:
        """Splits into examples to fit on, and a seeded share of each group to hold out."""
        strata = torch.zeros_like(self.y) if self.group is None else self.group
        kept, held = hold_out(strata, share, seed_from("split", self.seed))
        return self.subset(kept), self.subset(held)

    def checkpoint(self, *key: object) -> Checkpoint:
        """A cache entry for expensive work, shared by every job and run that gives the same key.

        The key holds the tensors, JSON values and paths that decide the work. The caller's code is
        added to it.
        """
        if not self.keeps:
            return Checkpoint(None)
        caller = frozenset({sys._getframe(1).f_globals["__name__"]})
        return Checkpoint.at("checkpoints", digest(*key, code_hash(caller)))

    def noise(self, x: Tensor, purpose: str = "") -> torch.Generator:
        """A generator for one example's Monte Carlo draws that does not depend on its batch."""
        return torch.Generator(x.device).manual_seed(seed_from(self.noise_seed, purpose, x))


@dataclass(frozen=True)
class Certificate:
    """Per example: nothing within `radius` turns `prediction` into another class."""

    prediction: Tensor  # ABSTAIN claims nothing
    radius: Tensor
    basis: OwnBasis = "deterministic"
    details: Mapping[str, Tensor] = field(default_factory=dict)  # raw counts and bounds, to keep
    stopped_early: bool = False  # stopped once all budgets were decided: valid, maybe not largest


class Model(ABC):
    """What `fit` returns."""

    examples_per_call: ClassVar[int] = 500  # rows of x at most, in `predict` and `certify`

    @abstractmethod
    def predict(self, x: Tensor) -> Tensor:
        """A class index per row, or ABSTAIN."""

    def certify(self, x: Tensor, threat: Threat) -> Certificate:
        """Certifies each row of x, under a threat model that the method `certifies`."""
        raise NotImplementedError(
            f"the method certifies {threat.kind}, but {type(self).__name__} has no certify()"
        )

    def certify_fully(self, x: Tensor, threat: Threat) -> Certificate | None:
        """Certifies without stopping early. It is used to measure tightness."""
        return None

    def scores(self, x: Tensor) -> Tensor | None:
        """Differentiable logits per row and class, to guide attacks. They may be estimates."""
        return None

    def features(self, x: Tensor) -> Tensor | None:
        """The inputs of the last linear layer, one row per example."""
        return None

    def affine(self) -> tuple[Tensor, Tensor] | None:
        """(W, b), a row per class, if the prediction is the first largest of W x + b."""
        return None

    def diagnostics(self) -> Mapping[str, float]:
        """Named numbers about the fit, to show as the method's own."""
        return {}

    def checkpoints(self) -> Mapping[int, Model]:
        """Its earlier states, by step. The suite's rule picks one, as the method's `stop_at`."""
        return {}

    def caveat(self) -> str:
        """A sentence for the row's message, if the fit did not go as its settings say."""
        return ""

    def attack(self, x: Tensor, threat: Threat) -> Iterable[Any]:
        """Candidate witnesses against one example, tried beside the threat model's own."""
        return ()


@dataclass(frozen=True)
class Declaration:
    certifies: tuple[type[Kind], ...] = ()
    defends: tuple[type[Kind], ...] = ()
    uses: frozenset[str] = frozenset()
    citation: str = ""
    paper: str = ""
    source: str = ""

    @property
    def claims(self) -> dict[str, Role]:
        defended: dict[str, Role] = {threat.kind: "defends" for threat in self.defends}
        return defended | {threat.kind: "certifies" for threat in self.certifies}


class Method(Kind, family="method"):
    """A learner. Its annotated fields are the parameters that a suite may set."""

    declaration: ClassVar[Declaration] = Declaration()
    takes_population: ClassVar[bool] = False  # whether `fit` can work from `train.population`
    takes_regression: ClassVar[bool] = False  # whether the second class's logit can fit a number
    example: ClassVar[dict[str, Any]] = {}  # settings for `harness check`, whose data is tiny
    examples_per_shard: ClassVar[int] = 500  # a slow method sets fewer, so a killed run loses less
    streams_data: ClassVar[bool] = False  # it reads `train.x` in blocks, never copying it whole
    is_fitted: ClassVar[bool] = False  # it brings a finished model, and `fit` learns nothing
    keys_beside = ("grid", "audit", "search", "select")

    def check(self, task: Task) -> None:
        """Raise ValueError if the parameters cannot work on this task."""

    def usual_rule(self) -> str:
        """If its model has `checkpoints`: the rule that picks one, unless the suite names any."""
        return ""

    def prepare(self, inputs: Inputs) -> Mapping[str, Tensor]:
        """Does work that needs no labels. It is cached, and `fit` gets it in `train.prepared`."""
        return {}

    @abstractmethod
    def fit(self, train: Data) -> Model:
        """Learn from labels. The audit calls this again for every witness that it replays."""

    @final
    def seeded_prepare(self, inputs: Inputs) -> Mapping[str, Tensor]:
        """`prepare`, with the global random generators seeded. Wrappers call this."""
        seed_globals(inputs.seed, inputs.x)
        return self.prepare(inputs)

    @final
    def seeded_fit(self, train: Data) -> Model:
        """`fit`, with the global random generators seeded. Wrappers call this.

        It runs on copies, so that what one fit stores on itself cannot reach another.
        """
        seed_globals(train.seed, train.x)
        model = self.model_copy(deep=True).fit(replace(train, prepared=dict(train.prepared)))
        if not isinstance(model, Model):
            raise TypeError(f"fit() must return a harness.Model, not {type(model).__name__}")
        return model


class Procedure(Method):
    """A method that gives no classifier. Its threat model says what is asked of it instead."""

    @final
    def fit(self, train: Data) -> Model:
        raise TypeError(f"{self.kind} gives no classifier")


def seed_globals(seed: int, x: Tensor) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)  # torch.manual_seed is too slow for wrappers
    if x.is_cuda:
        torch.cuda.manual_seed_all(seed)


M = TypeVar("M", bound=type[Method])


def register(
    kind: str,
    *,
    certifies: Sequence[type[Kind]] = (),
    defends: Sequence[type[Kind]] = (),
    uses: Sequence[str] = (),
    citation: str = "",
    paper: str = "",
    source: str = "",
) -> Callable[[M], M]:
    """Makes a method known to suites as `kind`.

    Under a threat model that it neither certifies nor defends, it runs as an undefended baseline.
    `paper` and `source` are web addresses, to which its rows link.
    """
    known = USES.keys() - {"test_labels", "test_rows", "trusted_labels"}  # the harness gives those
    for use in uses:
        if use not in known:
            raise InputError(f"'{kind}' uses an unknown '{use}'. {suggest(use, known)}")
    if not all(isinstance(threat, type) for threat in (*certifies, *defends)):
        raise InputError("certifies and defends take classes, as in certifies=[LabelFlips].")
    if not all(link.startswith(("https://", "http://")) for link in filter(None, (paper, source))):
        raise InputError(f"the paper and the source of '{kind}' must start with https://.")

    def decorate(method: M) -> M:
        if not issubclass(method, Method) or method.__abstractmethods__:
            raise InputError(f"{method.__name__} must subclass harness.Method and define fit().")
        if taken := RESERVED & set(method.__pydantic_fields__):
            raise InputError(f"'{min(taken)}' is a key of the suite. Rename that parameter.")
        code = method.__module__ if method.__module__.startswith("harness.") else source
        method.declaration = Declaration(
            tuple(certifies), tuple(defends), frozenset(uses), citation, paper, code
        )
        method.register_as(kind)
        return method

    return decorate
