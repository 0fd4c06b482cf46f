"""Critics that the disagreement loss misses: the classifier, tilted along the shift.

If the target is the source moved aside, agreeing on one and disagreeing on the other pull the
weights opposite ways, and training ends near 0. A good critic then keeps the classifier's logits,
and adds to one class a multiple of a direction that tells the domains apart.
"""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from harness.threat_models.unlabeled_target.critics import CriticProblem, Disagreements, Sample

RIDGES = (0.01, 1.0, 100.0)  # from Fisher's discriminant to the difference of the means
TILTS = [2 ** (step / 2) for step in range(-14, 11)]  # in deviations of the logits


def strongest_tilt(problem: CriticProblem, logits: tuple[Tensor, Tensor]) -> Disagreements:
    """Returns the best tilted critic. `logits` are held out; training halves choose directions."""
    source, target = (sample.x.double() for sample in problem.train)
    scatter = (source.T.cov(correction=0) + target.T.cov(correction=0)) / 2
    best = Disagreements()
    for ridge in RIDGES:
        penalty = ridge * torch.eye(len(scatter), device=scatter.device)
        direction = torch.linalg.solve(scatter + penalty, target.mean(0) - source.mean(0))
        along = torch.cat([source, target]) @ direction
        if not (spread := float(along.std())):
            continue
        direction, centre = direction / spread, (source @ direction).mean() / spread
        steps = [sample.x.double() @ direction - centre for sample in problem.held]
        for tilt in (sign * tilt for tilt in TILTS for sign in (1, -1)):
            marks = (
                _differing(sample, own, tilt * step)
                for sample, own, step in zip(problem.held, logits, steps, strict=True)
            )
            best = problem.stronger(best, problem.strongest(*marks))
    return best


def _differing(sample: Sample, logits: Tensor, added: Tensor) -> Tensor:
    """Marks, for each class, the predictions that are changed by adding `added` to its logit."""
    own = one_hot(sample.predicted.clamp(min=0), logits.shape[1]).bool()
    top, rival = logits[own][:, None], logits.masked_fill(own, -torch.inf).amax(1, keepdim=True)
    tilted = logits + added[:, None]
    changed = torch.where(own, tilted < rival, tilted > top) | (sample.predicted < 0)[:, None]
    return changed.T
