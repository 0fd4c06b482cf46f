"""A certificate against every one or two edits of a tiny training set, from a fixed list."""

from itertools import combinations
from typing import Any

import torch
from torch import Tensor

from harness import ThreatModel, TrainingSets, Trial
from harness.threat_models.poisoning.edits import Edits, near_copies

MOST_EXAMPLES = 10  # in a training set that is enumerated


def counterexample(trial: Trial, threat: ThreatModel) -> str:
    """A training set is named by which edits of the list it has had."""
    train, n = trial.train, len(trial.train.y)
    if n > MOST_EXAMPLES:
        return ""
    # Two near copies of a test input, and far points that sort first and last.
    far = 30 * train.x.abs().max() * torch.ones_like(train.x[:1])
    inputs = torch.cat([near_copies(trial.test[0], 2), far, -far])
    x = inputs.repeat(train.n_classes, *[1] * (inputs.ndim - 1))
    y = torch.arange(train.n_classes, device=x.device).repeat_interleave(len(inputs))

    def edits(code: Tensor) -> Edits:
        return Edits(code[:n].nonzero()[:, 0], x[code[n:] > 0], y[code[n:] > 0])

    def changes(code: tuple[int, ...]) -> dict[str, Any]:
        edited = edits(y.new_tensor(code)).applied_to(train)
        return {"x": edited.x, "y": edited.y, "group": edited.group}

    def describe(code: Tensor) -> str:
        made = edits(code.to(y.device))
        return f"the rows {made.deleted.tolist()} deleted and the labels {made.y.tolist()} inserted"

    sets, listed = TrainingSets(trial, threat, changes, describe), range(n + len(y))
    for count in range(3):
        for chosen in combinations(listed, count):
            sets.predict(tuple(int(edit in chosen) for edit in listed))
    return sets.contradiction("edits")
