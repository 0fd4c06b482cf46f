"""A linear head, on the inputs or on a trunk's features."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from harness import Model, Network


class Head(nn.Module):
    """A linear head: a row per class, ending in the bias. With two classes, row 0 stays zero."""

    def __init__(
        self, width: int, n_classes: int, like: Tensor, basis: Tensor | None = None
    ) -> None:
        """With a `basis`, the weights are learned as coordinates in it."""
        super().__init__()
        self.basis, self.binary = basis, n_classes == 2
        size = width + 1 if basis is None else basis.shape[1]
        self.coordinates = nn.Parameter(like.new_zeros(n_classes - self.binary, size))

    def weights(self) -> Tensor:
        weights = self.coordinates if self.basis is None else self.coordinates @ self.basis.T
        return pad(weights, (0, 0, int(self.binary), 0))

    def forward(self, features: Tensor) -> Tensor:
        return logits(self.weights(), features)


def logits(weights: Tensor, features: Tensor) -> Tensor:
    """Compute logits in class-major order, which makes the product and softmax faster on a CPU."""
    weights = weights.to(features.dtype)
    return torch.addmm(weights[:, -1:], weights[:, :-1], features.T).T


class Predictor(nn.Module):
    def __init__(self, trunk: nn.Module | None, head: Head) -> None:
        super().__init__()
        self.trunk, self.head = trunk, head

    def squared_norm(self) -> Tensor:
        trunk = self.trunk.parameters() if self.trunk else ()
        return torch.stack([p.square().sum() for p in (self.head.weights(), *trunk)]).sum()


class Classifier(Model):
    def __init__(
        self,
        weights: Tensor,
        trunk: nn.Module | None = None,
        notes: Mapping[str, float] | None = None,
    ) -> None:
        self.weights, self.notes = weights.detach().double(), dict(notes or {})
        self.trunk = trunk and trunk.eval().requires_grad_(False)
        self.earlier: dict[int, Classifier] = {}

    @classmethod
    def of(cls, network: nn.Module, x: Tensor) -> Self:
        trunk, head = split_head(network, x)
        bias = head.weight.new_zeros(head.out_features) if head.bias is None else head.bias
        return cls(torch.cat([head.weight, bias[:, None]], 1), trunk)

    def features(self, x: Tensor) -> Tensor:
        if not self.trunk:
            return x.flatten(1)
        return torch.cat([self.trunk(part.float()) for part in x.split(self.examples_per_call)])

    def scores(self, x: Tensor) -> Tensor:
        return logits(self.weights, self.features(x).double())

    @torch.no_grad()
    def predict(self, x: Tensor) -> Tensor:
        return self.scores(x).contiguous().argmax(1)

    def affine(self) -> tuple[Tensor, Tensor] | None:
        return None if self.trunk else (self.weights[:, :-1], self.weights[:, -1])

    def checkpoints(self) -> Mapping[int, Model]:
        return self.earlier

    def diagnostics(self) -> Mapping[str, float]:
        return self.notes


def split_head(network: nn.Module, x: Tensor) -> tuple[nn.Module, nn.Linear]:
    """Return a headless copy of the network, and its head. The inputs x check the split."""
    trunk = deepcopy(network)
    head, sample = Network.remove_head(trunk), x[:4].float()
    features = trunk(sample.clone())
    if features.ndim != 2 or not torch.allclose(
        head(features), network(sample.clone()), 1e-3, 1e-3
    ):
        raise ValueError("the network must end in a linear layer, with nothing after it.")
    return trunk, head


def two_classes(weight: Tensor, bias: float) -> Classifier:
    """Make a binary classifier whose logit for class 1 is weight.x + bias."""
    return Classifier(pad(pad(weight, (0, 1), value=bias)[None], (0, 0, 1, 0)))
