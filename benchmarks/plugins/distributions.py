"""Classifiers whose declared weights or features the threat model turns into a certificate."""

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torch.nn.functional import one_hot, pad

from harness import Data, Method, Model


class LeastSquares(Method):
    """Least squares on standardised inputs, with the scaling folded into its declared weights."""

    def solve(self, z: Tensor, train: Data) -> Tensor:
        """Returns a row per class: the weights, then the bias."""
        design, targets = pad(z, (0, 1), value=1), one_hot(train.y, train.n_classes).double()
        ridge = torch.eye(design.shape[1], dtype=torch.float64)
        return torch.linalg.solve(design.T @ design + ridge, design.T @ targets).T

    def standardise(self, model: "Standardised", x: Tensor) -> Tensor:
        return (x.flatten(1).double() - model.mean) / model.spread

    def declared(self, model: "Standardised") -> tuple[Tensor, Tensor] | None:
        weight = model.weight / model.spread
        return weight, model.bias - weight @ model.mean

    def features(self, model: "Standardised", x: Tensor) -> Tensor:
        return self.standardise(model, x)

    def fit(self, train: Data) -> Model:
        return Standardised(self, train)


class Standardised(Model):
    def __init__(self, method: LeastSquares, train: Data) -> None:
        x = train.x.flatten(1).double()
        self.method, self.mean, self.spread = method, x.mean(0), x.std(0) + 1e-3
        z = (x - self.mean) / self.spread
        self.low, self.high = z.aminmax(dim=0)
        rows = method.solve(z, train)
        self.weight, self.bias = rows[:, :-1], rows[:, -1]

    def scores(self, x: Tensor) -> Tensor:
        return self.method.standardise(self, x) @ self.weight.T + self.bias

    def predict(self, x: Tensor) -> Tensor:
        return self.scores(x).argmax(1)

    def features(self, x: Tensor) -> Tensor:
        return self.method.features(self, x)

    def affine(self) -> tuple[Tensor, Tensor] | None:
        return self.method.declared(self)


class SklearnLogistic(LeastSquares):
    """scikit-learn's logistic regression, on a half chosen by NumPy's global generator."""

    def solve(self, z: Tensor, train: Data) -> Tensor:
        half = np.random.permutation(len(z))[: len(z) // 2]
        fitted = LogisticRegression().fit(z.numpy()[half], train.y.numpy()[half])
        rows = torch.from_numpy(np.column_stack([fitted.coef_, fitted.intercept_]))
        return torch.cat([0 * rows, rows]) if len(rows) == 1 else rows


class ScalingLeftOut(LeastSquares):
    """Declares the weights of the standardised inputs."""

    def declared(self, model: Standardised) -> tuple[Tensor, Tensor]:
        return model.weight, model.bias


class CentringLeftOut(LeastSquares):
    """Folds the scale into its declared weights, and not the mean."""

    def declared(self, model: Standardised) -> tuple[Tensor, Tensor]:
        return model.weight / model.spread, model.bias


class SmallWeightsDropped(LeastSquares):
    """Declares its small weights to be 0, and still predicts with them."""

    def declared(self, model: Standardised) -> tuple[Tensor, Tensor]:
        weight, bias = super().declared(model)
        return weight * (weight.abs() > 0.2 * weight.abs().max()), bias


class ClippedInputs(LeastSquares):
    """Clips inputs to the training range, so it is affine only where it was trained."""

    def standardise(self, model: Standardised, x: Tensor) -> Tensor:
        return super().standardise(model, x).clamp(model.low, model.high)


class MeanDifference(LeastSquares):
    """The nearest class mean of the standardised inputs, which are its features."""

    def solve(self, z: Tensor, train: Data) -> Tensor:
        members = one_hot(train.y, train.n_classes).double()
        means = members.T @ z / members.sum(0).clamp(min=1)[:, None]
        return torch.column_stack([means, -means.square().sum(1) / 2])


class LogitsAsFeatures(MeanDifference):
    """Gives its last layer's outputs as features. Critics on those alone would see too little."""

    def features(self, model: Standardised, x: Tensor) -> Tensor:
        return model.scores(x)


class MarginAsFeature(MeanDifference):
    """Gives the projection on its own weights as its one feature, and declares no weights."""

    def features(self, model: Standardised, x: Tensor) -> Tensor:
        return model.scores(x).diff(dim=1)

    def declared(self, model: Standardised) -> None:
        return None
