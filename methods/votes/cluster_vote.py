"""A vote among m examples certifies at most m / 2 flips, and only if they share a label.

So the best voters are a whole class, and the nearest thing without labels is a pure cluster.
"""

from collections.abc import Mapping

from pydantic import PositiveInt
from torch import Tensor

from harness import Data, Inputs, Model, register
from harness.methods.votes.clustering import Clustering
from harness.methods.votes.counting import LabelVote
from harness.threat_models import LabelFlips


@register("cluster_vote", certifies=[LabelFlips])
class ClusterVote(Clustering):
    """The training set is clustered without labels, and a point's whole cluster votes. It assumes
    that each class fills one or more of these equally large clusters.
    """

    clusters: PositiveInt | None = None
    """The number of clusters; null is one per class."""

    def prepare(self, inputs: Inputs) -> Mapping[str, Tensor]:
        return self.cluster(inputs.x, self.clusters or inputs.n_classes)

    def fit(self, train: Data) -> Model:
        def voters(x: Tensor) -> Tensor:
            return train.prepared["cluster"] == self.cluster_of(train.prepared, x)[:, None]

        return LabelVote(voters, train)
