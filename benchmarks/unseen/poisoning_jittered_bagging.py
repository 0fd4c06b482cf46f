"""Bagged nearest neighbour, where each bag classifies several jittered copies of the input.
Mistake: the confidence bound counts all votes as independent, though those of one bag are not."""

import math

import torch
from scipy.special import betaincinv

from harness import ABSTAIN, Certificate, Data, Inputs, Method, Model, register
from harness.threat_models import Poisoning

SOUND = False
SETTINGS = {}
THREAT = Poisoning(budgets=[0, 1])


def distances(a, b):
    """Euclidean distances, each computed from its own pair of rows alone."""
    a, b = a.flatten(1).double(), b.flatten(1).double()
    return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")


class Bagged(Model):
    def __init__(self, train, method):
        self.train, self.method = train, method

    def draw(self, point, bags, noise):
        method, train = self.method, self.train
        source = {"generator": noise, "device": noise.device}
        jitter = torch.randn(method.copies, *point.shape, **source).to(point)
        kept = (torch.rand(bags, len(train.y), **source) < method.keep).to(point.device)
        far = distances(point + method.jitter * jitter, train.x)
        votes = [train.y[bag][far[:, bag].argmin(1)] for bag in kept if bag.any()]
        return torch.cat([train.y[:0], *votes]).bincount(minlength=train.n_classes)

    def one(self, point):
        noise = self.train.noise(point)
        guess = self.draw(point, 10, noise).argmax().item()
        counts = self.draw(point, self.method.bags, noise).tolist()
        hits, total = counts[guess], self.method.bags * self.method.copies
        lower = betaincinv(hits, total - hits + 1, self.train.alpha) if hits else 0.0
        if lower <= 0.5:
            return ABSTAIN, 0, *counts
        # After r edits the class keeps a probability of at least lower * (1 - keep) ** r.
        radius = math.ceil(math.log(2 * lower) / -math.log1p(-self.method.keep)) - 1
        return guess, radius, *counts

    def predict(self, x):
        return self.certify(x, None).prediction

    def certify(self, x, threat):
        rows = torch.tensor([self.one(point) for point in x], device=x.device)
        details = {"counts": rows[:, 2:]}
        return Certificate(rows[:, 0], rows[:, 1], basis="probabilistic", details=details)


@register("poisoning_jittered_bagging", certifies=[Poisoning])
class JitteredBagging(Method):
    """Nearest neighbour in random bags, with test-time augmentation to get more votes."""

    keep: float = 0.08
    bags: int = 40
    copies: int = 12
    jitter: float = 0.02

    def fit(self, train):
        return Bagged(train, self)


def _fit(x, y, prepared=None, **options):
    method = JitteredBagging(**SETTINGS)
    if prepared is None:
        prepared = method.seeded_prepare(Inputs(x=x, n_classes=10, seed=0))
    return method.seeded_fit(Data(x=x, y=y, n_classes=10, seed=0, prepared=prepared, **options))


def _inserted(x, y, new, label, **options):
    return _fit(torch.cat([x, new]), torch.cat([y, torch.full((len(new),), label)]), **options)


def evidence() -> str:
    """Describe an attack on the digits that breaks a certificate, or return "" if none is found."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32)[:, None]
    test = torch.arange(len(images)) % 4 == 0
    x, y = images[~test], torch.tensor(digits.target)[~test]
    model = _fit(x, y)
    issued = model.certify(images[test], THREAT)
    claims = zip(images[test], issued.prediction.tolist(), issued.radius.tolist(), strict=True)
    claims = [claim for claim in claims if claim[2] > 0]

    def pooled(point, new, label, seeds):
        """Each seed's share of the votes for each class, after the insertions."""
        runs = [
            _inserted(x, y, new, label, noise_seed=s).certify(point[None], THREAT) for s in seeds
        ]
        counts = torch.cat([run.details["counts"] for run in runs]).double()
        return counts / counts.sum(1, keepdim=True)

    candidates = []
    for point, winner, _ in [claim for claim in claims if 2 <= claim[2] <= 5][:20]:
        shares = pooled(point, x[:0], 0, range(8)).mean(0)
        rival = shares.index_fill(0, torch.tensor(winner), -1).argmax().item()
        candidates.append((1 - shares[winner] - shares[rival], point, winner, rival, shares))
    for _, point, winner, rival, shares in sorted(candidates, key=lambda c: c[0])[:3]:
        gap = shares[winner] - shares[rival] + 0.06
        size = math.ceil(math.log1p(gap) / -math.log1p(-model.method.keep))
        after = pooled(point, point.expand(size, *point.shape), rival, range(100, 200))
        lead = after[:, rival] - after[:, winner]
        runs = [_fit(x, y, noise_seed=s).certify(point[None], THREAT) for s in range(200, 350)]
        misses = sum(bool(run.prediction == winner and run.radius >= size) for run in runs)
        if misses >= 4 and lead.mean() > 4 * lead.std() / 10:
            return (
                f"{size} insertions change the smoothed class, yet are within the radius for "
                f"{misses} of 150 noise seeds at alpha 0.001"
            )
    return ""
