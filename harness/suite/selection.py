"""Model selection: the rules that pick a search's winner (Gulrajani and Lopez-Paz, 2021)."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import ClassVar, TypeGuard

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from harness.audit.leaks import fit_on_random_labels
from harness.audit.per_example.threat import RadiusThreat
from harness.contracts.kinds import Kind
from harness.contracts.method import Method, Model, Task
from harness.contracts.splits import as_float, hold_out
from harness.contracts.threat import ThreatModel
from harness.contracts.trial import Trial
from harness.data import Split
from harness.errors import first_line
from harness.results.records import Report, Selection, Unit
from harness.utils.cache import seed_from
from harness.utils.mapped import row_blocks
from harness.utils.progress import track

MOST_TAUGHT = 2000  # trusted examples from which the training labels are predicted

Fold = tuple[Split, Split]  # what a candidate is fitted on, and what it is scored on
Scores = dict[int, float]  # by the step of a checkpoint; 0 stands for the whole fit


@dataclass(frozen=True)
class Candidate:
    method: Method
    drawn: dict[str, object]

    def stopped_at(self, step: int) -> "Candidate":
        stop = {"stop_at": step} if step else {}
        return Candidate(self.method.model_copy(update=stop), self.drawn | stop)


class Rule(Kind, family="selection rule"):
    uses: ClassVar[frozenset[str]] = frozenset()
    unit: ClassVar[Unit] = "share"  # of a score

    @abstractmethod
    def folds(self, train: Split, held: Split | None, seed: int) -> list[Fold]:
        """Splits the data into pairs of (examples to fit on, examples to score on).

        `held` is test-domain data if the rule uses "test_labels", else the validation split.
        """

    def score(self, correct: Tensor, group: Tensor | None) -> float:
        return float(correct.double().mean())

    def evaluate(self, trial: Trial, held: Split, threat: ThreatModel) -> Scores:
        """Fits a candidate and scores it. The trial's test inputs are those of `held`."""
        model = trial.fit()
        # As in DomainBed, a rule that reads the test domain gets the last checkpoint alone.
        stops = {} if "test_labels" in self.uses else model.checkpoints()
        return {
            step: self.score(_merits(trial, each, held.y), held.group)
            for step, each in (stops or {0: model}).items()
        }

    def winner_data(self, train: Split, folds: list[Fold]) -> Split:
        """With one fold, keep the model that was validated: a refit on more data could differ."""
        return folds[0][0] if len(folds) == 1 else train

    def under_attack(self, threat: ThreatModel) -> str:
        """Says why certificates still hold when the threat changes training data, or raises."""
        raise ValueError(
            f"under {threat.kind} the adversary could change what {self.kind} chooses, and no "
            "certificate would allow for that. Select by training_domain or trusted_labels."
        )

    def check(self, task: Task) -> None:
        if task.population:
            raise ValueError("a population has no examples to validate on. Use mode: sample.")

    def choose(
        self,
        candidates: Sequence[Candidate],
        folds: list[Fold],
        trial: Callable[[Method, Split, Tensor], Trial],
        threat: ThreatModel,
    ) -> tuple[Method, Selection]:
        """Picks the first candidate and checkpoint with the best mean score. Some may fail."""

        def validate(method: Method, train: Split, held: Split) -> Scores:
            held, _ = held.divide(len(held), "order")  # shuffle: it may be sorted by label
            attempt = trial(method, train, held.x)
            # On the job's own draws, a search would find the settings that are luckiest on them.
            draws = seed_from("trial", attempt.train.noise_seed)
            attempt = replace(attempt, train=replace(attempt.train, noise_seed=draws))
            return self.evaluate(attempt, held, threat)

        scores: dict[int, float] = {}
        errors: dict[int, Exception] = {}
        candidates = list(candidates)
        for number, candidate in enumerate(track(candidates, "trials")):
            try:
                by_fold = [validate(candidate.method, *fold) for fold in folds]
            except Exception as error:  # a search is expected to draw settings that diverge
                errors[number] = error
                continue
            means = {step: fmean(own[step] for own in by_fold) for step in by_fold[0]}
            step = max(means, key=means.__getitem__)
            scores[number], candidates[number] = means[step], candidate.stopped_at(step)
        if not scores:
            raise errors[0]
        best = max(scores, key=scores.__getitem__)
        failures = {n: f"failed: {first_line(error)}" for n, error in errors.items()}
        return candidates[best].method, self.selection(candidates, scores, best, failures)

    def selection(
        self,
        candidates: Sequence[Candidate],
        scores: dict[int, float],
        best: int,
        failures: dict[int, str],
    ) -> Selection:
        remarks, names = failures | {best: "chosen"}, list(candidates[best].drawn)
        trials = Report(
            title="Search",
            caption=self.summary(),
            columns=[*names, "score", "outcome"],
            units={"score": self.unit},
            rows=[
                [
                    *(str(candidate.drawn.get(n, "")) for n in names),
                    scores.get(number),
                    remarks.get(number, ""),
                ]
                for number, candidate in enumerate(candidates)
            ],
        )
        return Selection(chosen=candidates[best].drawn, trials=trials)


class TrainingDomain(Rule, kind="training_domain"):
    """Accuracy on a random share of the training examples, held out from the fit."""

    share: float = Field(0.2, gt=0, lt=1)
    """The fraction of the training examples that is held out to score the trials."""

    def folds(self, train: Split, held: Split | None, seed: int) -> list[Fold]:
        drawn = seed_from("validation", seed)
        kept, scored = hold_out(self.strata(train), self.share, drawn, train.unit)
        return [(train[kept], train[scored])]

    def strata(self, train: Split) -> Tensor:
        return torch.zeros_like(train.y)

    def under_attack(self, threat: ThreatModel) -> str:
        if self.uses or not isinstance(threat, RadiusThreat):
            return super().under_attack(threat)
        return (
            "A search by training_domain is part of the fit, so the adversary may change its "
            "choice. Its certificates hold whichever trial is chosen."
        )


class WorstGroup(TrainingDomain, kind="worst_group"):
    """The worst group's accuracy on a share of each training group, held out from the fit."""

    uses = frozenset({"group_labels"})

    def strata(self, train: Split) -> Tensor:
        assert train.group is not None
        return train.group

    def score(self, correct: Tensor, group: Tensor | None) -> float:
        return min(_by_group(correct, group))


class DomainAverage(WorstGroup, kind="domain_average"):
    """The mean of the training groups' accuracies, on a share of each that is held out from the
    fit. This is DomainBed's training-domain validation.
    """

    def score(self, correct: Tensor, group: Tensor | None) -> float:
        return fmean(_by_group(correct, group))


class LeaveOneDomainOut(Rule, kind="leave_one_domain_out"):
    """Mean accuracy on each training group in turn, after fitting on the others."""

    uses = frozenset({"group_labels"})

    def check(self, task: Task) -> None:
        super().check(task)
        if task.n_groups < 2:
            raise ValueError("leaving one domain out needs two or more of them.")

    def folds(self, train: Split, held: Split | None, seed: int) -> list[Fold]:
        assert train.group is not None
        unit = torch.arange(len(train)) if train.unit is None else train.unit
        held_out = [train.group == g for g in train.group.unique()]
        return [(train[~torch.isin(unit, unit[rows])], train[rows]) for rows in held_out]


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
        return min(_by_group(correct, group))


class TrustedLabels(Official, kind="trusted_labels"):
    """The average certified radius (or, with no certificate, the accuracy) on half of the
    validation split. Trials are fitted on labels predicted from the other half, so the choice
    reads no training label.
    """

    uses = frozenset({"trusted_labels"})
    unit = "number"

    def check(self, task: Task) -> None:
        if not task.validation:
            raise ValueError("it needs validation data. Set the data set's 'validation: 1000'.")

    def folds(self, train: Split, held: Split | None, seed: int) -> list[Fold]:
        assert held is not None
        taught, scored = held.divide(min(len(held) // 2, MOST_TAUGHT), "trusted labels")
        if len(taught.y.unique()) < 2:
            raise ValueError("the validation split has too few examples: raise 'validation'")
        return [(replace(train, y=ridge_answers(taught, train.x)), scored)]

    def evaluate(self, trial: Trial, held: Split, threat: ThreatModel) -> Scores:
        # These labels must not reach the final model, through a checkpoint or a first fit's cache.
        trial = replace(trial, train=replace(trial.train, keeps=False))
        fit_on_random_labels(trial)
        if not (trial.certifies and isinstance(threat, RadiusThreat)):
            return super().evaluate(trial, held, threat)
        claim = trial.certify(trial.fit(), trial.test, threat)
        radius = claim.radius.clamp(max=threat.largest_radius(trial))
        return {0: float(radius.where(claim.prediction == held.y, 0).mean())}

    def winner_data(self, train: Split, folds: list[Fold]) -> Split:
        return train

    def under_attack(self, threat: ThreatModel) -> str:
        if threat.traits.changes_training_inputs:
            raise ValueError(
                f"its trials read the training inputs, which {threat.kind} may change. Select by "
                "training_domain."
            )
        return (
            "A search by trusted_labels reads only the validation labels, which are assumed to be "
            "out of the adversary's reach. No row is trained on them."
        )


class Oracle(Rule, kind="oracle"):
    """Accuracy in the test domain, in the worst group if there are groups. Never ranked."""

    uses = frozenset({"test_labels"})

    def folds(self, train: Split, held: Split | None, seed: int) -> list[Fold]:
        assert held is not None
        return [(train, held)]

    def score(self, correct: Tensor, group: Tensor | None) -> float:
        return min(_by_group(correct, group))


def ridge_answers(taught: Split, x: Tensor) -> Tensor:
    """The classes of x by ridge regression, with its penalty chosen by leaving one out."""
    from sklearn.linear_model import RidgeClassifierCV

    def flat(rows: Tensor) -> NDArray[np.float64]:
        return as_float(rows).flatten(1).double().numpy()

    penalties = (flat(taught.x).var(0).sum() or 1) * np.logspace(-3, 2, 11)
    teacher = RidgeClassifierCV(penalties).fit(flat(taught.x), taught.y.numpy())
    return torch.from_numpy(np.concatenate([teacher.predict(flat(rows)) for rows in row_blocks(x)]))


def is_part_of_fit(rule: Rule | None, threat: ThreatModel) -> TypeGuard[TrainingDomain]:
    """Whether the rule reads training data that the adversary may change. See `SearchInFit`."""
    return isinstance(rule, TrainingDomain) and threat.traits.changes_training_data


def _merits(trial: Trial, model: Model, y: Tensor) -> Tensor:
    """Whether each answer is right or, in a regression, its term of R² in the training variance."""
    if not y.is_floating_point():
        return trial.predict(model, trial.test) == y
    return 1 - (trial.regress(model, trial.test) - y).square() / (float(trial.train.y.var()) or 1)


def _by_group(correct: Tensor, group: Tensor | None) -> list[float]:
    parts = [correct] if group is None else [correct[group == g] for g in group.unique()]
    return [float(part.double().mean()) for part in parts]
