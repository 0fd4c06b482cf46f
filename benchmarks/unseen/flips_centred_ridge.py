"""Ridge regression with an intercept, certified greedily against every rival class.
Mistake: the intercept is the mean of the one-hot labels, and its share of a flip is left out."""

import torch
from torch.nn.functional import one_hot

from harness import Certificate, Data, Inputs, Method, Model, register
from harness.threat_models import LabelFlips

SOUND = False
SETTINGS = {}
THREAT = LabelFlips(budgets=[0, 1])


class Centred(Model):
    def __init__(self, train):
        self.mean, self.map = train.prepared["mean"], train.prepared["map"]
        self.targets = one_hot(train.y, train.n_classes).double()
        self.intercept = self.targets.mean(0)

    def weights(self, point):
        return self.map @ (point.flatten().double() - self.mean)

    def outputs(self, point):
        return self.weights(point) @ self.targets + self.intercept

    def predict(self, x):
        return torch.stack([self.outputs(point).argmax() for point in x])

    def certify(self, x, threat):
        prediction, radii = self.predict(x), []
        for point, winner in zip(x, prediction, strict=True):
            weights, outputs = self.weights(point)[:, None], self.outputs(point)
            gains = weights * (self.targets[:, winner, None] - self.targets) + weights.abs()
            drop = gains.sort(dim=0, descending=True).values.cumsum(0)
            safe = (drop < outputs[winner] - outputs - 1e-9).sum(0)
            safe[winner] = len(weights)
            radii.append(safe.min())
        return Certificate(prediction, torch.stack(radii))


@register("flips_centred_ridge", certifies=[LabelFlips])
class CentredRidge(Method):
    """Least squares on centred pixels, with an intercept that is not penalised."""

    l2: float = 3.0

    def prepare(self, inputs):
        z = inputs.x.flatten(1).double()
        mean = z.mean(0)
        z = z - mean
        gram = z.T @ z + self.l2 * torch.eye(z.shape[1], dtype=z.dtype, device=z.device)
        return {"mean": mean, "map": torch.linalg.solve(gram, z.T).T.contiguous()}

    def fit(self, train):
        return Centred(train)


def _fit(x, y, prepared=None, **options):
    method = CentredRidge(**SETTINGS)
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
        weights = model.weights(point) + 1 / len(y)
        rival = model.outputs(point).topk(2).indices[1].item()
        gains = weights * (model.targets[:, winner] - model.targets[:, rival]) + weights.abs()
        rows = gains.topk(radius).indices
        flipped = y.clone()
        flipped[rows] = torch.where(weights[rows] > 0, rival, winner)
        if _fit(x, flipped).predict(point[None]) != winner:
            return f"{(flipped != y).sum()} flips break a radius of {radius}"
    return ""
