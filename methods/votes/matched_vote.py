"""To take a class from its cluster, an adversary must also win another cluster over to it.

So a cluster of m examples withstands about m flips, where its own vote would withstand m / 2.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

import torch
from torch import Tensor

from harness import Certificate, Data, Inputs, Model, Task, ThreatModel, register
from harness.methods.votes.clustering import Clustering
from harness.methods.votes.counting import certify_vote, vote_margin
from harness.threat_models import Flips, LabelFlips

MOST_CLASSES = 2000  # a fit takes time cubic in their number


@register("matched_vote", certifies=[LabelFlips])
class MatchedVote(Clustering):
    """Label-free clusters are matched one to one with classes, to agree with the most labels. It
    assumes that the classes are about equally large, and that each forms one cluster.
    """

    def check(self, task: Task) -> None:
        if task.n_classes > MOST_CLASSES:
            raise ValueError(f"it matches at most {MOST_CLASSES:,} classes. Use cluster_vote.")

    def prepare(self, inputs: Inputs) -> Mapping[str, Tensor]:
        return self.cluster(inputs.x, inputs.n_classes)

    def fit(self, train: Data) -> "MatchedModel":
        cluster_of = partial(self.cluster_of, train.prepared)
        return MatchedModel(cluster_of, train.prepared["cluster"], train.y, train.n_classes)


class MatchedModel(Model):
    """A cluster's score for a class is that of the best matching with this pair in it.

    A flip moves any matching's score by at most one, so these scores are certified as votes are.
    The lowest class wins a tie, so the answer never depends on which best matching is found.
    """

    def __init__(
        self, cluster_of: Callable[[Tensor], Tensor], cluster: Tensor, y: Tensor, n_classes: int
    ) -> None:
        self.cluster_of, self.cluster, self.y = cluster_of, cluster, y
        counts = y.new_zeros(n_classes**2).index_add_(
            0, cluster * n_classes + y, torch.ones_like(y)
        )
        self.counts = counts.view(n_classes, n_classes).cpu()
        self.totals = best_totals(self.counts).to(y.device)

    def predict(self, x: Tensor) -> Tensor:
        return self.totals[self.cluster_of(x)].argmax(1)

    def certify(self, x: Tensor, threat: ThreatModel) -> Certificate:
        return certify_vote(self.totals[self.cluster_of(x)])

    def attack(self, x: Tensor, threat: ThreatModel) -> Iterator[Flips]:
        """Moves labels from the best matching to the best one that gives x's cluster the rival."""
        own = int(self.cluster_of(x[None]))
        winner, rival, lead = torch.cat(vote_margin(self.totals[own, None])).tolist()
        old, new = (self._matching_with(own, c)[self.cluster] for c in (winner, rival))
        # In x's own cluster, a flip harms every matching that would keep the winner.
        inside, harmful = self.cluster == own, (self.y == old) & (old != new)
        groups = torch.stack([harmful & inside, harmful & ~inside, ~harmful & (self.y != new)])
        index = groups.nonzero()[:, 1]
        yield Flips(index, new[index], enough=lead // 2 + 1)

    def _matching_with(self, cluster: int, label: int) -> Tensor:
        counts = self.counts.clone()
        counts[cluster, label] += len(self.y) + 1
        return best_matching(counts).to(self.y.device)


def best_matching(counts: Tensor) -> Tensor:
    """Each cluster's class, from the counts of labels by cluster and class."""
    from scipy.optimize import linear_sum_assignment  # slow to import

    return torch.from_numpy(linear_sum_assignment(counts.numpy(), maximize=True)[1])


def best_totals(counts: Tensor) -> Tensor:
    """For each cluster and class, the most labels that a matching with this pair agrees with."""
    classes = best_matching(counts)
    held = counts[:, classes]
    loss = held.diagonal()[:, None] - held  # when cluster i takes the class of cluster j
    # Then j must take another's, and so on until one takes i's: a shortest path from j to i.
    # As the matching is a best one, no cycle is negative, and Floyd-Warshall applies.
    paths = loss.clone()
    for via in range(len(paths)):
        torch.minimum(paths, paths[:, via, None] + paths[via], out=paths)
    totals = torch.empty_like(counts)
    totals[:, classes] = held.trace() - loss - paths.T
    return totals
