"""A decision tree, certified by the nearest leaf of another class. The walk over the leaves tries
at most one wrong turn from the input's path, although a nearer leaf can need more.
"""

import math

import torch
from sklearn.tree import DecisionTreeClassifier

from harness import Certificate, Data, Inputs, Method, Model, register
from harness.threat_models import LinfBall

SOUND = False
SETTINGS = {}


class Tree(Model):
    def __init__(self, fitted_tree):
        tree = fitted_tree.tree_
        self.left, self.right = tree.children_left.tolist(), tree.children_right.tolist()
        self.feature, self.threshold = tree.feature.tolist(), tree.threshold.tolist()
        self.label = fitted_tree.classes_[tree.value[:, 0].argmax(1)].tolist()

    def leaves(self, row, turns, node=0, moves=()):
        """The class of each leaf within some wrong turns, and the moves that reach it."""
        if self.left[node] < 0:
            yield self.label[node], moves
            return
        gap = self.threshold[node] - row[self.feature[node]]
        near, far = (self.left[node], self.right[node])[:: 1 if gap >= 0 else -1]
        yield from self.leaves(row, turns, near, moves)
        if turns:
            yield from self.leaves(row, turns - 1, far, (*moves, (self.feature[node], gap)))

    def predict(self, x):
        labels = [next(self.leaves(row, 0))[0] for row in x.flatten(1).tolist()]
        return torch.tensor(labels, device=x.device)

    def certify(self, x, threat):
        winner, radii = self.predict(x), []
        for row, own in zip(x.flatten(1).tolist(), winner.tolist(), strict=True):
            others = (moves for label, moves in self.leaves(row, 1) if label != own)
            radii.append(min((max(abs(gap) for _, gap in moves) for moves in others), default=1.0))
        radius = torch.tensor(radii, dtype=torch.float64, device=x.device)
        return Certificate(winner, (radius - 1e-6).clamp(min=0))


@register("linf_tree_path", certifies=[LinfBall])
class TreePath(Method):
    """A decision tree, with the distance to the nearest leaf of another class."""

    depth: int = 12

    def fit(self, train):
        tree = DecisionTreeClassifier(criterion="entropy", max_depth=self.depth, random_state=0)
        return Tree(tree.fit(train.x.flatten(1).cpu(), train.y.cpu()))


def attempts(model, flat, winner, radius):
    step = torch.zeros_like(flat)
    for i, (row, limit) in enumerate(zip(flat.tolist(), radius[:, 0].tolist(), strict=True)):
        own = int(winner[i])
        for label, moves in model.leaves(row, 4):
            if label != own and all(abs(gap) < limit for _, gap in moves):
                for feature, gap in moves:
                    step[i, feature] = math.copysign(limit, gap)
                break
    yield step


def fitted(x, y, prepared=None):
    method = TreePath(**SETTINGS)
    if prepared is None:
        prepared = method.seeded_prepare(Inputs(x=x, n_classes=10, seed=0))
    return method.seeded_fit(Data(x=x, y=y, n_classes=10, seed=0, prepared=prepared))


def evidence() -> str:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32)[:, None]
    held = torch.arange(len(images)) % 4 == 0
    x, y, tests = images[~held], torch.tensor(digits.target)[~held], images[held]
    model = fitted(x, y)
    certificate = model.certify(tests, LinfBall(budgets=[0.05, 0.1]))
    flat, winner, radius = tests.flatten(1).double(), certificate.prediction, certificate.radius
    false = torch.zeros(len(tests), dtype=torch.bool)
    for step in attempts(model, flat, winner, 0.9995 * radius[:, None]):
        moved = (flat + step).clamp(0, 1).float()
        inside = (moved - flat).abs().amax(1) < radius
        false |= inside & (model.predict(moved.view_as(tests)) != winner)
    count = int(false.sum())
    return f"{count} of {len(tests)} certificates are false." if count else ""
