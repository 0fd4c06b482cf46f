"""Point estimates of a classifier's target error, from its confidence. None is a bound."""

import math

import scipy
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

MOST_TRANSPORTED = 10_000  # target examples; they come in random order


def temperature(logits: Tensor, y: Tensor) -> float:
    def loss(logarithm: float) -> float:
        return float(cross_entropy(logits / math.exp(logarithm), y))

    return math.exp(scipy.optimize.minimize_scalar(loss, bounds=(-5, 5), method="bounded").x)


def estimates(source: Tensor, y: Tensor, error: float, target: Tensor) -> dict[str, float]:
    """Estimates the target error from class probabilities, and the source's labels and error."""
    on_source, on_target = source.amax(1), target.amax(1)
    overconfidence = float(on_source.mean()) - (1 - error)
    unsure = 1 - float(on_target.mean())
    found = {
        "Average confidence": unsure,
        "DoC": unsure + overconfidence,  # Guillory et al., 2021
        "ATC": threshold_estimate(on_source, error, on_target),  # Garg et al., 2022
        "ATC (entropy)": threshold_estimate(
            source.xlogy(source).sum(1), error, target.xlogy(target).sum(1)
        ),
        "COT": transport_cost(target[:MOST_TRANSPORTED], y) + overconfidence,  # Lu et al., 2023
    }
    return {name: min(max(value, 0), 1) for name, value in found.items()}


def threshold_estimate(source: Tensor, error: float, target: Tensor) -> float:
    """Returns the share of target scores below the source scores' `error` quantile."""
    thresholds = torch.cat([source.sort().values, source.new_tensor([math.inf])])
    return float((target < thresholds[round(error * len(source))]).double().mean())


def transport_cost(chances: Tensor, y: Tensor) -> float:
    """Returns the cost (half L1) of transporting the rows to one-hot vectors distributed as y."""
    import ot

    masses = torch.bincount(y, minlength=chances.shape[1]).double() / len(y)
    return float(
        ot.emd2(ot.unif(len(chances)), masses.numpy(), (1 - chances).numpy(), numItermax=10**8)
    )
