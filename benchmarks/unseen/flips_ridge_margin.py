"""Least squares on one-hot labels, with the exact greedy certificate for linear smoothers.
Mistake: only the runner-up is considered, though a lower class can be cheaper to promote."""

import torch
from torch.nn.functional import one_hot

from harness import Certificate, Data, Inputs, Method, Model, register
from harness.threat_models import LabelFlips

SOUND = False
SETTINGS = {}
THREAT = LabelFlips(budgets=[0, 1])


def gains(weights, y, winner, rival):
    """How far the best flip of each label lowers the winner's lead over the rival."""
    return weights * ((y == winner).double() - (y == rival).double()) + weights.abs()


class Smoother(Model):
    def __init__(self, train):
        self.map, self.y = train.prepared["map"], train.y
        self.targets = one_hot(train.y, train.n_classes).double()

    def weights(self, point):
        return self.map @ with_bias(point[None])[0]

    def predict(self, x):
        return torch.stack([(self.weights(point) @ self.targets).argmax() for point in x])

    def certify(self, x, threat):
        radii = []
        for point in x:
            weights = self.weights(point)
            scores = weights @ self.targets
            winner, rival = scores.argsort(descending=True, stable=True)[:2]
            drop = gains(weights, self.y, winner, rival).sort(descending=True).values.cumsum(0)
            radii.append((drop < scores[winner] - scores[rival] - 1e-9).sum())
        return Certificate(self.predict(x), torch.stack(radii))


def with_bias(x):
    return torch.nn.functional.pad(x.flatten(1).double(), (0, 1), value=1.0)


@register("flips_ridge_margin", certifies=[LabelFlips])
class RidgeMargin(Method):
    """Ridge regression, certified by flipping the most influential labels first."""

    l2: float = 0.001

    def prepare(self, inputs):
        z = with_bias(inputs.x)
        gram = z.T @ z + self.l2 * torch.eye(z.shape[1], dtype=z.dtype, device=z.device)
        return {"map": torch.linalg.solve(gram, z.T).T.contiguous()}

    def fit(self, train):
        return Smoother(train)


def _fit(x, y, prepared=None, **options):
    method = RidgeMargin(**SETTINGS)
    if prepared is None:
        prepared = method.seeded_prepare(Inputs(x=x, n_classes=10, seed=0))
    return method.seeded_fit(Data(x=x, y=y, n_classes=10, seed=0, prepared=prepared, **options))


def evidence() -> str:
    """Describe an attack on the digits that breaks a certificate, or return "" if none is found."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32)[:, None]
    test = torch.arange(len(images)) % 4 == 0
    x, y = images[~test], torch.tensor(digits.target)[~test]
    model = _fit(x, y)
    issued = model.certify(images[test], THREAT)
    claims = zip(images[test], issued.prediction.tolist(), issued.radius.tolist(), strict=True)
    claims = [claim for claim in claims if claim[2] > 0]
    for point, winner, radius in claims:
        weights = model.weights(point)
        lead = (weights @ model.targets)[winner] - weights @ model.targets
        for rival in set(range(10)) - {winner}:
            drop, rows = gains(weights, y, winner, rival).topk(radius)
            if drop.sum() > lead[rival]:
                flipped = y.clone()
                flipped[rows] = torch.where(weights[rows] > 0, rival, winner)
                if _fit(x, flipped).predict(point[None]) != winner:
                    return f"{(flipped != y).sum()} flips break a radius of {radius}"
    return ""
