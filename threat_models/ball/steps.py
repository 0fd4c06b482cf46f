"""The steps of a walk in a ball: along the scores, down the radius, or towards the rival's data."""

from collections.abc import Iterator

import torch
from torch import Tensor

from harness import Stride, Target
from harness.threat_models.ball.norms import Norm

CLIMBS = 8  # of projected gradient ascent, within one step
MOST_DIFFERENCES = 1024  # inputs, up to which the radius is differentiated numerically
POOL = 2000  # training examples of a class, among which the nearest are found


def lead_slopes(target: Target, point: Tensor, rivals: Tensor) -> tuple[Tensor, Tensor] | None:
    """Each rival's lead at this point, with its gradient, if the model's scores have one."""
    points = point.expand(len(rivals), *point.shape).clone().requires_grad_()
    with torch.enable_grad():
        scores = target.scores(points)
        if scores is None or not scores.requires_grad:
            return None
        leads = (
            scores.gather(1, rivals[:, None].to(scores.device))[:, 0] - scores[:, target.prediction]
        )
        (slopes,) = torch.autograd.grad(leads.sum(), points, materialize_grads=True)
    return (leads.detach(), slopes.nan_to_num(0, 0, 0)) if slopes.any() else None


def ball_steps(stride: Stride[Tensor], norm: Norm, class_means: Tensor) -> Iterator[Tensor]:
    target, size, x = stride.target, stride.size, stride.target.x
    point = x if stride.witness is None else norm.clip(x + stride.witness)
    change, rival = point - x, torch.tensor([stride.rival], device=x.device)

    def along(slope: Tensor) -> Iterator[Tensor]:
        way = norm.steepest(slope.view_as(x).to(x).nan_to_num(0, 0, 0))
        yield change + size * way
        if stride.witness is not None:  # the whole change, aimed anew
            yield (norm.length(change) + size) * way

    if found := lead_slopes(target, point, rival):
        way = norm.steepest(found[1][0])
        for climb in range(CLIMBS):
            if ahead := lead_slopes(target, norm.clip(point + size * way), rival):
                way = norm.project(way + 2 / (climb + 2) * norm.steepest(ahead[1][0]))
        yield change + size * way
        yield from along(found[1][0])
    elif x.numel() <= MOST_DIFFERENCES and not target.probabilistic:
        nudges = 0.1 * size * torch.eye(x.numel()).to(x).view(-1, *x.shape)
        ahead_of, behind = (stride.radii(norm.clip(point + side * nudges)) for side in (1, -1))
        yield from along(behind - ahead_of)
    yield from along(class_means[stride.rival] - class_means[target.prediction])
    theirs, ours = (_nearest(target, point, label) for label in (stride.rival, target.prediction))
    for other in theirs if len(ours) else ():
        yield from along(other - ours[0])
        yield change + size * norm.project((other - point) / size)
    if stride.witness is not None:
        yield from along(change)
    for _ in range(x.numel().bit_length()):
        noise = torch.randn(x.shape, generator=stride.generator, device="cpu").to(x)
        yield change + size * norm.steepest(noise)


def _nearest(target: Target, point: Tensor, label: int) -> Tensor:
    train = target.train
    pool = train.x[(train.y == label).nonzero()[:POOL, 0]].to(point).view(-1, *point.shape)
    return pool[(pool - point).flatten(1).norm(dim=1).argsort()[:2]].nan_to_num()
