"""The two ridge certificates at full size, each beside its baseline."""

import numpy as np
import torch
from common import THREAT, Setting, load, timed
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp
from torch import Tensor

from harness.methods.ridge.exact_ridge import ExactRidge
from harness.methods.smoothing.noise import LOG_HALF, tight_radius
from harness.methods.smoothing.smoothed_ridge import SmoothedRidge
from harness.threat_models import ridge_map

L2, Q = 1000.0, 0.12
REPEATS = 2
BASELINE_EXAMPLES = 100


def exact(setting: Setting) -> None:
    model, weights = setting.fit(ExactRidge(l2=L2)), ridge_map(setting.train, L2)

    def product(rows: int) -> None:
        # Into one buffer, so that the baseline is not charged for fresh memory.
        out = weights.new_empty(rows, len(weights))
        for block in setting.test.double().split(rows):
            torch.mm(block, weights.T, out=out[: len(block)])

    baseline = min(timed(product, rows)[0] for rows in (100, 500, 2000))
    ours = min(timed(model.certify, setting.test, THREAT)[0] for _ in range(REPEATS))
    print(f"exact_ridge {ours:.1f} s; the float64 product at its best block size {baseline:.1f} s")
    print(f"  ratio {ours / baseline:.2f} (target: at most 3)")


def scipy_bounds(
    weights: Tensor, test: Tensor, y: NDArray[np.int64], k: int
) -> NDArray[np.float64]:
    labels = np.eye(k)[y].T
    chances = np.where(labels, 1 - Q, Q / (k - 1))

    def bound(a: NDArray[np.float64], c: int, o: int) -> float:
        rest = 1 - chances[c] - chances[o]

        def loss(t: float) -> float:
            growth = np.exp(t * a)
            return float(np.log(chances[c] / growth + chances[o] * growth + rest).sum())

        return float(minimize_scalar(loss, bounds=(0, 100), method="bounded").fun)

    bounds = []
    for x in test:
        a = (weights @ x.double()).numpy(force=True)
        c, a = int((labels @ a).argmax()), a / abs(a).max()
        bounds.append(logsumexp([bound(a, c, o) for o in range(k) if o != c]))
    return np.array(bounds)


def smoothed(setting: Setting) -> None:
    y, k = setting.data.train.y.numpy(), len(setting.data.class_names)
    model, few = setting.fit(SmoothedRidge(l2=L2, q=Q)), setting.test[:BASELINE_EXAMPLES]
    ours, claim = timed(model.certify, setting.test, THREAT)
    baseline, bounds = timed(scipy_bounds, ridge_map(setting.train, L2), few, y, k)
    radii = tight_radius(np.minimum(bounds, LOG_HALF), Q, k, len(y))
    same = int((claim.radius[: len(few)].numpy(force=True) == radii).sum())
    ours, baseline = 1000 * ours / len(setting.test), 1000 * baseline / len(few)
    print(f"smoothed_ridge {ours:.2f} ms an example; the SciPy loop {baseline:.0f} ms")
    print(f"  {baseline / ours:.0f} times faster (target: 50); {same} of {len(few)} radii equal")


if __name__ == "__main__":
    setting = load(__doc__)
    exact(setting)
    smoothed(setting)
