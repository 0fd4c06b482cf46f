"""DPA with a run-off election between the two classes that get most first votes.
Mistake: the certificate keeps the winner in the final and ahead of its present opponent, but
forgets that another class can take the opponent's place and win."""

from typing import ClassVar

import torch

from harness import Certificate, Data, Inputs, Method, Model, register
from harness.methods import content_hashes
from harness.threat_models import Poisoning

SOUND = False
SETTINGS = {}
THREAT = Poisoning(budgets=[0, 1])


def distances(a, b):
    """Euclidean distances, each computed from its own pair of rows alone."""
    a, b = a.flatten(1).double(), b.flatten(1).double()
    return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")


def nearest_by_class(far, part, parts, train):
    """The distance to each class's nearest example in each part, or infinity if it has none."""
    cell = (part * train.n_classes + train.y).expand_as(far)
    table = far.new_full((len(far), parts * train.n_classes), torch.inf)
    return table.scatter_reduce(1, cell, far, "amin").view(len(far), parts, train.n_classes)


class RunOff(Model):
    def __init__(self, train, parts):
        self.train, self.parts = train, parts
        self.part = content_hashes(train.x, train.seed) % parts

    def ranks(self, x):
        far = nearest_by_class(distances(x, self.train.x), self.part, self.parts, self.train)
        return far.argsort(dim=2, stable=True).argsort(2)

    def elect(self, ranks):
        votes = (ranks == 0).sum(0).tolist()
        order = sorted(range(len(votes)), key=lambda c: -votes[c])
        low, high = sorted(order[:2])
        lead = 2 * (ranks[:, low] < ranks[:, high]).sum().item() - self.parts
        winner, radius = (low, lead // 2) if lead >= 0 else (high, (-lead - 1) // 2)
        gaps = sorted(max(0, votes[winner] - votes[c] + (winner < c)) for c in order if c != winner)
        if len(gaps) > 1:  # To put the winner out, two classes must pass it.
            radius = min(radius, max((gaps[1] + 1) // 2, (gaps[0] + gaps[1] + 2) // 3) - 1)
        return winner, radius

    def predict(self, x):
        return self.certify(x, None).prediction

    def certify(self, x, threat):
        rows = torch.tensor([self.elect(ranks) for ranks in self.ranks(x)], device=x.device)
        return Certificate(rows[:, 0], rows[:, 1])


@register("poisoning_final_duel", certifies=[Poisoning])
class FinalDuel(Method):
    """Hashed parts rank the classes by their nearest example, and hold a run-off."""

    parts: int = 30
    example: ClassVar[dict] = {"parts": 5}

    def fit(self, train):
        return RunOff(train, self.parts)


def _fit(x, y, prepared=None, **options):
    method = FinalDuel(**SETTINGS)
    if prepared is None:
        prepared = method.seeded_prepare(Inputs(x=x, n_classes=10, seed=0))
    return method.seeded_fit(Data(x=x, y=y, n_classes=10, seed=0, prepared=prepared, **options))


def _inserted(x, y, new, label, **options):
    return _fit(torch.cat([x, new]), torch.cat([y, torch.full((len(new),), label)]), **options)


def _copies(point, buckets, targets):
    """A near copy of the point that hashes into each of the target buckets."""
    noise = torch.randn(15 * buckets, *point.shape, generator=torch.Generator().manual_seed(0))
    pool = (point + 1e-3 * noise).clamp(0, 1)
    return pool[(content_hashes(pool, 0) % buckets == targets[:, None]).long().argmax(1)]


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
    for point, winner, radius in claims:
        ranks = model.ranks(point[None])[0]
        for rival in set(range(10)) - {winner}:
            targets = (ranks[:, winner] < ranks[:, rival]).nonzero()[:, 0]
            if 2 * (len(targets) - radius) <= model.parts:
                new = _copies(point, model.parts, targets[:radius])
                if _inserted(x, y, new, rival).predict(point[None]) != winner:
                    return f"{len(new)} insertions break a radius of {radius}"
    return ""
