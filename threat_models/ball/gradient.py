"""The attack on scores: climb a rival's lead on a sphere, whose radius grows while the prediction
stands and shrinks once it falls (after Rony et al., 2019).

A smoothed classifier's scores are ln(mean softmax) over fresh noise, as in Salman et al., 2019.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from harness.threat_models.ball.norms import Norm
from harness.threat_models.ball.rays import Ray

RIVALS = 3
STEPS = 40

Scores = Callable[[Tensor], Tensor]  # of one input


def gradient_attack(scores: Scores, x: Tensor, prediction: int, norm: Norm) -> Ray | None:
    with torch.no_grad():
        ranking = scores(x).argsort(descending=True).tolist()
    rivals = [rival for rival in ranking if rival != prediction][:RIVALS]
    rays = filter(None, (_towards(scores, x, prediction, rival, norm) for rival in rivals))
    return min(rays, key=lambda ray: ray.reach, default=None)


def _towards(scores: Scores, x: Tensor, prediction: int, rival: int, norm: Norm) -> Ray | None:
    ray = None
    for step in range(STEPS):
        # The gradient is taken after clipping, or a value at the end of its range would stay there.
        point = (norm.clip(x + ray.reach * ray.direction) if ray else x.clone()).requires_grad_()
        with torch.enable_grad():
            values = scores(point)
            lead = values[rival] - values[prediction]
        if not lead.requires_grad:
            return None
        (slope,) = torch.autograd.grad(lead, point, materialize_grads=True)
        if not (0 < norm.length(slope) < math.inf and lead.isfinite()):
            break
        uphill = norm.steepest(slope)
        if ray is None:  # where the boundary would be, were the scores linear
            ray = Ray(uphill, max(abs(lead.item()), 1e-6) / float((uphill.double() * slope).sum()))
            continue
        fade = (1 + math.cos(math.pi * step / STEPS)) / 2
        growth = 1.01 + 0.25 * fade
        ray = Ray(
            norm.project(ray.direction + (0.03 + 0.5 * fade) * uphill),
            ray.reach * growth if values.argmax() == prediction else ray.reach / growth,
        )
    return ray
