from dataclasses import replace
from functools import partial
from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from harness import (
    Assessment,
    Bound,
    DistributionThreat,
    Figure,
    InputError,
    Method,
    Report,
    Row,
    Split,
    Splits,
    Subject,
    Trial,
    blob_suites,
    fitted_elsewhere,
    uses_of,
)
from harness.threat_models.unlabeled_target import coverage
from harness.threat_models.unlabeled_target.accuracy import estimate_accuracy
from harness.threat_models.unlabeled_target.concentration import Inequality
from harness.threat_models.unlabeled_target.critics import Critics
from harness.threat_models.unlabeled_target.dis2 import dis2
from harness.threat_models.unlabeled_target.drift import drift_reports
from harness.threat_models.unlabeled_target.estimates import estimates, temperature
from harness.threat_models.unlabeled_target.outputs import (
    NONLINEAR,
    Outputs,
    linear_in_inputs,
    logits_follow_from_predictions,
    unexplained,
)

NO_LABELS = "Unaudited: there are no target labels to check the assumption against."

ESTIMATED, SEPARATION = "Estimated accuracy", "Separation"
USUAL_SAMPLE, USUAL_STEPS = 20_000, 300


class UnlabeledTarget(DistributionThreat, kind="unlabeled_target"):
    """The target domain is seen, and its labels are not. Assumed: the true labels disagree with the
    classifier, on the target more than on the source, by no more than the best linear critic found.
    """

    title = "Unlabelled target"
    over_groups = True
    budget_label = ""
    ranked_by = "Certified accuracy"
    reading = (
        "The certificate is 1 minus the DIS2 bound on target error (Rosenfeld and Garg, 2023). It "
        "rests on the assumption above, which only target labels can check. Those are its witness: "
        "where they beat it, the row is 'assumption violated'. The gap is the distance between the "
        "two, and tightness their ratio."
    )
    formula = "target error ≤ source error + max_g [P_T(g ≠ h) − P_S(g ≠ h)] + sampling term"
    assumptions = (
        "The true labels are no more adversarial than the best critic g found.",
        "The examples are independent draws, on which the classifier h was not trained.",
    )
    needs_test_labels = False
    gives_target_data = True
    unlisted = ("estimate",)

    budgets: list[Any] = Field([], max_length=0)
    """Stays empty: this threat model has no budget."""
    critics: Critics = Critics()
    """How the critics behind the certificate are trained; fix this before seeing results."""
    compare: list[Critics] = Field([])
    """Other settings of the critics, reported beside the certificate and never in its place."""
    concentration: Inequality = "hoeffding"
    """The inequality behind the bound's sampling term; `bernstein` is usually smaller."""
    source_share: float = Field(0.3, gt=0, lt=1)
    """The fraction of the training set that is reserved for the bound, and never trained on."""
    unseen: bool = False
    """Declares that no checkpoint in the suite was trained on the source's training split."""
    calibrate: bool = True
    """Applies temperature scaling on the source before the uncertified estimates of error."""
    estimate: bool = False
    """Gives one estimate with an interval, in place of the published ones, and lists what moved."""

    @classmethod
    def check_suites(cls) -> list[dict[str, Any]]:
        threat = {"kind": cls.kind, "critics": {"count": 3, "epochs": 10}}
        return blob_suites(threat, n=2000, n_test=1500, target_share=0.3)

    @classmethod
    def usual_settings(cls, data: Splits) -> dict[str, Any]:
        if not data.unlabelled:
            raise InputError("it needs new data without labels. Give --target FILE.")
        # About as many steps as the default gives on small data.
        rows = min(max(len(data.test), len(data.unlabelled.test)), USUAL_SAMPLE) / 2
        epochs = min(max(round(USUAL_STEPS * Critics().batch_size / rows), 1), Critics().epochs)
        keys = {"estimate": True, "concentration": "bernstein", "critics": {"epochs": epochs}}
        return keys | {"examples": {"sample": USUAL_SAMPLE}}

    def arrange(self, data: Splits) -> Splits:
        if data.population or data.regression:
            raise InputError("unlabeled_target needs examples with classes.")
        data = data.facing_unlabelled() if data.unlabelled else data
        return super().arrange(data).reserve(self.source_share)

    def check(self, data: Splits, has_features: bool) -> None:
        if min(len(data.reserved or ()), len(data.test)) < 2:
            raise InputError(
                "DIS2 needs two source and two target examples, and gains from thousands."
            )

    def observe(self, data: Splits, correct: Tensor) -> Figure:
        return super().observe(replace(data, shifted=True), correct)

    def assess(self, subject: Subject) -> Assessment:
        trial, data = subject.trial, subject.data
        assert data.reserved is not None
        labelled, test = (
            split.divide(len(split), "halves")[0] for split in (data.reserved, data.test)
        )
        source, target = (Outputs.of(subject, split.x) for split in (labelled, test))
        right = source.predicted == labelled.y
        applies = not (obstacle := self._obstacle(trial.method, data, source, target))

        linear = linear_in_inputs(source, target)
        bound = partial(dis2, trial, (source, target), right, linear, self.concentration)
        error, parts, terms = bound(self.critics)
        errors = [(self.critics.name, coverage.BOUND if applies else coverage.COMPARISON, error)]
        for other in self.compare:
            errors.append((other.name, coverage.COMPARISON, bound(other)[0]))
        for name, estimate in self._estimates(source, labelled, target).items():
            errors.append((name, coverage.ESTIMATE, estimate))

        figures = [subject.source_accuracy(right)]
        if self.estimate:
            own = estimate_accuracy(source, right, target, trial.train.n_classes)
            figures += [
                Figure(
                    name=ESTIMATED,
                    unit="share",
                    value=own.value,
                    interval=own.interval,
                    note=own.why_none,
                ),
                Figure(name=SEPARATION, unit="ratio", value=own.separation),
            ]

        true = self.observe(data, subject.correct)  # the only use of the target's labels
        if true.value is not None:
            errors.append(("Target labels", coverage.TRUTH, 1 - true.value))
        caveats = []
        if not applies:
            caveats = [f"No certificate: {obstacle}"]
        elif error >= 1:
            caveats = ["The bound is vacuous."]
        unaudited = (
            _why_unranked(self.critics, trial, source, linear) if data.labelled else NO_LABELS
        )
        return Assessment(
            basis="conditional" if applies else None,
            bounds=[Bound(1 - error if applies else None, true.value, true.interval, parts)],
            n_audited=len(test) if data.labelled else 0,
            figures=figures,
            reports=[coverage.predicted_errors(errors)],
            caveats=caveats,
            replays=0,
            terms=terms,
            unaudited=unaudited if applies else "",
        )

    def explain(self, found: Assessment, position: int) -> str:
        bound = found.bounds[position]
        assert bound.certified is not None and bound.interval
        near = bound.certified <= bound.interval[1]
        return (
            f"The certificate is {bound.certified:.1%}, but the target labels give "
            f"{bound.attacked:.1%}: they differ from the classifier more than any critic did."
            + (" That is within the test set's own error." if near else "")
        )

    def tally(self, found: Assessment, data: Splits) -> Assessment:
        """Its witness is the accuracy that the table shows, whatever a record says."""
        true = super().tally(found, data).figures[0]
        bound = replace(
            found.bounds[0], attacked=true.value, interval=true.interval, on_sample=None
        )
        moved = drift_reports(data) if self.estimate else []
        reports = list({report.title: report for report in (*found.reports, *moved)}.values())
        return super().tally(replace(found, bounds=[bound], reports=reports), data)

    def headline(self, last: Bound) -> list[Figure]:
        certified, _, tightness = super().headline(last)
        gap = (
            None
            if last.certified is None or last.attacked is None
            else last.attacked - last.certified
        )
        return [certified, Figure(name="Gap", unit="share", value=gap), tightness]

    def _obstacle(self, method: Method, data: Splits, source: Outputs, target: Outputs) -> str:
        """Explains why DIS2 would be too small for this model, or returns "" if it applies."""
        if "target_training" in uses_of(method):
            return "training on the target hides the discrepancy that DIS2 measures."
        held_out = data.drawn_from and not data.maybe_seen
        if fitted_elsewhere(method) and not (self.unseen or held_out):
            return (
                "its weights may have been trained on the source examples behind the bound. "
                "If they were not, set the threat model's 'unseen: true'."
            )
        if not source.own_features or source.logits is None or target.logits is None:
            return ""  # some of its critics read its predictions, and so can imitate it
        features = torch.cat([source.features, target.features])
        if (share := unexplained(features, torch.cat([source.logits, target.logits]))) > NONLINEAR:
            return (
                f"{share:.0%} of the logits' variance is not linear in the features. Give what "
                "the last linear layer reads, with the rows in the same order."
            )
        return ""

    def _estimates(self, source: Outputs, labelled: Split, target: Outputs) -> dict[str, float]:
        if self.estimate or source.logits is None or target.logits is None:
            return {}
        logits, y = source.logits.cpu(), labelled.y
        scale = temperature(logits, y) if self.calibrate else 1
        error = float((source.predicted != y).double().mean())
        return estimates(
            (logits / scale).softmax(1), y, error, (target.logits.cpu() / scale).softmax(1)
        )

    def reports(self, sections: list[list[Row]]) -> list[Report]:
        several = len({row.identity for rows in sections for row in rows}) > 1
        return [
            *(super().reports(sections) if several else []),
            *coverage.coverage_reports(sections),
        ]


def _why_unranked(critics: Critics, trial: Trial, source: Outputs, linear: bool) -> str:
    """Explains why the board cannot give this row the critics of the others, or returns ""."""
    if critics.inputs == "logits" and not (linear and logits_follow_from_predictions(source)):
        return (
            "Not ranked: critics that read its scores would be of the method's own choosing. The "
            "scores must be linear in the suite's features and of like sizes, and it must "
            "predict every class."
        )
    if trial.skips_features:
        return "Not ranked: it takes raw inputs, so its critics do not read the suite's features."
    return ""
