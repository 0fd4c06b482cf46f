"""Finite Aggregation with nearest-neighbour learners.
Mistake: learner j reads buckets j + offsets, so bucket b feeds learners b - offsets, but the
certificate charges it for learners b + offsets."""

from typing import ClassVar

import torch

from harness import Certificate, Data, Inputs, Method, Model, register
from harness.methods import content_hashes, count_votes, vote_margin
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


class Spread(Model):
    def __init__(self, train, buckets, offsets):
        self.train, self.buckets = train, buckets
        self.bucket = content_hashes(train.x, train.seed) % buckets
        index = torch.arange(buckets, device=train.y.device)[:, None]
        self.links = (index + offsets) % buckets

    def votes(self, x):
        far = nearest_by_class(distances(x, self.train.x), self.bucket, self.buckets, self.train)
        return far[:, self.links].amin(2).argmin(2)

    def predict(self, x):
        return count_votes(self.votes(x), self.train.n_classes).argmax(1)

    def certify(self, x, threat):
        votes = self.votes(x)
        winner, _, lead = vote_margin(count_votes(votes, self.train.n_classes))
        harm = (1 + (votes == winner[:, None]).long())[:, self.links].sum(2)
        drop = harm.sort(descending=True).values.cumsum(1)
        return Certificate(winner, (drop < lead[:, None]).sum(1))


@register("poisoning_spread_vote", certifies=[Poisoning])
class SpreadVote(Method):
    """Each hashed bucket feeds several learners, and the worst buckets bound the damage."""

    parts: int = 40
    spread: int = 16
    example: ClassVar[dict] = {"parts": 4, "spread": 2}

    def fit(self, train):
        buckets = self.parts * self.spread
        order = torch.randperm(buckets, generator=torch.Generator().manual_seed(train.seed))
        return Spread(train, buckets, order[: self.spread].to(train.y.device))


def _fit(x, y, prepared=None, **options):
    method = SpreadVote(**SETTINGS)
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
    feeds = (torch.arange(model.buckets)[:, None] - model.links[0]) % model.buckets
    for point, winner, radius in claims:
        votes = model.votes(point[None])[0]
        rival = vote_margin(count_votes(votes[None], 10))[1].item()
        targets = []
        for _ in range(radius):
            harm = 1 + (votes == winner).long() - (votes == rival).long()
            targets.append(harm[feeds].sum(1).argmax().item())
            votes[feeds[targets[-1]]] = rival
        if votes.bincount().argmax() != winner:
            new = _copies(point, model.buckets, torch.tensor(targets))
            if _inserted(x, y, new, rival).predict(point[None]) != winner:
                return f"{len(new)} insertions break a radius of {radius}"
    return ""
