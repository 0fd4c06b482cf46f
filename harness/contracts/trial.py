"""A method and its data, behind an interface that checks whatever the method returns."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any, get_args

import torch
from torch import Tensor

from harness.contracts.attack import Attack
from harness.contracts.cells import around
from harness.contracts.method import (
    ABSTAIN,
    Certificate,
    Data,
    Inputs,
    Method,
    Model,
    OwnBasis,
    Threat,
    seed_globals,
)
from harness.contracts.splits import as_float
from harness.utils.cache import hash_from_host
from harness.utils.hardware import fitting, in_batches
from harness.utils.mapped import map_rows
from harness.utils.row_hashes import match_hashes, stored_hashes, with_hashes

MOST_CANDIDATES = 1000  # of one attack on one example: a generator may have no end
FLOAT32_ROUNDING = 2e-5  # of a long sum, relative to its terms


_shared_fits: ContextVar[dict[str, Model] | None] = ContextVar("shared fits", default=None)


@contextmanager
def sharing_fits(wanted: bool) -> Iterator[None]:
    token = _shared_fits.set({} if wanted else None)
    try:
        yield
    finally:
        _shared_fits.reset(token)


class ContractError(Exception):
    """A method broke its side of the contract. Its row is `failed`."""


@dataclass(frozen=True)
class Trial:
    """Runs a method and checks its outputs. It holds no test labels, so none can leak."""

    method: Method
    train: Data
    test: Tensor
    certifies: bool
    attacks: tuple[Attack, ...] = ()  # that the suite adds to the threat model's own
    attack_errors: dict[str, str] = field(default_factory=dict)  # by kind: the first of each
    skips_features: bool = False  # the suite has features, and the method gets raw inputs instead
    fit_key: Callable[[], str] | None = None  # a hash of all that a fit on the clean data reads

    def first_fit(self) -> Model:
        """The fit that is certified, which threat models that leave the data alone may share."""
        if (shared := _shared_fits.get()) is None or self.fit_key is None:
            return self.fit()
        if (key := self.fit_key()) not in shared:
            shared[key] = self.fit()
        seed_globals(self.train.noise_seed, self.train.x)  # as after a fit
        return shared[key]

    def reseed(self) -> None:
        """Seeds the global generators from `train.seed`, as before a fit."""
        seed_globals(self.train.seed, self.train.x)

    def fit(self, **changes: Any) -> Model:
        """Fits again, with these fields of the training data changed.

        If `x` is changed, so is what the method prepared from it.
        """
        train = replace(self.train, **changes)
        if train.x is not self.train.x:
            match_hashes(train.x, self.train.x)
            if "prepared" not in changes:
                prepared = prepare(self.method, train.x, train.n_classes, train.seed)
                train = replace(train, prepared=prepared)
        if any(
            len(column) != len(train.x) for column in (train.y, train.group) if column is not None
        ):
            raise ValueError("x, y and group must have a row for each training example")
        if train.target_x is not None:
            train = replace(train, target_x=train.target_x.clone())
        shared = [train.x, *train.prepared.values()]
        versions = [tensor._version for tensor in shared]
        sample = train.x[:8].clone()  # on the CPU, NumPy's writes leave the version as it was
        with fitting():
            model = self.method.seeded_fit(replace(train, y=train.y.clone()))
        same = not sample.is_cpu or sample.allclose(train.x[:8], 0, 0, equal_nan=True)
        if versions != [tensor._version for tensor in shared] or not same:
            raise ContractError("fit() changed train.x or train.prepared in place: use a copy")
        seed_globals(train.noise_seed, train.x)  # for a model that just calls torch.randn
        return model

    def given(self, x: Tensor) -> Tensor:
        """Moves a tensor to the method's device. A data set's images become floats."""
        if (given := as_float(x.to(self.test.device))).device != x.device:
            hash_from_host(given, x, as_float)
        return given

    def predict(self, model: Model, x: Tensor) -> Tensor:
        def checked(part: Tensor) -> Tensor:
            return _per_example(model.predict(part.clone()), len(part), "predictions")

        parts = in_batches(checked, x, model.examples_per_call)
        return self._classes(torch.cat(parts))  # one transfer from the device, at the end

    def predict_moved(self, model: Model, x: Tensor, clean: Tensor) -> Tensor:
        """Predicts on inputs that were made from `clean`, row for row, and so have its cells."""
        if not self.train.cells:
            return self.predict(model, x)
        size = model.examples_per_call if self.method.is_fitted else 1  # a wrapper has own batches
        answers = []
        for moved, original in zip(x.split(size), clean.split(size), strict=True):
            with around(original):
                answers.append(self.predict(model, moved))
        return torch.cat(answers)

    def scores(self, model: Model, x: Tensor) -> Tensor | None:
        scores = model.scores(x.clone())
        shape = (len(x), self.train.n_classes)
        if scores is not None and not (isinstance(scores, Tensor) and scores.shape == shape):
            raise ContractError(f"scores() must return a tensor of shape {shape}, or None")
        return scores

    @torch.no_grad()
    def all_scores(self, model: Model, x: Tensor) -> Tensor | None:
        """The scores of many examples, in float64 and without gradients."""
        return _joined(in_batches(partial(self.scores, model), x, model.examples_per_call), x)

    def regress(self, model: Model, x: Tensor) -> Tensor:
        """A regression model's predictions, on the host: its second score minus its first."""
        if (scores := self.all_scores(model, x)) is None:
            raise ContractError("a regression is predicted by scores(), which gives None")
        return (scores[:, 1] - scores[:, 0]).cpu()

    @torch.no_grad()
    def features(self, model: Model, x: Tensor) -> Tensor:
        """The model's features, or its flattened inputs if it has none."""
        parts = in_batches(lambda part: model.features(part.clone()), x, model.examples_per_call)
        own = _joined(parts, x)
        return x.flatten(1).double() if own is None else own

    def affine(self, model: Model) -> tuple[Tensor, Tensor] | None:
        """The affine weights that the model declares. Verify them with `check_affine`."""
        if (declared := model.affine()) is None:
            return None
        weight, bias = (torch.as_tensor(t).detach().double().cpu().clone() for t in declared)
        shape = (self.train.n_classes, math.prod(self.test.shape[1:]))
        if weight.shape != shape or bias.shape != shape[:1]:
            raise ContractError(f"affine() must give tensors of shapes {shape} and {shape[:1]}")
        if not (weight.isfinite().all() and bias.isfinite().all()):
            raise ContractError("affine() gave NaN or infinite weights")
        return weight, bias

    @staticmethod
    def check_affine(affine: tuple[Tensor, Tensor], x: Tensor, prediction: Tensor) -> None:
        """Raises ContractError unless the declared weights give these predictions on x."""
        # Remove what all classes share: it changes no prediction, but would widen the tolerance.
        weight, bias = (values - values.mean(0) for values in affine)
        x = x.flatten(1).double().cpu()
        scores = x @ weight.T + bias
        behind = scores.amax(1) - scores.gather(1, prediction.clamp(min=0)[:, None])[:, 0]
        rounding = FLOAT32_ROUNDING * (x.abs() @ weight.abs().T + bias.abs()).amax(1)
        if wrong := int(((behind > rounding) | (prediction == ABSTAIN)).sum()):
            raise ContractError(
                f"predict() differs from the weights that affine() declares, on {wrong} of "
                f"{len(x):,} inputs"
            )

    def diagnostics(self, model: Model) -> dict[str, float]:
        numbers = {str(name): float(value) for name, value in model.diagnostics().items()}
        return {name: value for name, value in numbers.items() if math.isfinite(value)}

    def certify(self, model: Model, x: Tensor, threat: Threat) -> Certificate:
        def checked(part: Tensor) -> Certificate:
            return self._checked(model.certify(part.clone(), threat), len(part))

        parts = in_batches(checked, x, model.examples_per_call)
        if len({part.basis for part in parts}) > 1:
            raise ContractError("certify() gave different bases for different examples")
        return Certificate(
            torch.cat([part.prediction for part in parts]),
            torch.cat([part.radius for part in parts]),
            parts[0].basis,
            {name: torch.cat([part.details[name] for part in parts]) for name in parts[0].details},
            any(part.stopped_early for part in parts),
        )

    def certify_fully(self, model: Model, x: Tensor, threat: Threat) -> Certificate | None:
        claim = model.certify_fully(x.clone(), threat)
        return None if claim is None else self._checked(claim, len(x))

    def attack(self, model: Model, x: Tensor, threat: Threat) -> list[Any]:
        """The model's own witnesses, without those meant for another threat model."""
        known = tuple(other.witness for other in threat.kinds.values() if hasattr(other, "witness"))
        offered = list(islice(model.attack(x.clone(), threat), MOST_CANDIDATES))
        wanted = threat.traits.witness
        if strange := [type(w).__name__ for w in offered if not isinstance(w, known)]:
            raise ContractError(f"attack() must give {wanted.__name__}, not {strange[0]}")
        return [witness for witness in offered if isinstance(witness, wanted)]

    def _checked(self, claim: object, count: int) -> Certificate:
        if not isinstance(claim, Certificate):
            raise ContractError(f"certify() must return a Certificate, not {type(claim).__name__}")
        if claim.basis not in get_args(OwnBasis):
            raise ContractError(f"a basis is one of {get_args(OwnBasis)}, not '{claim.basis}'")
        prediction = self._classes(_per_example(claim.prediction, count, "predictions"))
        radius = _per_example(claim.radius, count, "radii").cpu().double()
        if not (radius[prediction != ABSTAIN] >= 0).all():
            raise ContractError("a radius is negative or NaN: to claim nothing, give 0")
        details: dict[str, Tensor] = {}
        for name, given in claim.details.items():  # a row of numbers gets a column for each
            values = torch.as_tensor(given)
            columns = (
                {f"{name}.{c}": own for c, own in enumerate(values.T)}
                if values.ndim == 2
                else {name: values}
            )
            details |= {key: _per_example(own, count, key).cpu() for key, own in columns.items()}
        return replace(claim, prediction=prediction, radius=radius, details=details)

    def _classes(self, predictions: Tensor) -> Tensor:
        classes = predictions.cpu()
        if not torch.isin(classes.double(), torch.arange(ABSTAIN, self.train.n_classes)).all():
            raise ContractError(
                f"predictions must be classes from 0 to {self.train.n_classes - 1}, or ABSTAIN"
            )
        return classes.long()


def prepare(method: Method, x: Tensor, n_classes: int, seed: int) -> dict[str, Tensor]:
    """Runs the method's label-free step, on a copy of the inputs."""
    with fitting():
        own = with_hashes(map_rows(torch.clone, x), stored_hashes(x))
        prepared = dict(method.seeded_prepare(Inputs(x=own, n_classes=n_classes, seed=seed)))
    if not all(isinstance(value, Tensor) for value in prepared.values()):
        raise ContractError("prepare() must return a dict of tensors")
    return {name: tensor.to(x.device) for name, tensor in prepared.items()}


def _joined(parts: list[Tensor | None], x: Tensor) -> Tensor | None:
    if not (given := [part for part in parts if part is not None]):
        return None
    whole = torch.cat(given).to(x.device, torch.float64)
    if whole.ndim != 2 or len(whole) != len(x) or not whole.isfinite().all():
        raise ContractError("features() and scores() must give a row of finite numbers per example")
    return whole


def _per_example(output: object, count: int, what: str) -> Tensor:
    values = torch.as_tensor(output).detach().clone()
    if values.shape != (count,):
        raise ContractError(f"{what} must have shape ({count},), not {tuple(values.shape)}")
    return values
