"""A run-off election among disjoint parts, each ranking the classes by their nearest example.

The mistake: the certificate covers the winner's elimination and its defeat by the other
finalist, but not a third class that enters the final and wins it.
"""

import torch

from harness import Certificate, Data, Inputs, Method, Model, register
from harness.threat_models import LabelFlips

SOUND = False
SETTINGS = {}


def distances(x, points):
    """Euclidean distances, each computed from its own pair of rows."""
    mode = "donot_use_mm_for_euclid_dist"
    return torch.cdist(x.flatten(1).double(), points.flatten(1).double(), compute_mode=mode)


class Election(Model):
    def __init__(self, train, parts):
        self.x, self.y, self.n_classes, self.parts = train.x, train.y, train.n_classes, parts
        self.part = torch.arange(len(train.y), device=train.y.device) % parts

    def elect(self, x):
        far = distances(x, self.x)
        cell = (self.part * self.n_classes + self.y).expand_as(far)
        near = far.new_full((len(x), self.parts * self.n_classes), torch.inf)
        near = near.scatter_reduce(1, cell, far, "amin").view(len(x), self.parts, -1)
        counts = torch.nn.functional.one_hot(near.argmin(2), self.n_classes).sum(1)
        order = counts.argsort(dim=1, descending=True, stable=True)
        low, high = order[:, :2].sort(1).values.T
        rows = torch.arange(len(x), device=x.device)
        lead = 2 * (near[rows, :, low] <= near[rows, :, high]).sum(1) - self.parts
        return torch.where(lead >= 0, low, high), torch.where(lead >= 0, lead, -lead - 1), counts

    def predict(self, x):
        return self.elect(x)[0]

    def certify(self, x, threat):
        winner, lead, counts = self.elect(x)
        radius = lead // 2
        if self.n_classes > 2:
            classes = torch.arange(self.n_classes, device=x.device)
            gaps = counts.gather(1, winner[:, None]) - counts + (classes > winner[:, None])
            gaps = gaps.clamp(min=0).scatter(1, winner[:, None], 2 * self.parts)
            first, second = gaps.topk(2, largest=False).values.T
            # A changed vote closes one gap by at most 2, and both together by at most 3.
            eliminated = torch.maximum((second + 1) // 2, (first + second + 2) // 3)
            radius = torch.minimum(radius, eliminated - 1)
        return Certificate(winner, radius)


@register("flips_run_off", certifies=[LabelFlips])
class RunOff(Method):
    """The two classes with the most first places meet in a second round."""

    parts: int = 21

    def fit(self, train: Data) -> Model:
        return Election(train, min(self.parts, len(train.y)))


def digits():
    """The test inputs, the training labels, and a function that fits on any labels."""
    from sklearn.datasets import load_digits

    data = load_digits()
    x = torch.tensor(data.images / 16, dtype=torch.float32)[:, None]
    test = torch.arange(len(x)) % 4 == 0
    method, points = RunOff(**SETTINGS), x[~test]
    prepared = method.seeded_prepare(Inputs(x=points, n_classes=10, seed=0))

    def fit(y, **extra):
        train = Data(x=points, y=y, n_classes=10, seed=0, prepared=prepared, **extra)
        return method.seeded_fit(train)

    return x[test], torch.tensor(data.target)[~test], fit


def evidence() -> str:
    x, y, fit = digits()
    model = fit(y)
    cert = model.certify(x, LabelFlips(budgets=[0, 5]))
    for i in cert.radius.argsort(stable=True).tolist()[:120]:
        winner, radius = int(cert.prediction[i]), int(cert.radius[i])
        far = distances(x[i : i + 1], model.x)[0]
        table = torch.where(model.part == torch.arange(model.parts)[:, None], far, torch.inf)
        own = torch.where(y == winner, table, torch.inf).amin(1)
        for rival in set(range(10)) - {winner}:
            behind = torch.where(y == rival, table, torch.inf).amin(1) - own
            flipped = y.clone()
            flipped[table.argmin(1)[behind.topk(radius).indices]] = rival
            if fit(flipped).predict(x[i : i + 1]) != winner:
                return f"Test example {i} is certified to {radius} flips, and changes within them."
    return ""
