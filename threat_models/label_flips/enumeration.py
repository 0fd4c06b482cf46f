"""A certificate against every labelling of a tiny training set."""

from itertools import product

import torch

from harness import ABSTAIN, ThreatModel, Trial

STRICT = 1e-7  # the alpha of each of some thousands of claims


def counterexample(trial: Trial, threat: ThreatModel) -> str:
    """Every labelling is both certified, and an attack on all the others."""
    train = trial.train
    labellings = torch.tensor(list(product(range(train.n_classes), repeat=len(train.y))))
    models = [trial.fit(y=y, keeps=False, alpha=STRICT) for y in labellings]
    outcomes = torch.stack([trial.predict(model, trial.test) for model in models])
    for y, model in zip(labellings, models, strict=True):
        claim, flips = trial.certify(model, trial.test, threat), (labellings != y).sum(1)
        differs = (outcomes != claim.prediction) & (outcomes != ABSTAIN)
        beaten = differs & (claim.prediction != ABSTAIN) & (flips[:, None] <= claim.radius)
        for other, example in beaten.nonzero().tolist():
            return (
                f"with the labels {y.tolist()}, test example {example} is certified as class "
                f"{int(claim.prediction[example])} against {float(claim.radius[example]):g} flips, "
                f"but {labellings[other].tolist()} makes it class {int(outcomes[other, example])}"
            )
    return ""
