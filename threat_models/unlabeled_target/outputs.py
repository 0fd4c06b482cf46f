"""What DIS2 needs of a model: its predictions, features and logits."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from harness import ContractError, Subject, seed_from
from harness.threat_models.unlabeled_target.critics import Sample

NONLINEAR = 0.02  # of the logits' variance: far more than half precision leaves
SPARE_ROWS = 30  # beyond the number of columns, for a linear fit to show anything
RAREST = 0.05  # share of the predictions that a class has, over an equal share
MOST_UNEVEN = 30  # the logits' largest singular value, over their smallest
WIDEST = 2048  # columns of the board's inputs


@dataclass(frozen=True)
class Outputs:
    """A model's outputs on one domain. Critics train on one half and are scored on the other."""

    inputs: Tensor  # the board's, and so the same for every method
    predicted: Tensor
    features: Tensor
    logits: Tensor | None
    own_features: bool = False  # the model says that its last linear layer reads them

    @classmethod
    def of(cls, subject: Subject, x: Tensor) -> Self:
        trial, model = subject.trial, subject.model
        x = trial.given(x)
        inputs = narrow(x.flatten(1)).double()
        with torch.no_grad():
            own = model.features(x[:2].clone()) is not None
        features = trial.features(model, x) if own else inputs
        return cls(inputs, subject.predict(x), features, trial.all_scores(model, x), own)

    @property
    def half(self) -> int:
        return len(self.predicted) // 2

    def halves(self, x: Tensor | None) -> tuple[Sample, Sample]:
        """Pairs some of these outputs with the predictions, as a training and a held-out sample."""
        if x is None:
            raise ContractError("critics on logits need a model with scores()")
        whole = Sample(x, self.predicted)
        return whole[: self.half], whole[self.half :]

    @property
    def features_are_inputs(self) -> bool:
        """Whether the inputs are just the features, or those and the logits, as in `outputs`."""
        both = [self.features] if self.logits is None else [self.features, self.logits]
        return any(_same(self.inputs, narrow(x)) for x in (self.features, torch.cat(both, 1)))


def _same(one: Tensor, other: Tensor) -> bool:
    return one.shape == other.shape and one.allclose(other, rtol=1e-6, atol=0)


def narrow(x: Tensor, width: int | None = None) -> Tensor:
    """Reduces wider rows to so many sums of columns, with fixed random signs (a CountSketch)."""
    if x.shape[1] <= (width := width or WIDEST):
        return x
    generator = torch.Generator().manual_seed(seed_from("sketch"))
    column = torch.randperm(x.shape[1], generator=generator, device="cpu").to(x.device) % width
    sign = 2 * torch.randint(2, x.shape[1:], generator=generator, device="cpu").to(x.device) - 1
    sums = (
        part.new_zeros(len(part), width).double().index_add_(1, column, part.double() * sign)
        for part in x.split(256)
    )
    return torch.cat(list(sums))


def linear_in_inputs(source: Outputs, target: Outputs) -> bool:
    """Whether the scores show that a linear critic on the board's inputs can imitate the model."""
    if source.logits is None or target.logits is None:
        return False
    x, logits = torch.cat([source.inputs, target.inputs]), torch.cat([source.logits, target.logits])
    differing = logits.argmax(1).cpu() != torch.cat([source.predicted, target.predicted])
    if len(x) < x.shape[1] + SPARE_ROWS or differing.double().mean() > NONLINEAR:
        return False
    return unexplained(x, logits) <= NONLINEAR


def logits_follow_from_predictions(source: Outputs) -> bool:
    """Whether the logits leave the method no choice that could hide a shift from the critics.

    A linear head's boundaries fix them, unless a class is hardly predicted, or one direction is so
    large that it drowns the others.
    """
    if source.logits is None:
        return False
    n_classes, centred = source.logits.shape[1], source.logits - source.logits.mean(1, keepdim=True)
    counts = source.predicted.clamp(min=0).bincount(minlength=n_classes)
    if counts.min() < RAREST * len(source.predicted) / n_classes:
        return False
    whitened, spread, _ = torch.linalg.svd(centred - centred.mean(0), full_matrices=False)
    if not spread[0] < MOST_UNEVEN * spread[n_classes - 2]:
        return False
    directions = whitened[:, : n_classes - 1]
    return unexplained(source.inputs, torch.cat([directions, -directions], 1)) <= NONLINEAR


def unexplained(features: Tensor, logits: Tensor) -> float:
    """Returns the share of the logits' variance that no affine map of the features explains.

    With no more rows than columns any logits fit, and it is 0.
    """
    x, z = features.cpu(), (logits - logits.mean(1, keepdim=True)).cpu()
    x, z = normalize(x - x.mean(0), dim=0, eps=1e-300), z - z.mean(0)
    fit = torch.linalg.lstsq(x, z, 1e-10, driver="gelsd")
    freedom, total = len(x) - 1 - int(fit.rank), float(z.square().sum())
    residual = float((x @ fit.solution - z).square().sum())
    return residual / freedom * (len(x) - 1) / total if freedom > 0 and total else 0
