"""What a reader should know about a row that was not refuted."""

import torch
from torch import Tensor

from harness.audit.per_example.replay import Finding, strict_alpha
from harness.contracts.method import ABSTAIN
from harness.contracts.threat import AuditLimits
from harness.utils.intervals import clopper_pearson


def powerless(findings: list[Finding]) -> bool:
    """Whether every replay abstained, which would look like a failed attack."""
    return not any(finding.decisive or finding.witness for finding in findings)


def audit_caveats(findings: list[Finding], beaten: int, limits: AuditLimits) -> str:
    if not findings:
        return "Not audited: the suite asks for no audit examples."
    if powerless(findings):
        return (
            f"Not audited: at the level that a refutation needs, {strict_alpha(limits):.0e}, the "
            "method always abstains. Give it more samples."
        )
    notes = []
    if beaten:
        notes.append(
            f"Witnesses beat {beaten} of {len(findings)} audited bounds, but too "
            "seldom once they were certified again on fresh draws: too little to refute."
        )
    if cut := sum(finding.cut_short for finding in findings):
        unsearched = sum(not finding.searched for finding in findings)
        notes.append(
            f"The cap on refits cut short the attack on {cut} of {len(findings)} examples; "
            f"{unsearched} of those had no witness yet, and do not count as searched."
        )
    return " ".join(notes)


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
