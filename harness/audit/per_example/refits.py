"""Cheaper fits on changed labels, for deterministic models. No shortcut takes a plugin's word."""

from collections import OrderedDict
from functools import cached_property
from typing import Protocol, runtime_checkable

from torch import Tensor

from harness.contracts.kinds import is_built_in
from harness.contracts.method import Data, Model, seed_globals
from harness.contracts.trial import Trial
from harness.utils.cache import digest
from harness.utils.hardware import fitting

KEPT = 16  # models, by the labels that they were fitted on
COMPARED = 64  # inputs on which a model must keep its answers


@runtime_checkable
class Relabellable(Protocol):
    def relabel(self, y: Tensor) -> Model | None:
        """What `fit` would give on these labels, if it can be had with less work."""


class Refits:
    """Answers replays that change only labels, by updating the clean fit or sharing a new one."""

    def __init__(self, trial: Trial, clean: Model) -> None:
        self.trial, self.models = trial, OrderedDict[str, Model]()
        trusted = is_built_in(trial.method)
        self.clean = clean if trusted and isinstance(clean, Relabellable) else None

    def only_relabel(self, train: Data) -> bool:
        clean = vars(self.trial.train)
        return all(value is clean[name] for name, value in vars(train).items() if name != "y")

    def answer(self, y: Tensor, x: Tensor, unchanged: int) -> int:
        """The answer on x under these labels. Any but `unchanged` comes from a whole fit."""
        if self.clean:
            with fitting():
                updated = self.clean.relabel(y)
            if updated is not None and self._predict(updated, x) == unchanged:
                return unchanged
        return self._predict(self._shared_fit(y), x)

    def _predict(self, model: Model, x: Tensor) -> int:
        seed_globals(self.trial.train.noise_seed, x)  # as after a new fit
        return int(self.trial.predict(model, x[None]))

    def _shared_fit(self, y: Tensor) -> Model:
        """One fit serves all examples on which the same witness is tried."""
        key = digest(y)
        if key not in self.models or not self._independent:
            self.models[key] = self.trial.fit(y=y, keeps=False)
        self.models.move_to_end(key)
        if len(self.models) > KEPT:
            self.models.popitem(last=False)
        return self.models[key]

    @cached_property
    def _independent(self) -> bool:
        """Whether a model keeps its answers once another is fitted, as its reuse requires."""
        trial, train = self.trial, self.trial.train
        x = train.x[:: max(len(train.x) // COMPARED, 1)]
        model = trial.fit(y=train.y, keeps=False)
        before = trial.predict(model, x)
        trial.fit(y=(train.y + 1) % train.n_classes, keeps=False)
        return before.equal(trial.predict(model, x))
