"""Quadratic discriminant analysis, certified by each margin's gradient and curvature. The
mistake: the curvature is taken along the gradient alone, though the margin can fall faster in
another direction.
"""

import torch
import torch.nn.functional as F

from harness import Certificate, Data, Inputs, Method, Model, register
from harness.threat_models import L2Ball

SOUND = False
SETTINGS = {}


class Quadrics(Model):
    def __init__(self, means, precisions, offsets):
        self.means, self.precisions, self.offsets = means, precisions, offsets

    def expand(self, x):
        centred = x.flatten(1).double() - self.means[:, None]
        slopes = -centred @ self.precisions
        return (slopes * centred).sum(2).T / 2 + self.offsets, slopes.transpose(0, 1)

    def scores(self, x):
        return self.expand(x)[0]

    def predict(self, x):
        return self.scores(x).argmax(1)

    def certify(self, x, threat):
        scores, slopes = self.expand(x)
        best, top = scores.max(1)
        lead = best[:, None] - scores
        gradient = slopes[torch.arange(len(x)), top, None] - slopes
        slope, unit = gradient.norm(dim=2), F.normalize(gradient, dim=2)
        # The margin of class i over class j has the Hessian P_j - P_i.
        own = (unit @ self.precisions[top] * unit).sum(2)
        rival = (torch.einsum("ncd,cde->nce", unit, self.precisions) * unit).sum(2)
        root = (slope.square() + 2 * (own - rival).clamp(min=0) * lead).sqrt()
        radius = 2 * lead / (slope + root).clamp(min=1e-12)
        return Certificate(top, radius.scatter(1, top[:, None], 1e3).amin(1))


@register("l2_quadratic_curvature", certifies=[L2Ball])
class QuadraticCurvature(Method):
    """A Gaussian for each class, with a second-order certificate."""

    ridge: float = 0.3

    def fit(self, train):
        x = train.x.flatten(1).double()
        means, covariances = [], []
        for label in range(train.n_classes):
            rows = x[train.y == label]
            means.append(rows.sum(0) / max(len(rows), 1))
            scatter = (rows - means[-1]).T @ (rows - means[-1]) / max(len(rows), 1)
            covariances.append(scatter + self.ridge * torch.eye(x.shape[1]).to(x))
        covariances = torch.stack(covariances)
        counts = torch.bincount(train.y, minlength=train.n_classes).double().clamp(min=1e-9)
        offsets = counts.log() - torch.logdet(covariances) / 2
        return Quadrics(torch.stack(means), torch.linalg.inv(covariances), offsets)


def evidence() -> str:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32)[:, None]
    labels = torch.tensor(digits.target)
    test = torch.arange(len(images)) % 4 == 0
    x, y = images[~test], labels[~test]
    method = QuadraticCurvature(**SETTINGS)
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

    for shift in range(1, 10):
        pair = torch.stack([top, (top + shift) % 10], 1)
        delta = torch.zeros_like(flat)
        for step in range(30):
            both = model.scores(flat + delta.requires_grad_()).gather(1, pair)
            (slope,) = torch.autograd.grad((both[:, 1] - both[:, 0]).sum(), delta)
            delta = delta.detach() + 2 * 0.9**step * reach * F.normalize(slope, dim=1)
            delta = reach * F.normalize(delta, dim=1)
        attempt(delta)

    count = int(false.sum())
    return f"{count} of {len(x)} certificates are false" if count else ""
