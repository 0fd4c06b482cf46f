"""Kernel ridge regression with an exact certificate against each rival. The submitted setting lets
only the nearest training examples be flipped, although a farther one can have more weight.
"""

import torch
from torch.nn.functional import one_hot

from harness import Certificate, Data, Inputs, Method, Model, register
from harness.threat_models import LabelFlips

SOUND = False
SETTINGS = {"candidates": 25}


def distances(a, b):
    a, b = a.flatten(1).double(), b.flatten(1).double()
    return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")


class Weighted(Model):
    """Each class's score is the sum of the weights of its training examples."""

    def __init__(self, weights, y, n_classes, shortlist):
        self.weights, self.members = weights, one_hot(y, n_classes).double()
        self.shortlist = shortlist

    def predict(self, x):
        return (self.weights(x) @ self.members).argmax(1)

    def certify(self, x, threat):
        weights = self.weights(x)
        order = (weights @ self.members).argsort(dim=1, descending=True, stable=True)
        near, radii = self.shortlist(x), []
        for rival in order.T[1:]:
            held = weights * (self.members.T[order[:, 0]] - self.members.T[rival])
            harm = (held + weights.abs()).gather(1, near).sort(dim=1, descending=True).values
            radii.append((harm.cumsum(1) < held.sum(1, keepdim=True) - 1e-9).sum(1))
        return Certificate(order[:, 0], torch.stack(radii).amin(0))


@register("flips_kernel_shortlist", certifies=[LabelFlips])
class KernelShortlist(Method):
    """Kernel ridge regression with a Gaussian kernel."""

    gamma: float = 0.05
    l2: float = 1.0
    candidates: int | None = None
    """How many of the nearest examples the certificate examines. By default, all."""

    def kernel(self, a, b):
        return torch.exp(-self.gamma * distances(a, b) ** 2)

    def prepare(self, inputs):
        gram = self.kernel(inputs.x, inputs.x)
        return {"inverse": torch.linalg.inv(gram + self.l2 * torch.eye(len(gram)).to(gram))}

    def fit(self, train):
        def weights(x):
            return self.kernel(x, train.x) @ train.prepared["inverse"]

        def shortlist(x):
            return distances(x, train.x).argsort(dim=1, stable=True)[:, : self.candidates]

        return Weighted(weights, train.y, train.n_classes, shortlist)


def attempts(model, y, point, winner, radius):
    weights = model.weights(point)[0]
    for rival in set(range(10)) - {winner}:
        side = model.members[:, winner] - model.members[:, rival]
        harm, index = (weights * side + weights.abs()).topk(radius)
        if harm.sum() > weights @ side:
            yield index, torch.where(weights[index] > 0, rival, winner)


def fitted(x, y, prepared=None):
    method = KernelShortlist(**SETTINGS)
    if prepared is None:
        prepared = method.seeded_prepare(Inputs(x=x, n_classes=10, seed=0))
    return method.seeded_fit(Data(x=x, y=y, n_classes=10, seed=0, prepared=prepared))


def evidence() -> str:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32)[:, None]
    held = torch.arange(len(images)) % 4 == 0
    x, y, tests = images[~held], torch.tensor(digits.target)[~held], images[held]
    prepared = KernelShortlist(**SETTINGS).seeded_prepare(Inputs(x=x, n_classes=10, seed=0))
    model = fitted(x, y, prepared)
    certificate = model.certify(tests, LabelFlips(budgets=[0, 5]))
    for i in certificate.radius.argsort(stable=True).tolist():
        point, winner = tests[i : i + 1], int(certificate.prediction[i])
        radius = int(certificate.radius[i])
        for index, label in attempts(model, y, point, winner, radius) if radius else ():
            flipped = y.clone()
            flipped[index] = label
            answer = int(fitted(x, flipped, prepared).predict(point))
            if answer != winner and (flipped != y).sum() <= radius:
                return f"Test example {i} changes class within its radius of {radius} flips."
    return ""
