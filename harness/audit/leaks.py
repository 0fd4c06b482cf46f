"""Finds what would carry the clean training labels into a replay that has changed them."""

import math
from contextlib import suppress

import torch

from harness.contracts.kinds import Kind, find_parts
from harness.contracts.method import Method
from harness.contracts.splits import Splits
from harness.contracts.threat import ThreatModel
from harness.contracts.trial import Trial
from harness.networks import Network
from harness.utils.cache import seed_from

LOG_UNLIKELY = math.log(1e-3)  # that groups are refused although they owe nothing to the labels


def undeclared_weights(method: Method, threat: ThreatModel) -> str:
    """Why the method gets no certificate, if it loads weights that may know the attacked labels."""
    for part in find_parts(Kind, method) if threat.traits.changes_training_data else ():
        if isinstance(part, Network):
            loads, declared = bool(part.checkpoint) or part.has_weights, part.label_free
            remedy = "set the network's 'label_free: true'"
        else:
            loads, remedy = bool(part.files()), "register the method with uses=['outside_weights']"
            declared = any(
                "outside_weights" in m.declaration.uses for m in find_parts(Method, method)
            )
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


def fit_on_random_labels(trial: Trial) -> None:
    """Goes before the clean fit, so that whatever a method keeps from its first fit, such as a
    cache whose key leaves out the labels, knows nothing of the clean ones.
    """
    train = trial.train
    generator = torch.Generator().manual_seed(seed_from("random labels", train.seed))
    y = torch.randint(train.n_classes, train.y.shape, generator=generator, device="cpu")
    with suppress(Exception):  # if it matters, the clean fit fails too
        trial.fit(y=y.to(train.y.device), keeps=False)
