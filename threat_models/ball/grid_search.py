"""A certificate against many points of its own ball. In two dimensions they are a fine grid."""

import torch
from torch import Tensor

from harness import ABSTAIN, FALSE_ACCUSATION, Model, ThreatModel, Trial
from harness.threat_models.ball.norms import Norm

STRICT = FALSE_ACCUSATION / 1e5  # the alpha of each of some thousands of predictions
DIRECTIONS = 180
DEPTHS = (0.5, 0.9995)  # of the radius
DESCENTS = 2  # examples, each of which takes a certificate per input
FARTHEST = 100
ROUNDING = 1e-5  # what float32 may move a boundary by, over the size of the input


def counterexample(trial: Trial, threat: ThreatModel, norm: Norm) -> str:
    model = trial.fit(alpha=STRICT)
    claim = trial.certify(model, trial.test, threat)
    exact = claim.basis == "deterministic"
    for example in (claim.prediction != ABSTAIN).nonzero()[:, 0].tolist():
        radius, own = min(float(claim.radius[example]), FARTHEST), int(claim.prediction[example])
        x = trial.test[example]
        # Predictions that sample are expensive, and calibration tests those radii more finely.
        directions = [_around(x, DIRECTIONS if exact else DIRECTIONS // 10), trial.test - x]
        if exact and example < DESCENTS:
            directions.append(_descent(trial, model, threat, x, radius))
        rows = torch.cat([each.flatten(1) for each in directions])
        # A linear function falls most at a corner of a cube, where no grid of directions may point.
        unit = torch.stack([way(row) for way in (norm.unit, norm.steepest) for row in rows])
        inside = max(radius - ROUNDING * norm.length(x), 0)
        steps = torch.cat([depth * inside * unit.unique(dim=0) for depth in DEPTHS]).view(
            -1, *x.shape
        )
        outcomes = trial.predict(model, norm.clip(x + steps))
        for step in ((outcomes != own) & ((outcomes != ABSTAIN) | exact)).nonzero()[:, 0].tolist():
            answer = "abstain" if outcomes[step] == ABSTAIN else f"class {int(outcomes[step])}"
            return (
                f"test example {example} is certified as class {own} up to {radius:.4g}, but a "
                f"change of {norm.length(steps[step]):.4g} makes it {answer}"
            )
    return ""


def _around(x: Tensor, count: int) -> Tensor:
    if x.numel() != 2:
        return torch.randn(count, x.numel(), generator=torch.Generator().manual_seed(0)).to(x)
    angles = torch.arange(count) * 2 * torch.pi / count
    return torch.stack([angles.cos(), angles.sin()], 1).to(x)


def _descent(trial: Trial, model: Model, threat: ThreatModel, x: Tensor, radius: float) -> Tensor:
    """The direction in which the radius falls fastest.

    For any multiple of the true radius, it points at the nearest boundary, in any dimension.
    """
    steps = 0.01 * radius * torch.eye(x.numel()).to(x).view(-1, *x.shape)
    return (radius - trial.certify(model, x + steps, threat).radius).nan_to_num(0, 0, 0).to(x)[None]
