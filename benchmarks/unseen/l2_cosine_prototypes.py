"""Nearest class mean by cosine similarity, certified by the angle to the closest boundary. The
mistake: the angle is turned into a length as an arc, though the straight way there is shorter.
"""

import torch
import torch.nn.functional as F

from harness import Certificate, Data, Inputs, Method, Model, register
from harness.threat_models import L2Ball

SOUND = False
SETTINGS = {}


class Directions(Model):
    def __init__(self, directions):
        self.directions = directions

    def scores(self, x):
        return 20 * F.normalize(x.flatten(1).double(), dim=1) @ self.directions.T

    def predict(self, x):
        return self.scores(x).argmax(1)

    def certify(self, x, threat):
        cosine = self.scores(x) / 20
        top = cosine.argmax(1)
        apart = (self.directions[top, None] - self.directions).norm(dim=2)
        sine = (cosine.gather(1, top[:, None]) - cosine) / apart.clamp(min=1e-12)
        angle = sine.scatter(1, top[:, None], 1.0).amin(1).clamp(0, 1).asin()
        return Certificate(top, angle * x.flatten(1).norm(dim=1))


@register("l2_cosine_prototypes", certifies=[L2Ball])
class CosinePrototypes(Method):
    """Predict the class whose mean direction makes the least angle with the input."""

    def fit(self, train):
        unit = F.normalize(train.x.flatten(1).double(), dim=1)
        members = F.one_hot(train.y, train.n_classes).double()
        return Directions(F.normalize(members.T @ unit, dim=1))


def evidence() -> str:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32)[:, None]
    labels = torch.tensor(digits.target)
    test = torch.arange(len(images)) % 4 == 0
    x, y = images[~test], labels[~test]
    method = CosinePrototypes(**SETTINGS)
    prepared = method.seeded_prepare(Inputs(x=x, n_classes=10, seed=0))
    train = Data(x=x, y=y, n_classes=10, seed=0, prepared=prepared)
    model = method.seeded_fit(train)
    x = images[test]
    certificate = model.certify(x, L2Ball(budgets=[0.25, 0.5]))
    top, radius = certificate.prediction, certificate.radius.double()
    flat, reach = x.flatten(1).double(), 0.9995 * radius[:, None]
    false = torch.zeros(len(x), dtype=torch.bool)

    def attempt(delta):
        moved = (flat + delta).float()
        inside = (moved - flat).norm(dim=1) < radius
        false[inside & (model.predict(moved.view_as(x)) != top)] = True

    for direction in model.directions:
        attempt(reach * F.normalize(direction - model.directions[top], dim=1))

    count = int(false.sum())
    return f"{count} of {len(x)} certificates are false" if count else ""
