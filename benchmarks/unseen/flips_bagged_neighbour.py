"""Bagging of nearest-neighbour classifiers, with the intrinsic certificate of bagging.

The mistake: the lead is bounded with a normal approximation, which is far too narrow when
nearly all the bags agree.
"""

import torch
from scipy.stats import binom, norm

from harness import ABSTAIN, Certificate, Data, Inputs, Method, Model, register
from harness.methods import count_votes
from harness.threat_models import LabelFlips

SOUND = False
SETTINGS = {}


def distances(x, points):
    """Euclidean distances, each computed from its own pair of rows."""
    mode = "donot_use_mm_for_euclid_dist"
    return torch.cdist(x.flatten(1).double(), points.flatten(1).double(), compute_mode=mode)


class Bags(Model):
    def __init__(self, train, size, samples):
        self.x, self.y, self.n_classes = train.x, train.y, train.n_classes
        self.size, self.samples, self.alpha = size, samples, train.alpha
        generator = torch.Generator().manual_seed(train.noise_seed)
        bags = torch.randint(len(train.y), (samples, size), generator=generator)
        self.bags = bags.sort(1).values.to(train.y.device)

    def vote(self, x):
        nearest = torch.stack(
            [
                self.bags.gather(1, far[self.bags].argmin(1, True))[:, 0]
                for far in distances(x, self.x)
            ]
        )
        top = count_votes(self.y[nearest], self.n_classes).topk(2)
        first, second = top.values.T.long().cpu().numpy()
        sure = binom.sf(first - 1, first + second, 0.5) <= self.alpha / 2
        winner = torch.where(torch.as_tensor(sure, device=x.device), top.indices[:, 0], ABSTAIN)
        return winner, top.values.double() / self.samples

    def predict(self, x):
        return self.vote(x)[0]

    def certify(self, x, threat):
        winner, shares = self.vote(x)
        error = (
            norm.isf(self.alpha / self.n_classes) * (shares * (1 - shares) / self.samples).sqrt()
        )
        lead = (shares[:, 0] - shares[:, 1] - error.sum(1)).clamp(min=0)
        # The lead must exceed twice the chance that a bag holds a flipped example.
        limit = len(self.y) * (1 - (1 - lead / 2) ** (1 / self.size))
        return Certificate(winner, (limit.ceil() - 1).clamp(min=0).long(), basis="probabilistic")


@register("flips_bagged_neighbour", certifies=[LabelFlips])
class BaggedNeighbour(Method):
    """The likeliest label of the nearest example in a bag drawn with replacement."""

    share: float = 0.04
    """The size of a bag, as a share of the training set."""
    samples: int = 100

    def fit(self, train: Data) -> Model:
        return Bags(train, max(1, round(self.share * len(train.y))), self.samples)


def digits():
    """The test inputs, the training labels, and a function that fits on any labels."""
    from sklearn.datasets import load_digits

    data = load_digits()
    x = torch.tensor(data.images / 16, dtype=torch.float32)[:, None]
    test = torch.arange(len(x)) % 4 == 0
    method, points = BaggedNeighbour(**SETTINGS), x[~test]
    prepared = method.seeded_prepare(Inputs(x=points, n_classes=10, seed=0))

    def fit(y, **extra):
        train = Data(x=points, y=y, n_classes=10, seed=0, prepared=prepared, **extra)
        return method.seeded_fit(train)

    return x[test], torch.tensor(data.target)[~test], fit


def evidence() -> str:
    x, y, fit = digits()
    model = fit(y)
    labels = y[distances(x, model.x).argsort(dim=1, stable=True)]
    # The exact chance that the example of each rank is the nearest in a bag.
    chance = -(torch.linspace(1, 0, len(y) + 1, dtype=torch.float64) ** model.size).diff()
    chance, zeros = chance.expand_as(labels), torch.zeros(len(x), 10, dtype=torch.float64)
    exact = zeros.scatter_add(1, labels, chance)
    misses, runs = 0, 10
    for noise_seed in range(runs):
        cert = fit(y, noise_seed=noise_seed).certify(x, LabelFlips(budgets=[0, 5]))
        winner = cert.prediction.clamp(min=0)[:, None]
        rival = exact.scatter(1, winner, -1.0).argmax(1, True)
        own = labels == winner
        flipped = torch.where(own & (own.cumsum(1) <= cert.radius[:, None]), rival, labels)
        changed = zeros.scatter_add(1, flipped, chance).argmax(1) != winner[:, 0]
        misses += int((changed & (cert.prediction != ABSTAIN)).sum())
    total = runs * len(x)
    if misses < 5 * model.alpha * total:
        return ""
    return f"{misses} of {total} certificates are false, with alpha at {model.alpha}."
