"""What a reader should know about a row that was not refuted."""

from typing import Any

import torch
from torch import Tensor

from harness.intervals import clopper_pearson
from harness.method import ABSTAIN
from harness.per_example.audit import Audit, Finding


def audit_caveats(audit: Audit[Any], findings: list[Finding], crossed: list[Finding]) -> str:
    if not findings:
        return "Not audited: the suite asks for no audit examples."
    if audit.powerless:
        return (
            f"Not audited: at the level that a refutation needs, {audit.strict_alpha:.0e}, the "
            "method always abstains. Give it more samples."
        )
    notes = []
    if crossed:
        notes.append(
            f"Witnesses beat {len(crossed)} of {len(findings)} audited bounds, but too "
            "seldom once they were certified again on fresh draws: too little to refute."
        )
    if (searched := sum(finding.searched for finding in findings)) < len(findings):
        probed = sum(finding.probed for finding in findings)
        notes.append(
            f"The cap on refits was reached: of {len(findings)} examples, {searched} were "
            f"searched and {probed} had a bound probed."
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
