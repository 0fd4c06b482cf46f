from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

from pydantic import PositiveInt
from torch import Tensor

from harness import Data, Inputs, Method, Task, register
from harness.methods.aggregation.assignment import Assignment
from harness.methods.aggregation.attacks import flip_voters
from harness.methods.aggregation.ridge_voters import RidgeVoters
from harness.methods.aggregation.vote import Plurality, Vote, check_parts
from harness.methods.aggregation.voters import FittedVoters
from harness.methods.ridge.exact_ridge import TOO_LARGE, ExactRidge
from harness.threat_models import LabelFlips


@register(
    "partition_vote",
    certifies=[LabelFlips],
    citation="Levine and Feizi, 2021",
    paper="https://arxiv.org/abs/2006.14768",
)
class PartitionVote(Method):
    """Any method, fitted on each of many disjoint parts of the training set; the parts vote. A
    class with fewer examples than there are parts is missing from many, and can rarely win.
    """

    example: ClassVar = {"parts": 5}
    streams_data = True

    parts: PositiveInt
    """The number of disjoint, equally large random parts, each of which has one vote."""
    base: Method = ExactRidge()
    """The method that is fitted on each part."""

    def check(self, task: Task) -> None:
        check_parts(self.parts, task)
        self.base.check(replace(task, n_train=task.n_train // self.parts))

    def prepare(self, inputs: Inputs) -> Mapping[str, Tensor]:
        assignment = Assignment.partition(inputs, self.parts)
        if type(self.base) is not ExactRidge:  # a subclass may fit in another way
            return FittedVoters.prepare(inputs, assignment, self.base)
        prepared = RidgeVoters.prepare(inputs.x, assignment, self.base.l2)
        if prepared["abstains"].any():
            raise ValueError(TOO_LARGE.format(self.base.l2))
        return prepared

    def fit(self, train: Data) -> Vote:
        assignment = Assignment.partition(train, self.parts)
        voters = (
            RidgeVoters(train, assignment, **train.prepared)
            if type(self.base) is ExactRidge
            else FittedVoters.fit(train, assignment, self.base)
        )
        rule = Plurality(train.n_classes, self.parts)
        return Vote(voters, rule, flip_voters, fixed_assignment=True)
