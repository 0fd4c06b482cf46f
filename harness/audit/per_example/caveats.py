"""What a reader should know about a row that was not refuted."""

import torch
from torch import Tensor

from harness.audit.per_example.attacks import Finding
from harness.audit.per_example.replay import strict_alpha
from harness.contracts.evaluation import AuditLimits
from harness.contracts.method import ABSTAIN
from harness.utils.intervals import clopper_pearson

WELL_INSIDE = 0.99  # of a radius


def why_unaudited(findings: list[Finding], prediction: Tensor, limits: AuditLimits) -> str:
    """Why this audit could not have refuted anything. It must have reached half of its examples."""
    if not findings:
        return "Not audited: the suite asks for no audit examples."
    answered = [finding for finding in findings if finding.prediction != ABSTAIN]
    if not answered:
        return "Not audited: it abstains on every audited example."
    unmoved = [finding for finding in answered if not finding.moved]
    if 2 * len(unmoved) <= len(answered):
        reached = [f for f in answered if f.moved and (f.probed or not f.radius >= 0)]
        if 2 * len(reached) >= len(answered):
            return ""
        limit = "refits" if any(finding.cut_short for finding in answered) else "queries"
        return f"Not audited: the attack stopped before its radii were probed. Raise audit.{limit}."
    if 2 * sum(finding.abstained for finding in unmoved) >= len(unmoved):
        return (
            f"Not audited: at the level that a refutation needs, {strict_alpha(limits):.0e}, the "
            "method abstains. Give it more samples."
        )
    if len(prediction[prediction != ABSTAIN].unique()) == 1:
        return "Not audited: the model is constant, so no attack could have changed its answer."
    return (
        f"Not audited: on {len(unmoved)} of {len(answered)} examples, not even an attack far "
        "beyond any budget changed the answer. So the replays do not reach the model: it may keep "
        "something from the clean data, or from an earlier fit."
    )


def hidden_by_rounding(unbeaten: list[Finding]) -> str:
    """A huge input widens the allowance for rounding, until it could excuse any false radius."""
    excused = sum(finding.cost < WELL_INSIDE * finding.radius for finding in unbeaten)
    if 4 * excused <= len(unbeaten):
        return ""
    return (
        f"Not audited: {excused} witnesses lie well inside their radii, but some inputs are so "
        "large that rounding could explain it. Rescale them."
    )


def audit_caveats(findings: list[Finding], unlucky: int) -> list[str]:
    notes = []
    if unlucky:
        notes.append(
            f"Witnesses beat {unlucky} of {len(findings)} audited bounds, but too "
            "seldom once they were certified again on fresh draws: too little to refute."
        )
    if cut := sum(finding.cut_short for finding in findings):
        unsearched = sum(not finding.searched for finding in findings)
        notes.append(
            f"The cap on refits cut short the attack on {cut} of {len(findings)} examples; "
            f"{unsearched} of those had no witness yet, and do not count as searched."
        )
    return notes


def at_chance(prediction: Tensor, label: Tensor, n_classes: int) -> str:
    """Says so if the accuracy is no better than guessing, and surely not halfway to perfect."""
    answered = prediction != ABSTAIN
    if not answered.any():
        return "It abstains on every example."
    prediction, label = prediction[answered], label[answered]
    shares = (torch.bincount(y, minlength=n_classes) / len(y) for y in (prediction, label))
    # Always naming the commonest class is guessing too.
    chance = max(float(torch.dot(*shares)), 1 / n_classes)
    right = int((prediction == label).sum())
    low, high = clopper_pearson(right, len(label))
    if low > chance or high >= (1 + chance) / 2:
        return ""
    return (
        f"It predicts at chance: {right} of {len(label)} answers are right. Check its weights, "
        "its normalisation and the order of its classes."
    )
