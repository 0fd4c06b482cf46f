"""Naive Bayes on binned pixels, with scores rounded to integers. The radius is the first at
which the worst reachable bin of each pixel lets a rival win, so it is exact.
"""

import math

import torch
import torch.nn.functional as F

from harness import Certificate, Method, Model, register
from harness.threat_models import LinfBall

SOUND = True
SETTINGS = {}


class Tables(Model):
    def __init__(self, edges, table, prior):
        self.edges, self.table, self.prior = edges, table, prior

    def predict(self, x):
        bins = torch.bucketize(x.flatten(1).double().contiguous(), self.edges)
        pixels = torch.arange(bins.shape[1], device=x.device)
        return (self.table[:, pixels, bins].sum(2).T + self.prior).argmax(1)

    def radius(self, point, top):
        edge = self.edges.new_tensor([math.inf])
        low, high = torch.cat([-edge, self.edges]), torch.cat([self.edges, edge])
        away = (point[:, None].clamp(low, high) - point[:, None]).abs()
        away, order = away.sort(1)
        leads = (self.table[top] - self.table).gather(2, order.expand_as(self.table))
        worst = leads.cummin(2).values
        # Each bin that comes within reach lowers the lead by some amount, which may be 0.
        events, order = away.flatten().sort(stable=True)
        drops = worst.diff(dim=2, prepend=worst[..., :1]).flatten(1)[:, order]
        start = worst[..., 0].sum(1) + self.prior[top] - self.prior
        lead = start[:, None] + drops.cumsum(1)
        earlier = (torch.arange(len(lead), device=lead.device) < top)[:, None]
        lost = ((lead < 0) | ((lead == 0) & earlier)).any(0)
        return events.masked_fill(~lost, 1e3).min()

    def certify(self, x, threat):
        top, flat = self.predict(x), x.flatten(1).double()
        radius = torch.stack([self.radius(*pair) for pair in zip(flat, top, strict=True)])
        return Certificate(top, (radius - 1e-6 * (1 + flat.abs().amax(1))).clamp(min=0))


@register("linf_binned_bayes", certifies=[LinfBall])
class BinnedBayes(Method):
    """Naive Bayes with a histogram for each pixel and class."""

    bins: int = 3

    def fit(self, train):
        x = train.x.flatten(1).double().contiguous()
        edges = x.min() + (x.max() - x.min()) * torch.arange(1, self.bins).to(x) / self.bins
        members = F.one_hot(train.y, train.n_classes).double()
        binned = F.one_hot(torch.bucketize(x, edges), self.bins).double()
        counts = torch.einsum("nc,ndb->cdb", members, binned) + 1
        table = (counts / counts.sum(2, keepdim=True)).log()
        prior = (members.sum(0) + 1e-3).log()
        return Tables(edges, (1024 * table).round().long(), (1024 * prior).round().long())
