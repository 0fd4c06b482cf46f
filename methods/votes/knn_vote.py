from collections.abc import Mapping
from typing import ClassVar

from pydantic import PositiveInt
from torch import Tensor

from harness import Data, Inputs, Method, Model, Task, map_rows, register
from harness.methods.votes.counting import LabelVote
from harness.methods.votes.neighbours import index_points, nearest
from harness.threat_models import LabelFlips

LEAST_STEPS = 100  # of the grid, between a typical example and the centre


@register(
    "knn_vote",
    certifies=[LabelFlips],
    citation="Jia, Liu, Cao and Gong, 2022",
    paper="https://arxiv.org/abs/2012.03765",
)
class KnnVote(Method):
    """The k nearest training examples vote. A class of fewer than k / 2 can rarely win."""

    example: ClassVar = {"k": 5}
    streams_data = True

    k: PositiveInt
    """How many nearest training examples vote, by Euclidean distance."""

    def check(self, task: Task) -> None:
        if self.k > task.n_train:
            raise ValueError(f"k = {self.k} is more than the {task.n_train:,} examples. Lower it.")

    def prepare(self, inputs: Inputs) -> Mapping[str, Tensor]:
        index = index_points(inputs.x)
        centre, scale = index["centre"], index["scale"]
        sizes = map_rows(lambda rows: (rows.flatten(1) - centre).abs_().amax(1), inputs.x) * scale
        if sizes[sizes > 0].median() < LEAST_STEPS:
            raise ValueError(
                "a few values are so large that distances between the others would be lost. "
                "Remove those outliers, or rescale their columns"
            )
        return index

    def fit(self, train: Data) -> Model:
        k = min(self.k, len(train.y))  # an adversary may have deleted examples
        return LabelVote(lambda x: nearest(train.prepared, x, k), train)
