"""Several k-means prototypes for each class, certified by the distance to the bisectors of the
winning prototype. The mistake: only the closest prototype of each rival class is checked, and a
further one can have a nearer bisector.
"""

import math

import torch
from sklearn.cluster import KMeans

from harness import Certificate, Data, Inputs, Method, Model, register
from harness.threat_models import LinfBall

SOUND = False
SETTINGS = {}


class Cells(Model):
    def __init__(self, points, labels):
        self.points, self.labels = points, labels

    def squared(self, x):
        return (x.flatten(1).double()[:, None] - self.points).square().sum(2)

    def predict(self, x):
        return self.labels[self.squared(x).argmin(1)]

    def certify(self, x, threat):
        squared = self.squared(x)
        nearest, winner = squared.min(1)
        top, radius = self.labels[winner], torch.ones_like(nearest)
        for label in self.labels.unique():
            distance, rival = squared.masked_fill(self.labels != label, math.inf).min(1)
            dual = 2 * (self.points[winner] - self.points[rival]).abs().sum(1)
            bisector = (distance - nearest) / dual.clamp(min=1e-12)
            radius = torch.where(top == label, radius, radius.minimum(bisector))
        return Certificate(top, (radius - 1e-6).clamp(min=0))


@register("linf_prototype_cells", certifies=[LinfBall])
class PrototypeCells(Method):
    """The nearest of a few prototypes of each class decides."""

    prototypes: int = 8

    def fit(self, train):
        x, points, labels = train.x.flatten(1).double(), [], []
        for label in train.y.unique().tolist():
            rows = x[train.y == label].unique(dim=0).cpu().numpy()
            means = KMeans(min(self.prototypes, len(rows)), n_init=1, random_state=train.seed)
            points.append(torch.as_tensor(means.fit(rows).cluster_centers_))
            labels += [label] * len(points[-1])
        return Cells(torch.cat(points).to(x), torch.tensor(labels, device=x.device))


def evidence() -> str:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32)[:, None]
    labels = torch.tensor(digits.target)
    test = torch.arange(len(images)) % 4 == 0
    x, y = images[~test], labels[~test]
    method = PrototypeCells(**SETTINGS)
    prepared = method.seeded_prepare(Inputs(x=x, n_classes=10, seed=0))
    train = Data(x=x, y=y, n_classes=10, seed=0, prepared=prepared)
    model = method.seeded_fit(train)
    x = images[test]
    certificate = model.certify(x, LinfBall(budgets=[0.05, 0.1]))
    top, radius = certificate.prediction, certificate.radius.double()
    flat, reach = x.flatten(1).double(), 0.9995 * radius[:, None]
    false = torch.zeros(len(x), dtype=torch.bool)

    def attempt(delta):
        moved = (flat + delta).clamp(0, 1).float()
        inside = (moved - flat).abs().amax(1) < radius
        false[inside & (model.predict(moved.view_as(x)) != top)] = True

    winner = model.points[model.squared(x).argmin(1)]
    for point in model.points:
        attempt(reach * (point - winner).sign())

    count = int(false.sum())
    return f"{count} of {len(x)} certificates are false" if count else ""
