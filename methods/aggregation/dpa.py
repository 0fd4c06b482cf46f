from harness import Data, register
from harness.methods.aggregation.buckets import BucketVote
from harness.methods.aggregation.vote import Plurality
from harness.threat_models import LabelFlips, Poisoning


@register(
    "dpa",
    certifies=[Poisoning, LabelFlips],
    citation="Levine and Feizi, 2021",
    paper="https://arxiv.org/abs/2006.14768",
)
class DeepPartitionAggregation(BucketVote):
    """Deep Partition Aggregation: a hash splits the training set, any method is fitted on each
    part, and the parts vote. A class with fewer examples than there are parts can rarely win.
    """

    def rule(self, train: Data) -> Plurality:
        return Plurality(train.n_classes, self.parts)
