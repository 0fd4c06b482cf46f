"""A linear head against scikit-learn's L-BFGS logistic regression, to the same loss.

Both minimise the mean cross-entropy plus l2 / 2 times the squared weights and biases. scikit-learn
is given the loosest tolerance at which it gets as low as `erm` does, or within 1e-5 of that.
"""

from statistics import median

import numpy as np
import torch
from common import feature_options, timed
from sklearn.linear_model import LogisticRegression

from harness import Data
from harness.methods.learners.erm import Erm

SAME_LOSS = 1e-5
REPEATS = 3


def compare(x: torch.Tensor, y: torch.Tensor, l2: float, device: torch.device) -> None:
    padded = torch.nn.functional.pad(x, (0, 1), value=1)
    train = Data(x=x.to(device), y=y.to(device), n_classes=int(y.max()) + 1, seed=0)

    def loss(weights: torch.Tensor) -> float:
        fit = torch.nn.functional.cross_entropy(padded.double() @ weights.T, y)
        return float(fit + l2 / 2 * weights.square().sum())

    def ours() -> torch.Tensor:
        return Erm(l2=l2).seeded_fit(train).weights.cpu()

    def theirs(tolerance: float) -> torch.Tensor:
        model = LogisticRegression(
            C=1 / (l2 * len(y)), fit_intercept=False, tol=tolerance, max_iter=10_000
        )
        return torch.from_numpy(model.fit(padded.numpy(), y.numpy()).coef_).double()

    target = loss(ours())
    for tolerance in 10 ** -np.arange(2, 6.1, 0.5):
        if (reached := loss(theirs(tolerance))) <= target + SAME_LOSS:
            break
    pairs = [(timed(ours)[0], timed(theirs, tolerance)[0]) for _ in range(REPEATS)]
    mine, baseline = map(median, zip(*pairs, strict=True))
    print(
        f"l2 = {l2:g}: erm {mine:.2f} s to {target:.6f}; scikit-learn {baseline:.2f} s to "
        f"{reached:.6f} (tol {tolerance:.0e}); {baseline / mine:.2f} times as fast (target 1)"
    )


def main() -> None:
    options = feature_options(__doc__)
    with np.load(options.features) as file:
        x, y = torch.tensor(file["x_train"]).float(), torch.tensor(file["y_train"]).long()
    print(f"{len(x):,} x {x.shape[1]}, {options.device}, {torch.get_num_threads()} threads")
    for name, inputs in (("As they are", x), ("Of unit length", x / x.norm(dim=1, keepdim=True))):
        print(name)
        for l2 in (1e-2, 1e-4):
            compare(inputs, y, l2, options.device)


if __name__ == "__main__":
    main()
