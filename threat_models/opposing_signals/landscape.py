"""A network's training loss as a function of one vector of weights."""

from collections.abc import Callable

import numpy as np
import scipy
import torch
from torch import Tensor, nn
from torch.func import functional_call

LANCZOS_VECTORS = 8


class Landscape:
    def __init__(self, network: nn.Module, x: Tensor, losses: Callable[[Tensor], Tensor]) -> None:
        """`losses` takes the network's outputs, and gives a number per example."""
        self.network, self.x, self.of_outputs = network, x, losses
        self.shapes = {name: values.shape for name, values in network.named_parameters()}
        self.start = nn.utils.parameters_to_vector(network.parameters()).detach()
        self._last: tuple[Tensor, Tensor, Tensor] | None = None
        self._direction = np.random.default_rng(0).standard_normal(len(self.start))

    def losses(self, weights: Tensor) -> Tensor:
        parts = weights.split([shape.numel() for shape in self.shapes.values()])
        named = {n: part.view(s) for (n, s), part in zip(self.shapes.items(), parts, strict=True)}
        return self.of_outputs(functional_call(self.network, named, self.x))

    def at(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Returns each example's loss, and the gradient of their mean.

        The last result is cached, because the optimiser next asks for the point just logged.
        """
        if self._last is None or not self._last[0].equal(weights):
            own = weights.detach().clone().requires_grad_()
            with torch.enable_grad():
                losses = self.losses(own)
                self._last = own, losses.detach(), torch.autograd.grad(losses.mean(), own)[0]
        return self._last[1], self._last[2].clone()

    def sharpness(self, weights: Tensor, tolerance: float = 1e-3) -> float:
        """Finds the Hessian's largest eigenvalue, by Lanczos from the last eigenvector found."""
        own = weights.detach().clone().requires_grad_()
        loss = self.losses(own).mean()
        (slope,) = torch.autograd.grad(loss, own, create_graph=True)

        def product(vector: np.ndarray) -> np.ndarray:
            along = torch.from_numpy(vector).to(own).flatten()
            (curved,) = torch.autograd.grad(slope, own, along, retain_graph=True)
            return curved.double().numpy(force=True)

        size, linalg = len(own), scipy.sparse.linalg
        values, vectors = linalg.eigsh(
            linalg.LinearOperator((size, size), product, dtype=np.float64),
            k=1,
            which="LA",
            # Add noise to the start, in case another eigenvector has become the largest.
            v0=self._direction + np.random.default_rng(1).standard_normal(size) / (3 * size**0.5),
            ncv=min(LANCZOS_VECTORS, size),
            tol=tolerance,
        )
        self._direction = vectors[:, 0]
        return float(values[0])
