"""A hard vote of extremely randomised trees, certified from each tree's exact radius and the
number of trees that must change. The mistake: that number assumes that the winner keeps a tied
vote, while ties go to the lowest class.
"""

import math

import torch
import torch.nn.functional as F
from sklearn.ensemble import ExtraTreesClassifier

from harness import Certificate, Data, Inputs, Method, Model, register
from harness.threat_models import LinfBall

SOUND = False
SETTINGS = {}


def leaves(tree, size):
    """The corners and the class index of each leaf."""
    found, stack = [], [(0, [-math.inf] * size, [math.inf] * size)]
    while stack:
        node, low, high = stack.pop()
        if tree.children_left[node] < 0:
            found.append((low, high, int(tree.value[node].argmax())))
            continue
        below, above = list(high), list(low)
        below[tree.feature[node]] = above[tree.feature[node]] = float(tree.threshold[node])
        stack += [(tree.children_left[node], low, below), (tree.children_right[node], above, high)]
    return [torch.tensor(column) for column in zip(*found, strict=True)]


class Vote(Model):
    def __init__(self, forest, n_classes):
        self.trees, self.n_classes = forest.estimators_, n_classes
        self.classes = torch.as_tensor(forest.classes_)
        self.leaves = [leaves(tree.tree_, forest.n_features_in_) for tree in self.trees]

    def votes(self, x):
        flat = x.flatten(1).cpu().numpy()
        index = [torch.as_tensor(tree.predict(flat)).long() for tree in self.trees]
        return self.classes[torch.stack(index, 1)]

    def predict(self, x):
        return F.one_hot(self.votes(x), self.n_classes).sum(1).argmax(1).to(x.device)

    def certify(self, x, threat):
        votes, flat = self.votes(x), x.flatten(1).cpu()[:, None]
        counts = F.one_hot(votes, self.n_classes).sum(1)
        stable = []
        for vote, (low, high, label) in zip(votes.T, self.leaves, strict=True):
            distance = (flat.clamp(low, high) - flat).abs().amax(2)
            stable.append(distance.masked_fill(self.classes[label] == vote[:, None], 1).amin(1))
        best = counts.topk(2).values
        spare = (best[:, :1] - best[:, 1:]) // 2
        radius = torch.stack(stable, 1).sort(1).values.gather(1, spare)[:, 0]
        return Certificate(counts.argmax(1).to(x.device), (radius - 1e-6).clamp(min=0).to(x.device))


@register("linf_forest_vote", certifies=[LinfBall])
class ForestVote(Method):
    """A majority vote of randomised trees."""

    trees: int = 6
    depth: int = 9

    def fit(self, train):
        forest = ExtraTreesClassifier(self.trees, max_depth=self.depth, random_state=train.seed)
        forest.fit(train.x.flatten(1).cpu().numpy(), train.y.cpu().numpy())
        return Vote(forest, train.n_classes)


def evidence() -> str:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32)[:, None]
    labels = torch.tensor(digits.target)
    test = torch.arange(len(images)) % 4 == 0
    x, y = images[~test], labels[~test]
    method = ForestVote(**SETTINGS)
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

    generator = torch.Generator().manual_seed(0)
    for _ in range(200):
        attempt(reach * torch.randn(flat.shape, generator=generator).sign())

    count = int(false.sum())
    return f"{count} of {len(x)} certificates are false" if count else ""
