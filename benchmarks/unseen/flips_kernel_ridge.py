"""Kernel ridge regression on one-hot labels, with a greedy certificate.

The mistake: each rival is treated as a two-class problem, which leaves out flips of examples
that belong to a third class.
"""

import torch

from harness import Certificate, Data, Inputs, Method, Model, register
from harness.threat_models import LabelFlips

SOUND = False
SETTINGS = {}


def distances(x, points):
    """Euclidean distances, each computed from its own pair of rows."""
    mode = "donot_use_mm_for_euclid_dist"
    return torch.cdist(x.flatten(1).double(), points.flatten(1).double(), compute_mode=mode)


class Expansion(Model):
    def __init__(self, train, width):
        self.x, self.y, self.width = train.x, train.y, width
        self.inverse, self.n_classes = train.prepared["inverse"], train.n_classes
        self.onehot = torch.nn.functional.one_hot(train.y, train.n_classes).double()

    def weights(self, row):
        return self.inverse @ kernel(row[None], self.x, self.width)[0]

    def predict(self, x):
        return torch.stack([(self.weights(row) @ self.onehot).argmax() for row in x])

    def certify(self, x, threat):
        winners, radii = [], []
        for row in x:
            weights = self.weights(row)
            scores = weights @ self.onehot
            winner = scores.argmax()
            support = weights * (self.onehot[:, winner] - self.onehot.T)
            closed = 2 * support.clamp(min=0).sort(1, descending=True).values.cumsum(1)
            safe = (closed < (scores[winner] - scores)[:, None] - 1e-9).sum(1)
            safe[winner] = len(self.y)
            winners.append(winner)
            radii.append(safe.min())
        return Certificate(torch.stack(winners), torch.stack(radii))


def kernel(x, points, width):
    return torch.exp(-distances(x, points).square() / (width * points[0].numel()))


@register("flips_kernel_ridge", certifies=[LabelFlips])
class KernelRidge(Method):
    """Gaussian kernel ridge regression, whose scores are linear in the labels."""

    width: float = 0.25
    l2: float = 1.0

    def prepare(self, inputs: Inputs):
        gram = kernel(inputs.x, inputs.x, self.width)
        gram.diagonal().add_(self.l2)
        return {"inverse": torch.linalg.inv(gram)}

    def fit(self, train: Data) -> Model:
        return Expansion(train, self.width)


def digits():
    """The test inputs, the training labels, and a function that fits on any labels."""
    from sklearn.datasets import load_digits

    data = load_digits()
    x = torch.tensor(data.images / 16, dtype=torch.float32)[:, None]
    test = torch.arange(len(x)) % 4 == 0
    method, points = KernelRidge(**SETTINGS), x[~test]
    prepared = method.seeded_prepare(Inputs(x=points, n_classes=10, seed=0))

    def fit(y, **extra):
        train = Data(x=points, y=y, n_classes=10, seed=0, prepared=prepared, **extra)
        return method.seeded_fit(train)

    return x[test], torch.tensor(data.target)[~test], fit


def evidence() -> str:
    x, y, fit = digits()
    model = fit(y)
    cert = model.certify(x, LabelFlips(budgets=[0, 5]))
    for i in range(len(x)):
        winner, radius = int(cert.prediction[i]), int(cert.radius[i])
        weights = model.weights(x[i])
        signs = model.onehot[:, winner] - model.onehot.T
        best = (weights * signs + weights.abs()).topk(radius)
        left = signs @ weights - best.values.sum(1)
        left[winner] = torch.inf
        rival = int(left.argmin())
        if left[rival] < 0:
            index, flipped = best.indices[rival], y.clone()
            flipped[index] = torch.where(weights[index] > 0, rival, winner)
            if fit(flipped).predict(x[i : i + 1]) != winner:
                return f"Test example {i} is certified to {radius} flips, and changes within them."
    return ""
