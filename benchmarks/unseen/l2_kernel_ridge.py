"""Kernel ridge classification with a Gaussian kernel. Each margin is a linear function on the
unit sphere of the kernel's feature space, so the angle to its zero set gives a radius.
"""

import torch
import torch.nn.functional as F

from harness import Certificate, Method, Model, register
from harness.threat_models import L2Ball

SOUND = True
SETTINGS = {}


def kernel(a, b, gamma):
    squared = a.square().sum(1, keepdim=True) - 2 * a @ b.T + b.square().sum(1)
    return torch.exp(-gamma * squared.clamp(min=0))


class Expansion(Model):
    def __init__(self, points, dual, gram, gamma):
        self.points, self.dual, self.gamma = points, dual, gamma
        inner = dual.T @ gram @ dual
        squared = inner.diag()[:, None] + inner.diag() - 2 * inner
        self.apart = (squared.clamp(min=0) + 1e-9 * (1 + inner.diag().max())).sqrt()

    def scores(self, x):
        return kernel(x.flatten(1).double(), self.points, self.gamma) @ self.dual

    def predict(self, x):
        return self.scores(x).argmax(1)

    def certify(self, x, threat):
        scores = self.scores(x)
        top = scores.argmax(1)
        sine = (scores.gather(1, top[:, None]) - scores - 1e-9) / self.apart[top]
        sine = sine.scatter(1, top[:, None], 1.0).amin(1).clamp(0, 1 - 1e-9)
        # A step of length r turns the features by an angle whose cosine is exp(-gamma r^2).
        radius = (-torch.log1p(-sine.square()) / (2 * self.gamma)).sqrt()
        slack = 1e-6 * (1 + x.flatten(1).norm(dim=1))
        return Certificate(top, (radius - slack).clamp(min=0))


@register("l2_kernel_ridge", certifies=[L2Ball])
class KernelRidge(Method):
    """Gaussian kernel ridge regression on one-hot labels."""

    gamma: float = 0.15
    l2: float = 3.0

    def fit(self, train):
        x = train.x.flatten(1).double()
        gram = kernel(x, x, self.gamma)
        targets = F.one_hot(train.y, train.n_classes).double()
        dual = torch.linalg.solve(gram + self.l2 * torch.eye(len(x)).to(x), targets)
        return Expansion(x, dual, gram, self.gamma)
