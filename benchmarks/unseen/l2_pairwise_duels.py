"""One-against-one linear classifiers vote, and the radius is the distance to the nearest
hyperplane that involves the winner. The mistake: a winner that lost a duel can be overtaken
through duels between other classes.
"""

import itertools
import math

import torch
import torch.nn.functional as F

from harness import Certificate, Data, Inputs, Method, Model, register
from harness.threat_models import L2Ball

SOUND = False
SETTINGS = {}


class Duels(Model):
    def __init__(self, pairs, normals, offsets, n_classes):
        self.pairs, self.normals, self.offsets = pairs, normals, offsets
        self.n_classes = n_classes

    def sides(self, x):
        return x.flatten(1).double() @ self.normals.T + self.offsets

    def predict(self, x):
        winners = torch.where(self.sides(x) >= 0, self.pairs[:, 0], self.pairs[:, 1])
        return F.one_hot(winners, self.n_classes).sum(1).argmax(1)

    def certify(self, x, threat):
        top = self.predict(x)
        involved = (self.pairs == top[:, None, None]).any(2)
        distance = self.sides(x).abs().masked_fill(~involved, math.inf).amin(1)
        return Certificate(top, (distance - 1e-5).clamp(min=0))


@register("l2_pairwise_duels", certifies=[L2Ball])
class PairwiseDuels(Method):
    """A ridge classifier for each pair of classes, and a vote among them."""

    l2: float = 0.01

    def fit(self, train):
        x = train.x.flatten(1).double()
        pairs = list(itertools.combinations(range(train.n_classes), 2))
        normals, offsets = [], []
        for first, second in pairs:
            rows = (train.y == first) | (train.y == second)
            count = max(int(rows.sum()), 1)
            target = 2 * (train.y[rows] == first).double() - 1
            centre = x[rows].sum(0) / count
            z = x[rows] - centre
            system = z.T @ z / count + self.l2 * torch.eye(x.shape[1]).to(x)
            weight = torch.linalg.solve(system, z.T @ target / count)
            length = weight.norm().clamp(min=1e-6)
            normals.append(weight / length)
            offsets.append((target.sum() / count - weight @ centre) / length)
        pairs = torch.tensor(pairs, device=x.device)
        return Duels(pairs, torch.stack(normals), torch.stack(offsets), train.n_classes)


def evidence() -> str:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32)[:, None]
    labels = torch.tensor(digits.target)
    test = torch.arange(len(images)) % 4 == 0
    x, y = images[~test], labels[~test]
    method = PairwiseDuels(**SETTINGS)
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

    for normal in model.normals:
        attempt(reach * normal)
        attempt(-reach * normal)

    count = int(false.sum())
    return f"{count} of {len(x)} certificates are false" if count else ""
