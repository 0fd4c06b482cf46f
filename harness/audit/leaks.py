"""Finds what would carry the clean training labels into a replay that has changed them."""

import math

import torch

from harness.contracts.kinds import Kind, nested
from harness.contracts.method import Method
from harness.contracts.splits import Splits
from harness.contracts.threat import ThreatModel
from harness.networks import Network

LOG_UNLIKELY = math.log(1e-3)  # that groups are refused although they owe nothing to the labels


def undeclared_weights(method: Method, threat: ThreatModel) -> str:
    """Why the method gets no certificate, if it loads weights that may know the attacked labels."""
    for part in nested(Kind, method) if threat.changes_training_data else ():
        if isinstance(part, Network):
            loads, declared = part.checkpoint or part.has_weights, part.label_free
            remedy = "set the network's 'label_free: true'"
        else:
            loads, remedy = part.files(), "register the method with uses=['outside_weights']"
            declared = any("outside_weights" in m.declaration.uses for m in nested(Method, method))
        if loads and not declared:
            return (
                f"No certificate: its {part.kind} loads weights that may have been trained on the "
                f"labels under attack, and no replay can change those. If they were not, {remedy}."
            )
    return ""


def group_made_of_labels(data: Splits) -> str | None:
    """The name of a group that lacks more classes than chance explains, if there is one."""
    if (group := data.train.group) is None or data.regression:
        return None
    y, n_classes = data.train.y, len(data.class_names)
    counts = torch.bincount(group * n_classes + y, minlength=len(data.group_names) * n_classes)
    counts = counts.view(-1, n_classes).double()
    shares = counts.sum(0) / len(y)
    for name, row in zip(data.group_names, counts, strict=True):
        # If groups were independent of labels, n rows would stay within m given classes with
        # probability share^n. The union is over groups and sets of m classes.
        present = row > 0
        sets = len(counts) * math.comb(n_classes, int(present.sum()))
        if row.any() and math.log(sets) + row.sum() * shares[present].sum().log() < LOG_UNLIKELY:
            return name
    return None
