"""Model selection: the rules that pick a search's winner (Gulrajani and Lopez-Paz, 2021)."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor

from harness.contracts.kinds import Kind
from harness.contracts.method import Method, Task
from harness.contracts.splits import hold_out
from harness.contracts.trial import Trial
from harness.data import Split
from harness.errors import first_line
from harness.results.records import Report, Selection
from harness.utils.cache import seed_from
from harness.utils.progress import track

Fold = tuple[Split, Split]  # what a candidate is fitted on, and what it is scored on


@dataclass(frozen=True)
class Candidate:
    method: Method
    drawn: dict[str, object]


class Rule(Kind, family="selection rule"):
    uses: ClassVar[frozenset[str]] = frozenset()

    @abstractmethod
    def folds(self, train: Split, held: Split | None, seed: int) -> list[Fold]:
        """Splits the data into pairs of (examples to fit on, examples to score on).

        `held` is test-domain data if the rule uses "test_labels", else the validation split.
        """

    def score(self, correct: Tensor, group: Tensor | None) -> float:
        return float(correct.double().mean())

    def check(self, task: Task) -> None:
        if task.population:
            raise ValueError("a population has no examples to validate on. Use mode: sample.")

    def choose(
        self,
        candidates: Sequence[Candidate],
        folds: list[Fold],
        trial: Callable[[Method, Split, Tensor], Trial],
    ) -> tuple[Method, Selection]:
        """Picks the first candidate with the best mean score, skipping any that fail."""

        def validate(method: Method, train: Split, held: Split) -> float:
            held, _ = held.divided(len(held), "order")  # shuffle: it may be sorted by label
            attempt = trial(method, train, held.x)
            return self.score(attempt.predict(attempt.fit(), attempt.test) == held.y, held.group)

        scores: dict[int, float] = {}
        errors: dict[int, Exception] = {}
        for number, candidate in enumerate(track(candidates, "trials")):
            try:
                scores[number] = fmean(validate(candidate.method, *fold) for fold in folds)
            except Exception as error:  # a search is expected to draw settings that diverge
                errors[number] = error
        if not scores:
            raise errors[0]
        best = max(scores, key=scores.__getitem__)
        remarks = {n: f"failed: {first_line(e)}" for n, e in errors.items()} | {best: "chosen"}
        trials = Report(
            title="Search",
            caption=self.summary(),
            columns=[*candidates[0].drawn, "score", "outcome"],
            units={"score": "share"},
            rows=[
                [*map(str, candidate.drawn.values()), scores.get(number), remarks.get(number, "")]
                for number, candidate in enumerate(candidates)
            ],
        )
        return candidates[best].method, Selection(chosen=candidates[best].drawn, trials=trials)


class TrainingDomain(Rule, kind="training_domain"):
    """Accuracy on a random share of the training examples, held out from the fit."""

    share: float = Field(0.2, gt=0, lt=1)

    def folds(self, train: Split, held: Split | None, seed: int) -> list[Fold]:
        kept, scored = hold_out(self.strata(train), self.share, seed_from("validation", seed))
        return [(train[kept], train[scored])]

    def strata(self, train: Split) -> Tensor:
        return torch.zeros_like(train.y)


class WorstGroup(TrainingDomain, kind="worst_group"):
    """The worst group's accuracy on a share of each training group, held out from the fit."""

    uses = frozenset({"group_labels"})

    def strata(self, train: Split) -> Tensor:
        assert train.group is not None
        return train.group

    def score(self, correct: Tensor, group: Tensor | None) -> float:
        return _worst_group(correct, group)


class LeaveOneDomainOut(Rule, kind="leave_one_domain_out"):
    """Mean accuracy on each training group in turn, after fitting on the others."""

    uses = frozenset({"group_labels"})

    def check(self, task: Task) -> None:
        super().check(task)
        if task.n_groups < 2:
            raise ValueError("leaving one domain out needs two or more of them.")

    def folds(self, train: Split, held: Split | None, seed: int) -> list[Fold]:
        assert train.group is not None
        return [(train[train.group != g], train[train.group == g]) for g in train.group.unique()]


class Official(Rule, kind="official"):
    """Accuracy on the data set's own validation split."""

    def check(self, task: Task) -> None:
        if not task.validation:
            raise ValueError("the data set has no validation split. Choose another rule.")

    def folds(self, train: Split, held: Split | None, seed: int) -> list[Fold]:
        assert held is not None
        return [(train, held)]


class OfficialWorstGroup(Official, kind="official_worst_group"):
    """The worst group's accuracy on the data set's own validation split."""

    uses = frozenset({"group_labels"})

    def score(self, correct: Tensor, group: Tensor | None) -> float:
        return _worst_group(correct, group)


class Oracle(Rule, kind="oracle"):
    """Accuracy in the test domain, in the worst group if there are groups. Never ranked."""

    uses = frozenset({"test_labels"})

    def folds(self, train: Split, held: Split | None, seed: int) -> list[Fold]:
        assert held is not None
        return [(train, held)]

    def score(self, correct: Tensor, group: Tensor | None) -> float:
        return _worst_group(correct, group)


def _worst_group(correct: Tensor, group: Tensor | None) -> float:
    parts = [correct] if group is None else [correct[group == g] for g in group.unique()]
    return min(float(part.double().mean()) for part in parts)
