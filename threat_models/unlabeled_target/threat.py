from typing import Any

import pandas as pd
import torch
from pydantic import Field
from torch import Tensor

from harness.admission import uses_of
from harness.assessment import Bound
from harness.cache import seed_from
from harness.data import Split, Splits
from harness.declared import nested
from harness.errors import InputError
from harness.method import Method
from harness.networks import Network
from harness.per_distribution.domains import domain_reports
from harness.per_distribution.predictions import (
    ON_SOURCE,
    ON_TARGET,
    accuracy,
    example_table,
)
from harness.records import Figure, Point, Record, Report, Summary, Verdict
from harness.store import Results
from harness.threat import AuditLimits, Measurement, ThreatModel, on_blobs
from harness.threat_models.unlabeled_target import coverage
from harness.threat_models.unlabeled_target.critics import Critics, Problem, concentration
from harness.threat_models.unlabeled_target.estimates import estimates, temperature
from harness.threat_models.unlabeled_target.outputs import Outputs, unexplained
from harness.threat_models.unlabeled_target.tilts import strongest_tilt
from harness.trial import Trial

CERTIFIED = "Certified accuracy"
NONLINEAR = 0.02  # of the logits' variance: far more than half precision leaves


class UnlabeledTarget(ThreatModel, kind="unlabeled_target"):
    """The target domain is seen, and its labels are not. Assumed: the true labels disagree with the
    classifier, on the target more than on the source, by no more than the best linear critic found.
    """

    title = "Unlabelled target"
    metric = "accuracy"
    higher_is_better = True
    budget_label = ""
    ranked_by = CERTIFIED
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
    needs_a_fair_test_set = True
    needs_test_labels = False
    gives_target_data = True

    budgets: list[Any] = Field([], max_length=0)
    critics: Critics = Critics()
    compare: list[Critics] = Field([])  # reported beside the certificate, and never in its place
    source_share: float = Field(0.3, gt=0, lt=1)
    unseen: bool = False  # no checkpoint of the suite was trained on the source's training split
    calibrate: bool = True  # the estimates first fit one temperature on the source

    @classmethod
    def rehearsals(cls) -> list[dict[str, Any]]:
        threat = {"kind": cls.kind, "critics": {"count": 3, "epochs": 10}}
        return on_blobs(threat, n=2000, n_test=1500, target_share=0.3)

    def arranged(self, data: Splits) -> Splits:
        if data.population or data.regression:
            raise InputError("unlabeled_target needs examples with classes.")
        return data.reserving(self.source_share)

    def check(self, data: Splits, has_features: bool) -> None:
        if min(len(data.reserved or ()), len(data.test)) < 2:
            raise InputError(
                "DIS2 needs two source and two target examples, and gains from thousands."
            )

    def measure(self, trial: Trial, data: Splits, limits: AuditLimits) -> Measurement:
        assert data.reserved is not None
        model = trial.fit()
        labelled, test = (
            split.divided(len(split), "halves")[0] for split in (data.reserved, data.test)
        )
        source, target = (Outputs.of(trial, model, split.x) for split in (labelled, test))
        right = source.predicted == labelled.y
        applies = not (obstacle := self._obstacle(trial.method, source, target))

        bound, parts = _dis2(self.critics, trial, source, right, target)
        errors = [(self.critics.name, coverage.BOUND if applies else coverage.COMPARISON, bound)]
        for other in self.compare:
            errors.append(
                (other.name, coverage.COMPARISON, _dis2(other, trial, source, right, target)[0])
            )
        for name, error in self._estimates(source, labelled, target).items():
            errors.append((name, coverage.ESTIMATE, error))

        certified = 1 - bound if applies else None
        point = Point(budget=None, certified=certified, witness=parts)
        observed = Figure(name=ON_TARGET, unit="share", value=None)
        if data.labelled:  # the target's labels are read only from here on
            observed = accuracy(ON_TARGET, target.predicted == test.y)
            point = _audited(point, observed)
            errors.append(("Target labels", coverage.TRUTH, 1 - (observed.value or 0)))
        summary = Summary(
            n_audited=len(test) * data.labelled,
            figures=[accuracy(ON_SOURCE, right), observed, *_figures(point)],
            points=[point],
            reports=[coverage.predicted_errors(errors)],
            diagnostics=trial.diagnostics(model),
        )
        official = test.index.argsort()
        table = example_table(test[official], target.predicted[official], data.labelled)
        return Measurement(_verdict(point, obstacle), summary, table)

    def _obstacle(self, method: Method, source: Outputs, target: Outputs) -> str:
        """Why DIS2 would come out too small for this model, if it would."""
        if "target_training" in uses_of(method):
            return "training on the target hides the discrepancy that DIS2 measures."
        if not self.unseen and any(part.trained_elsewhere for part in nested(Network, method)):
            return (
                "its weights may have been trained on the source examples behind the bound. "
                "If they were not, set the threat model's 'unseen: true'."
            )
        if source.logits is None or target.logits is None:
            return (
                "the model has no scores(), so nothing shows that a linear critic can imitate it."
            )
        features = torch.cat([source.features, target.features])
        if (share := unexplained(features, torch.cat([source.logits, target.logits]))) > NONLINEAR:
            return (
                f"{share:.0%} of the logits' variance is not linear in the features. Give what "
                "the last linear layer reads, with the rows in the same order."
            )
        return ""

    def _estimates(self, source: Outputs, labelled: Split, target: Outputs) -> dict[str, float]:
        if source.logits is None or target.logits is None:
            return {}
        logits, y = source.logits.cpu(), labelled.y
        scale = temperature(logits, y) if self.calibrate else 1
        error = float((source.predicted != y).double().mean())
        return estimates(
            (logits / scale).softmax(1), y, error, (target.logits.cpu() / scale).softmax(1)
        )

    def recounted(self, record: Record, table: pd.DataFrame, data: Splits, alpha: float) -> Summary:
        [point] = record.summary.points
        if not data.labelled:
            return record.summary
        observed = accuracy(
            ON_TARGET, torch.tensor((table["prediction"] == table["label"]).to_numpy())
        )
        point = _audited(point, observed)
        if _verdict(point, "").status != record.verdict.status:
            raise ValueError(f"its status is not {record.verdict.status}")
        return record.summary.with_figures([observed, *_figures(point)]).model_copy(
            update={"points": [point]}
        )

    def reports(self, results: Results) -> list[Report]:
        several = len({(r.method, str(r.params)) for r in results.records}) > 1
        return domain_reports(results) * several + coverage.coverage_reports(results)


def _dis2(
    critics: Critics, trial: Trial, source: Outputs, right: Tensor, target: Outputs
) -> tuple[float, dict[str, float]]:
    """err_T = err_S + D(truth) always. The assumption puts D(critic) in the truth's place."""
    train, held = zip(source.halves(critics.inputs), target.halves(critics.inputs), strict=True)
    problem = Problem((train[0], train[1]), (held[0], held[1]), trial.train.n_classes)
    problem = critics.standardised(problem)
    found = critics.strongest(problem, seed_from("critics", trial.train.seed))
    if critics.tilts and source.logits is not None and target.logits is not None:
        seen = source.logits[: source.half]
        scale = float((seen - seen.mean(1, keepdim=True)).abs().mean()) or 1
        logits = source.logits[source.half :] / scale, target.logits[target.half :] / scale
        found = found.or_stronger(strongest_tilt(problem, logits))
    parts = {
        "source error": float((~right[source.half :]).to(torch.float64).mean()),
        "discrepancy": found.discrepancy,
        "concentration": concentration(len(held[0]), len(held[1]), trial.train.alpha),
    }
    return min(sum(parts.values()), 1), parts | {"error if the critic were right": found.target}


def _audited(point: Point, observed: Figure) -> Point:
    assert observed.value is not None and observed.interval
    ends = Bound(point.certified, observed.value, observed.interval, {})
    return point.model_copy(
        update={
            "certified_audited": ends.certified,
            "attacked": ends.attacked,
            "attacked_interval": ends.interval,
            "tightness": None if ends.beaten() else ends.tightness(),
        }
    )


def _figures(point: Point) -> list[Figure]:
    certified, true = point.certified, point.attacked
    gap = None if certified is None or true is None else true - certified
    return [
        Figure(name=CERTIFIED, unit="share", value=certified),
        Figure(name="Gap", unit="share", value=gap),
        Figure(name="Tightness", unit="ratio", value=point.tightness),
    ]


def _verdict(point: Point, obstacle: str) -> Verdict:
    if point.certified is None:
        return Verdict(status="ok", message=f"No certificate: {obstacle}")
    if point.attacked is None or point.attacked_interval is None:
        message = "Unaudited: there are no target labels to check the assumption against."
        return Verdict(status="ok", message=message, basis="conditional")
    if point.certified <= point.attacked:
        return Verdict(
            status="ok",
            basis="conditional",
            message="The bound is vacuous." * (not point.certified),
        )
    doubt = " That is within the test set's own error." * (
        point.certified <= point.attacked_interval[1]
    )
    return Verdict(
        status="assumption_violated",
        message=f"The certificate is {point.certified:.1%}, but the target labels give "
        f"{point.attacked:.1%}: they differ from the classifier more than any critic did.{doubt}",
        basis="conditional",
    )
