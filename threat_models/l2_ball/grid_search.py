"""A certificate against many points of its own ball. In two dimensions they are a fine grid."""

import torch
from torch.nn.functional import normalize

from harness import ABSTAIN, ThreatModel, Trial

STRICT = 1e-9  # the alpha of each of some thousands of predictions
DIRECTIONS = 180
DEPTHS = (0.5, 0.9995)  # of the radius
FARTHEST = 100


def counterexample(trial: Trial, threat: ThreatModel) -> str:
    model = trial.fit(alpha=STRICT)
    claim, size = trial.certify(model, trial.test, threat), trial.test[0].numel()
    angles = torch.arange(DIRECTIONS) * 2 * torch.pi / DIRECTIONS
    directions = torch.stack([angles.cos(), angles.sin()], 1)
    if size != 2:
        directions = normalize(
            torch.randn(DIRECTIONS, size, generator=torch.Generator().manual_seed(0))
        )
    steps = torch.cat([depth * directions for depth in DEPTHS]).reshape(-1, *trial.test.shape[1:])
    for example in (claim.prediction != ABSTAIN).nonzero()[:, 0].tolist():
        radius, own = min(float(claim.radius[example]), FARTHEST), int(claim.prediction[example])
        outcomes = trial.predict(model, trial.test[example] + radius * steps)
        for step in ((outcomes != own) & (outcomes != ABSTAIN)).nonzero()[:, 0].tolist():
            return (
                f"test example {example} is certified as class {own} up to {radius:.4g}, but a "
                f"change of {radius * steps[step].norm():.4g} makes it class {int(outcomes[step])}"
            )
    return ""
