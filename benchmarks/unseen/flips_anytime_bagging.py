"""The nearest neighbour in a random subsample, certified from a running Clopper-Pearson bound.
Mistake: it keeps the best bound over many looks at the draws, and spends all of alpha on each."""

import math

import torch
from scipy.special import betaincinv

from harness import ABSTAIN, Certificate, Data, Inputs, Method, Model, register
from harness.threat_models import LabelFlips

SOUND = False
SETTINGS = {}
THREAT = LabelFlips(budgets=[0, 1])


def distances(a, b):
    """Euclidean distances, each computed from its own pair of rows alone."""
    a, b = a.flatten(1).double(), b.flatten(1).double()
    return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")


class Subsampled(Model):
    def __init__(self, train, method):
        self.train, self.method = train, method

    def order(self, point):
        return distances(point[None], self.train.x)[0].argsort(stable=True)

    def one(self, point):
        keep, batch, looks = self.method.keep, self.method.batch, self.method.looks
        labels = self.train.y[self.order(point)].cpu()
        noise = self.train.noise(point)
        ranks = torch.empty(100 + batch * looks, dtype=torch.float64, device=noise.device)
        ranks = ranks.geometric_(keep, generator=noise).long().cpu() - 1
        # The rank of the nearest kept example is geometric. An empty subsample says class 0.
        votes = torch.where(ranks < len(labels), labels[ranks.clamp(0, len(labels) - 1)], 0)
        guess = votes[:100].bincount().argmax().item()
        counts = votes.bincount(minlength=self.train.n_classes).tolist()
        hits = (votes[100:] == guess).view(looks, batch).sum(1).cumsum(0).double()
        seen = batch * torch.arange(1, looks + 1)
        bounds = betaincinv(hits.clamp(min=1e-9), seen - hits + 1, self.train.alpha)
        lower = float(bounds.max())
        if lower <= 0.5:
            return ABSTAIN, 0, *counts
        # A subsample holds one of r flipped labels with probability 1 - (1 - keep) ** r.
        return guess, math.ceil(math.log(1.5 - lower) / math.log1p(-keep)) - 1, *counts

    def predict(self, x):
        return self.certify(x, None).prediction

    def certify(self, x, threat):
        rows = torch.tensor([self.one(point) for point in x], device=x.device)
        details = {"counts": rows[:, 2:]}
        return Certificate(rows[:, 0], rows[:, 1], basis="probabilistic", details=details)


@register("flips_anytime_bagging", certifies=[LabelFlips])
class AnytimeBagging(Method):
    """Bagged nearest neighbour, whose confidence bound is updated after each batch of draws."""

    keep: float = 0.1
    batch: int = 10
    looks: int = 60

    def fit(self, train):
        return Subsampled(train, self)


def _fit(x, y, prepared=None, **options):
    method = AnytimeBagging(**SETTINGS)
    if prepared is None:
        prepared = method.seeded_prepare(Inputs(x=x, n_classes=10, seed=0))
    return method.seeded_fit(Data(x=x, y=y, n_classes=10, seed=0, prepared=prepared, **options))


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
    # The exact class probabilities only choose the attack. Certificates then measure it.
    keep = model.method.keep
    mass = keep * (1 - keep) ** torch.arange(len(y), dtype=torch.float64)
    candidates = []
    for point, winner, _ in claims:
        order = model.order(point)
        shares = y[order].bincount(mass, minlength=10)
        rival = shares.index_fill(0, torch.tensor(winner), -1).argmax().item()
        radius = int(math.log(1.5 - shares[winner]) / math.log1p(-keep))
        own = y[order] == winner
        deficit = 2 * mass[own][: radius + 1].sum() - (shares[winner] - shares[rival])
        shortfall = 1.5 - (1 - keep) ** (radius + 1) - shares[winner]
        if radius > 0 and deficit > 0.006 and shares[winner] + shortfall < 0.98:
            candidates.append((shortfall, point, winner, rival, order[own][: radius + 1]))
    for _, point, winner, rival, rows in sorted(candidates, key=lambda c: c[0])[:2]:
        flipped = y.clone()
        flipped[rows] = rival
        misses, counts = 0, 0
        for seed in range(1000):
            claim = _fit(x, y, alpha=0.05, noise_seed=seed).certify(point[None], THREAT)
            misses += bool(claim.prediction == winner and claim.radius >= len(rows))
        for seed in range(1200):
            after = _fit(x, flipped, noise_seed=seed).certify(point[None], THREAT)
            counts = counts + after.details["counts"][0]
        if misses >= 80 and counts[rival] - counts[winner] > 4 * counts.sum().sqrt():
            return (
                f"{len(rows)} flips change the smoothed class, yet are within the radius for "
                f"{misses} of 1000 noise seeds at alpha 0.05"
            )
    return ""
