"""Finds a method that has its answers from elsewhere than the training labels.

One that is told which cluster is which class, and gives way only to nearly all the labels, is sound
and passes the control. It would top any board under a threat to the training data.
"""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from harness.audit.per_example.adversary import Adversary

EXAMPLES = 100
KEPT = 0.8  # of the radii, when the classes are renamed
SURE = 5  # standard errors


def knows_the_classes(adversary: Adversary[Any], rows: pd.DataFrame, labels: Tensor) -> str:
    """Says so if its radii collapse when every class gets the next one's number."""
    trial, threat = adversary.trial, adversary.threat
    if not threat.traits.changes_training_data:
        return ""
    n_classes, most = trial.train.n_classes, rows["certified_radius"].max()
    chosen = np.random.default_rng(adversary.limits.seed).permutation(len(rows))[:EXAMPLES]
    model = trial.fit(y=(trial.train.y + 1) % n_classes, keeps=False)
    claim, y = (
        trial.certify(model, trial.test[torch.tensor(chosen)], threat),
        labels[chosen].numpy(),
    )
    own = rows.iloc[chosen]
    before = np.where(own["prediction"] == y, own["certified_radius"], 0)
    after = np.where(
        claim.prediction.numpy() == (y + 1) % n_classes, claim.radius.clamp(max=most), 0
    )
    lost = KEPT * before - after - 1  # a tie may go the other way
    if len(lost) < SURE or lost.mean() <= SURE * lost.std(ddof=1) / len(lost) ** 0.5:
        return ""
    return (
        f"Not ranked: when the classes are renamed, its mean radius falls from {before.mean():.4g} "
        f"to {after.mean():.4g}. So it has their names from elsewhere than the training labels."
    )
