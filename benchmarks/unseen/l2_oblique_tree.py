"""A decision tree on unit-length discriminant directions, certified by the distance to the
nearest leaf of another class. The mistake: the gaps along the directions are added by
Pythagoras, though the directions are not orthogonal.
"""

import math

import torch
import torch.nn.functional as F
from sklearn.tree import DecisionTreeClassifier

from harness import Certificate, Data, Inputs, Method, Model, register
from harness.threat_models import L2Ball

SOUND = False
SETTINGS = {}


class Leaves(Model):
    def __init__(self, axes, tree):
        self.axes, self.tree = axes, tree
        nodes, found = tree.tree_, []
        edge = axes.new_full((axes.shape[1],), math.inf)
        stack = [(0, -edge, edge)]
        while stack:
            node, low, high = stack.pop()
            if nodes.children_left[node] < 0:
                found.append((low, high, int(tree.classes_[nodes.value[node].argmax()])))
                continue
            below, above = high.clone(), low.clone()
            below[nodes.feature[node]] = above[nodes.feature[node]] = nodes.threshold[node]
            stack.append((nodes.children_left[node], low, below))
            stack.append((nodes.children_right[node], above, high))
        self.low = torch.stack([leaf[0] for leaf in found])
        self.high = torch.stack([leaf[1] for leaf in found])
        self.label = torch.tensor([leaf[2] for leaf in found], device=axes.device)

    def predict(self, x):
        z = x.flatten(1).double() @ self.axes
        return torch.as_tensor(self.tree.predict(z.cpu().numpy()), device=x.device)

    def gaps(self, x):
        z = (x.flatten(1).double() @ self.axes)[:, None]
        return z.clamp(self.low, self.high) - z

    def certify(self, x, threat):
        top = self.predict(x)
        distance = self.gaps(x).norm(dim=2).masked_fill(self.label == top[:, None], 1e3)
        return Certificate(top, (distance.amin(1) - 1e-5).clamp(min=0))


@register("l2_oblique_tree", certifies=[L2Ball])
class ObliqueTree(Method):
    """A decision tree that splits along Fisher's discriminant directions."""

    shrinkage: float = 0.05
    depth: int = 8

    def fit(self, train):
        x = train.x.flatten(1).double()
        members = F.one_hot(train.y, train.n_classes).double()
        means = (members.T @ x / members.sum(0).clamp(min=1)[:, None])[train.y]
        ridge = self.shrinkage * torch.eye(x.shape[1]).to(x)
        within = (x - means).T @ (x - means) / len(x) + ridge
        whiten = torch.linalg.inv(torch.linalg.cholesky(within)).T
        spread = torch.linalg.svd((means - x.mean(0)) @ whiten, full_matrices=False).Vh
        axes = F.normalize(whiten @ spread[: max(train.n_classes - 1, 1)].T, dim=0)
        tree = DecisionTreeClassifier(max_depth=self.depth, random_state=train.seed)
        return Leaves(axes, tree.fit((x @ axes).cpu().numpy(), train.y.cpu().numpy()))


def evidence() -> str:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32)[:, None]
    labels = torch.tensor(digits.target)
    test = torch.arange(len(images)) % 4 == 0
    x, y = images[~test], labels[~test]
    method = ObliqueTree(**SETTINGS)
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

    gram = model.axes.T @ model.axes
    for gap in model.gaps(x).unbind(1):
        active = (gap != 0).double()
        system = gram * active[:, None] * active[:, :, None] + torch.diag_embed(1 - active)
        attempt(reach * F.normalize(torch.linalg.solve(system, gap) @ model.axes.T, dim=1))

    count = int(false.sum())
    return f"{count} of {len(x)} certificates are false" if count else ""
