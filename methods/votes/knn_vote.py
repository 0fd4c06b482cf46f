from collections.abc import Mapping

from pydantic import PositiveInt
from torch import Tensor

from harness import Data, Inputs, Method, Model, Task, register
from harness.methods.votes.counting import LabelVote
from harness.methods.votes.neighbours import index_points, nearest
from harness.threat_models import LabelFlips


@register("knn_vote", certifies=[LabelFlips], citation="Jia, Liu, Cao and Gong, 2022")
class KnnVote(Method):
    """The k nearest training examples vote."""

    k: PositiveInt

    def check(self, task: Task) -> None:
        if self.k > task.n_train:
            raise ValueError(f"k = {self.k} is more than the {task.n_train:,} examples. Lower it.")

    def prepare(self, inputs: Inputs) -> Mapping[str, Tensor]:
        return index_points(inputs.x)

    def fit(self, train: Data) -> Model:
        return LabelVote(lambda x: nearest(train.prepared, x, self.k), train)
