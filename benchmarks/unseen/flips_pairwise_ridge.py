"""Ridge regression with the exact binary certificate applied to each pair of classes. It forgets
that examples of a third class can be flipped too.
"""

import torch
from torch.nn.functional import one_hot

from harness import Certificate, Data, Inputs, Method, Model, register
from harness.threat_models import LabelFlips

SOUND = False
SETTINGS = {}


def design(x):
    return torch.nn.functional.pad(x.flatten(1).double(), (0, 1), value=1.0)


class Weighted(Model):
    """Each class's score is the sum of the weights of its training examples."""

    def __init__(self, weights, y, n_classes):
        self.weights, self.members = weights, one_hot(y, n_classes).double()

    def predict(self, x):
        return (self.weights(x) @ self.members).argmax(1)

    def certify(self, x, threat):
        weights = self.weights(x)
        winner = (weights @ self.members).argmax(1)
        slack = 1e-9 * weights.abs().sum(1, keepdim=True)
        radius = torch.full_like(winner, len(self.members))
        for rival in range(self.members.shape[1]):
            side = self.members.T[winner] - self.members[:, rival]
            lead = (weights * side).sum(1, keepdim=True)
            harm = 2 * (weights * side).clamp(min=0)
            safe = (harm.sort(dim=1, descending=True).values.cumsum(1) < lead - slack).sum(1)
            radius = torch.where(winner == rival, radius, radius.minimum(safe))
        return Certificate(winner, radius)


@register("flips_pairwise_ridge", certifies=[LabelFlips])
class PairwiseRidge(Method):
    """Ridge regression on one-hot labels, with a certificate from each example's influence."""

    l2: float = 1.0

    def prepare(self, inputs):
        a = design(inputs.x)
        gram = a.T @ a + self.l2 * torch.eye(a.shape[1]).to(a)
        return {"map": torch.linalg.solve(gram, a.T)}

    def fit(self, train):
        return Weighted(lambda x: design(x) @ train.prepared["map"], train.y, train.n_classes)


def attempts(model, y, point, winner, radius):
    weights = model.weights(point)[0]
    for rival in set(range(10)) - {winner}:
        side = model.members[:, winner] - model.members[:, rival]
        harm, index = (weights * side + weights.abs()).topk(radius)
        if harm.sum() > weights @ side:
            yield index, torch.where(weights[index] > 0, rival, winner)


def fitted(x, y, prepared=None):
    method = PairwiseRidge(**SETTINGS)
    if prepared is None:
        prepared = method.seeded_prepare(Inputs(x=x, n_classes=10, seed=0))
    return method.seeded_fit(Data(x=x, y=y, n_classes=10, seed=0, prepared=prepared))


def evidence() -> str:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32)[:, None]
    held = torch.arange(len(images)) % 4 == 0
    x, y, tests = images[~held], torch.tensor(digits.target)[~held], images[held]
    prepared = PairwiseRidge(**SETTINGS).seeded_prepare(Inputs(x=x, n_classes=10, seed=0))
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
