"""The attack on scores: climb a rival's lead on a sphere, whose radius grows while the prediction
stands and shrinks once it falls (after Rony et al., 2019).

A smoothed classifier's scores are ln(mean softmax) over fresh noise, as in Salman et al., 2019.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from harness.threat_models.l2_ball.rays import Ray, length, unit

RIVALS = 3
STEPS = 40

Scores = Callable[[Tensor], Tensor]  # of one change to the input


def gradient_attack(scores: Scores, zero: Tensor, prediction: int) -> Ray | None:
    with torch.no_grad():
        ranking = scores(zero).argsort(descending=True).tolist()
    rivals = [rival for rival in ranking if rival != prediction][:RIVALS]
    rays = filter(None, (_towards(scores, zero, prediction, rival) for rival in rivals))
    return min(rays, key=lambda ray: ray.reach, default=None)


def _towards(scores: Scores, zero: Tensor, prediction: int, rival: int) -> Ray | None:
    ray = None
    for step in range(STEPS):
        change = (ray.reach * ray.direction if ray else zero.clone()).requires_grad_()
        with torch.enable_grad():
            values = scores(change)
            lead = values[rival] - values[prediction]
        if not lead.requires_grad:
            return None
        (slope,) = torch.autograd.grad(lead, change, materialize_grads=True)
        if not (0 < length(slope) < math.inf and lead.isfinite()):
            break
        if ray is None:  # where the boundary would be, were the scores linear
            ray = Ray(unit(slope), max(abs(lead.item()), 1e-6) / length(slope))
            continue
        fade = (1 + math.cos(math.pi * step / STEPS)) / 2
        growth = 1.01 + 0.25 * fade
        ray = Ray(
            unit(ray.direction + (0.03 + 0.5 * fade) * unit(slope)),
            ray.reach * growth if values.argmax() == prediction else ray.reach / growth,
        )
    return ray
