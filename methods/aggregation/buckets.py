"""Votes whose examples are assigned by a hash, so that an edit moves only a few voters."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import ClassVar

from pydantic import PositiveInt
from torch import Tensor

from harness import Data, Inputs, Task, ThreatModel
from harness.methods.aggregation.assignment import Assignment
from harness.methods.aggregation.attacks import flip_voters, poison_buckets
from harness.methods.aggregation.hashing import content_hashes
from harness.methods.aggregation.vote import Ensemble, Plurality, Vote, check_parts
from harness.threat_models import Edits, Flips, Poisoning


class BucketVote(Ensemble):
    example: ClassVar = {"parts": 5}

    parts: PositiveInt
    """The number of partitions: a voter is fitted on about 1 / parts of the training set."""

    @abstractmethod
    def rule(self, train: Data) -> Plurality: ...

    def check(self, task: Task) -> None:
        check_parts(self.parts, task)
        self.check_base(task, task.n_train // self.parts)

    def prepare(self, inputs: Inputs) -> Mapping[str, Tensor]:
        return {"hashes": content_hashes(inputs.x, inputs.seed)}

    def fit(self, train: Data) -> Vote:
        rule = self.rule(train)
        assignment = Assignment.buckets(train, train.prepared["hashes"], rule.n_voters, rule.shifts)
        return Vote(self.fit_voters(train, assignment), rule, self._attack)

    def _attack(self, vote: Vote, x: Tensor, threat: ThreatModel) -> Iterator[Edits | Flips]:
        if isinstance(threat, Poisoning):
            yield from poison_buckets(vote, x, self.base)
        elif len(vote.rule.shifts) == 1:  # the voters are disjoint
            yield from flip_voters(vote, x, threat)
