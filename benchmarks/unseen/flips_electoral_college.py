"""Partition aggregation of k-nearest-neighbour voters, counting what each vote costs to change.

A knapsack over the parts gives a lower bound on the flips that any rival needs.
"""

import torch

from harness import Certificate, Data, Method, Model, register
from harness.methods import count_votes
from harness.threat_models import LabelFlips

SOUND = True
SETTINGS = {}


def distances(x, points):
    """Euclidean distances, each computed from its own pair of rows."""
    mode = "donot_use_mm_for_euclid_dist"
    return torch.cdist(x.flatten(1).double(), points.flatten(1).double(), compute_mode=mode)


class College(Model):
    def __init__(self, train, parts, k):
        self.x, self.y, self.n_classes = train.x, train.y, train.n_classes
        self.parts, self.k = parts, k

    def tallies(self, x):
        """The neighbours' votes, by input, part and class."""
        far, tallies = distances(x, self.x), []
        for part in range(self.parts):
            nearest = far[:, part :: self.parts].argsort(dim=1, stable=True)[:, : self.k]
            tallies.append(count_votes(self.y[part :: self.parts][nearest], self.n_classes))
        return torch.stack(tallies, 1).long()

    def predict(self, x):
        return count_votes(self.tallies(x).argmax(2), self.n_classes).argmax(1)

    def certify(self, x, threat):
        tallies, never = self.tallies(x), len(self.y) + 1
        votes = tallies.argmax(2)
        counts = count_votes(votes, self.n_classes).long()
        winner = counts.argmax(1, keepdim=True)
        classes = torch.arange(self.n_classes, device=x.device)
        gains = torch.arange(2 * self.parts + 2, device=x.device)
        # The fewest flips that could close each rival's gap by at least each amount.
        cost = torch.where(gains == 0, 0, never).expand(len(x), self.n_classes, -1)
        for tally, vote in zip(tallies.unbind(1), votes.T[:, :, None], strict=True):
            # To take a part, a class must pass its leader, and a flip closes that gap by 2 at most.
            take = (tally.gather(1, vote) - tally + (classes > vote) + 1) // 2
            take = take.scatter(1, vote, never)[:, :, None]
            one, two = (cost[:, :, (gains - step).clamp(min=0)] for step in (1, 2))
            from_winner = torch.minimum(two + take, one + take.amin(1, keepdim=True))
            changed = torch.where((vote == winner)[:, :, None], from_winner, one + take)
            cost = torch.minimum(cost, changed)
        gap = counts.gather(1, winner) - counts + (classes > winner)
        needed = cost.gather(2, gap[:, :, None])[:, :, 0].scatter(1, winner, never)
        return Certificate(winner[:, 0], needed.amin(1) - 1)


@register("flips_electoral_college", certifies=[LabelFlips])
class ElectoralCollege(Method):
    """Each of several disjoint parts votes for the commonest label of its k nearest examples."""

    parts: int = 9
    k: int = 5

    def fit(self, train: Data) -> Model:
        return College(train, min(self.parts, len(train.y)), self.k)
