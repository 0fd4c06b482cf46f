"""Finds a method that has its answers from elsewhere than the training labels.

One that is told which cluster is which class, and gives way only to nearly all the labels, is sound
and passes the control. It would top any board under a threat to the training data.
"""

from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.audit.per_example.adversary import Adversary
from harness.utils.intervals import Floats

EXAMPLES = 100
KEPT = 0.8  # of the radii, when the classes are renamed
SURE = 5  # standard errors
LEFT = 0.1  # of a class's radii, on labels that say nothing


def knows_the_classes(adversary: Adversary[Any], rows: pd.DataFrame, labels: Tensor) -> str:
    """Says so if its radii collapse when the classes are renamed, and survive random labels.

    A rule for ties can do both, but the second only for the one class that it favours.
    """
    trial, threat = adversary.trial, adversary.threat
    if not threat.traits.changes_training_data:
        return ""
    y, n_classes = trial.train.y, trial.train.n_classes
    stream = np.random.default_rng(adversary.limits.seed)
    chosen = stream.permutation(len(rows))[:EXAMPLES]
    own, truth = rows.iloc[chosen], labels[chosen].numpy()

    def radii(train_labels: Tensor, right: NDArray[np.int64]) -> Floats:
        model = trial.fit(y=train_labels, keeps=False)
        claim = trial.certify(model, trial.test[torch.tensor(chosen)], threat)
        radius = claim.radius.clamp(max=rows["certified_radius"].max()).numpy()
        return np.where(claim.prediction.numpy() == right, radius, 0)

    before = np.where(own["prediction"] == truth, own["certified_radius"], 0)
    after = radii((y + 1) % n_classes, (truth + 1) % n_classes)
    lost = KEPT * before - after - 1
    if len(lost) < SURE or lost.mean() <= SURE * lost.std(ddof=1) / len(lost) ** 0.5:
        return ""
    unlearned = radii(y.new_tensor(stream.permutation(len(y)) % n_classes), truth)
    if np.count_nonzero(np.bincount(truth, unlearned - LEFT * before) > 0) < 2:
        return ""
    return (
        f"Not ranked: when the classes are renamed, its mean radius falls from {before.mean():.4g} "
        f"to {after.mean():.4g}, and on random labels it is still right. So it has the classes "
        "from elsewhere than the training labels."
    )
