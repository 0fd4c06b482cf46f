"""Softmax regression with its exact radius, which allows for the clipping of the pixels."""

import torch
import torch.nn.functional as F

from harness import Certificate, Method, Model, register
from harness.threat_models import LinfBall

SOUND = True
SETTINGS = {}


def softmax_regression(x, y, n_classes, l2):
    weight = x.new_zeros(n_classes, x.shape[1], requires_grad=True)
    bias = x.new_zeros(n_classes, requires_grad=True)
    optimiser = torch.optim.LBFGS([weight, bias], max_iter=60, line_search_fn="strong_wolfe")

    def closure():
        optimiser.zero_grad()
        loss = F.cross_entropy(x @ weight.T + bias, y) + l2 * weight.square().sum()
        loss.backward()
        return loss

    optimiser.step(closure)
    return weight.detach(), bias.detach()


class Linear(Model):
    def __init__(self, weight, bias):
        self.weight, self.bias = weight, bias

    def affine(self):
        return self.weight, self.bias

    def scores(self, x):
        return x.flatten(1).double() @ self.weight.T + self.bias

    def predict(self, x):
        return self.scores(x).argmax(1)

    def certify(self, x, threat):
        scores = self.scores(x)
        top, radii = scores.argmax(1), []
        for point, row, label in zip(x.flatten(1).double(), scores, top, strict=True):
            rivals = torch.arange(len(row), device=x.device) != label
            lead = (row[label] - row[rivals] - 1e-9).clamp(min=0)
            distance = threat.norm.distance(lead, self.weight[label] - self.weight[rivals], point)
            radii.append(torch.where(lead > 0, distance, 0).min())
        slack = 1e-6 * (1 + x.flatten(1).abs().amax(1))
        return Certificate(top, (torch.stack(radii) - slack).clamp(0, 1e3))

    def attack(self, x, threat):
        certificate = self.certify(x[None], threat)
        own = self.weight[certificate.prediction[0]]
        for row in self.weight:
            yield ((certificate.radius[0] + 1e-4) * (row - own).sign()).to(x).view_as(x)


@register("linf_exact_linear", certifies=[LinfBall])
class ExactLinear(Method):
    """A linear classifier with the exact distance to its boundaries."""

    l2: float = 2e-3

    def fit(self, train):
        x = train.x.flatten(1).double()
        return Linear(*softmax_regression(x, train.y, train.n_classes, self.l2))
