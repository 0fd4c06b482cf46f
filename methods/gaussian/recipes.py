"""Losses that train a network to be smoothed."""

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from harness import Task, Training


class Noisy(Training):
    sigma: PositiveFloat | None = None
    """The standard deviation of the training noise; null takes `gaussian_smoothing`'s own."""

    def check(self, task: Task) -> None:
        super().check(task)
        if self.sigma is None:
            raise ValueError(f"{self.kind} training needs a 'sigma' here. Add one.")

    def noise(self, x: Tensor, draws: int) -> Tensor:
        return (self.sigma or 0) * torch.randn(draws, *x.shape, device=x.device)


class Gaussian(Noisy, kind="gaussian"):
    """Cross-entropy under fresh noise in every batch (Lecuyer et al., 2019)."""

    def loss(self, network: nn.Module, x: Tensor, y: Tensor, progress: float) -> Tensor:
        return cross_entropy(network(x + self.noise(x, 1)[0]), y)


class Consistency(Noisy, kind="consistency"):
    """Also penalises predictions that differ between draws (Jeong and Shin, 2020)."""

    weight: NonNegativeFloat = 5.0
    """The weight of the KL divergence between the mean prediction and each noisy one."""
    entropy: NonNegativeFloat = 0.5
    """The weight of the mean prediction's entropy."""
    draws: PositiveInt = 2
    """Noise samples per example in each batch."""

    def loss(self, network: nn.Module, x: Tensor, y: Tensor, progress: float) -> Tensor:
        each = _log_probabilities(network, x + self.noise(x, self.draws))
        mean = _log_mean(each)
        divergence = (mean.exp() * (mean - each)).sum(-1).mean()  # KL(mean || each)
        entropy = -(mean.exp() * mean).sum(-1).mean()
        return _cross_entropy(each, y) + self.weight * divergence + self.entropy * entropy


class SmoothAdv(Noisy, kind="smoothadv"):
    """Trains on an attack against the smoothed classifier (Salman et al., 2019)."""

    epsilon: PositiveFloat = 1.0
    """The ℓ2 radius of the attack, in the data's units."""
    steps: PositiveInt = 2
    """Steps of the attack, which is projected gradient descent (PGD)."""
    draws: PositiveInt = 1
    """Noise samples per example, which the attack and the update share."""
    warmup: NonNegativeFloat = 0.1
    """The fraction of the training over which the radius grows linearly from 0 to `epsilon`."""

    def loss(self, network: nn.Module, x: Tensor, y: Tensor, progress: float) -> Tensor:
        epsilon = self.epsilon * (progress / self.warmup if progress < self.warmup else 1)
        noisy = x + self.noise(x, self.draws)  # the attack and the step share their noise
        change = torch.zeros_like(x)
        pixels = ((x >= 0) & (x <= 1)).all() & (x.ndim == 4)  # then the attack stays in [0, 1]
        modes = {layer: layer.training for layer in network.modules()}
        network.eval()  # the attack must not move BatchNorm's statistics
        for _ in range(self.steps):
            change.requires_grad_()
            smoothed = _log_mean(_log_probabilities(network, noisy + change))
            (slope,) = torch.autograd.grad(_cross_entropy(smoothed[None], y), change)
            step = 2 * epsilon / self.steps * normalize(slope.flatten(1), eps=1e-30).view_as(x)
            change = change.detach() + step
            change = torch.where(pixels, (x + change).clamp(0, 1) - x, change).renorm(2, 0, epsilon)
        for layer, mode in modes.items():
            layer.training = mode
        return _cross_entropy(_log_probabilities(network, noisy + change), y)


def _log_probabilities(network: nn.Module, noisy: Tensor) -> Tensor:
    """Return log probabilities of shape (draws, examples, classes)."""
    logits: Tensor = network(noisy.flatten(0, 1))
    return logits.log_softmax(1).view(*noisy.shape[:2], -1)


def _log_mean(log_probabilities: Tensor) -> Tensor:
    return log_probabilities.logsumexp(0).log_softmax(1)


def _cross_entropy(log_probabilities: Tensor, y: Tensor) -> Tensor:
    """Return the cross-entropy, averaged over draws and examples."""
    return nn.functional.nll_loss(log_probabilities.mean(0), y)
