"""An estimate of the accuracy on the target, with an interval. It is no certificate.

A logistic regression learns on the source when the model is right, from its confidence, its answer
and its features. The estimate is that regression's mean on the target.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from harness import clopper_pearson
from harness.threat_models.unlabeled_target.outputs import Outputs, narrow

WIDEST = 256  # features
PENALTY = 333  # on the squared weights, against the sum of the losses
# Confidence and the answer are scaled up, so that the penalty falls mostly on the features.
CONFIDENCE, ANSWER = 15, 3
MOST_ANSWERS = 20  # classes, beyond which the answer is left out
# No estimate sees a change in the labels. On the shifts of benchmarks/target_accuracy.py, the error
# that this causes is about proportional to the separation, and this is its factor.
UNSEEN = 0.11
TOO_FAR = 0.9  # of the separation
FEWEST = 30  # examples of either domain


@dataclass(frozen=True)
class Estimate:
    separation: float | None  # 0 if the domains cannot be told apart, and 1 if they always can
    value: float | None = None
    interval: tuple[float, float] | None = None
    why_none: str = ""


def estimate_accuracy(source: Outputs, right: Tensor, target: Outputs, n_classes: int) -> Estimate:
    if min(len(source.predicted), len(target.predicted)) < FEWEST:
        return Estimate(None, why_none=f"an estimate needs {FEWEST} examples of each domain")
    on_source, on_target = _evidence(source, target, n_classes)
    if (apart := separation(on_source, on_target)) > TOO_FAR:
        return Estimate(apart, why_none="the target lies too far from the labelled examples")
    hits, count = int(right.sum()), len(right)
    chance = (on_target @ _logistic(on_source, right.double())).sigmoid()
    value, (low, high) = float(chance.mean()), clopper_pearson(hits, count)
    # The source's sampling error, that of the target's own labels, and what cannot be seen.
    own = 1.96 * math.sqrt(float((chance * (1 - chance)).mean()) / len(chance))
    below, above = (math.hypot(end - hits / count, own, UNSEEN * apart) for end in (low, high))
    return Estimate(apart, value, (max(value - below, 0), min(value + above, 1)))


def separation(source: Tensor, target: Tensor) -> float:
    """The total variation distance that Fisher's discriminant shows, on rows that it did not see.

    It also reads each column's size, and so sees a change of spread.
    """
    first, second = (torch.cat([x, x.abs()], 1) for x in (source, target))
    scale = torch.cat([first, second]).std(0).clamp(min=1e-9)
    first, second, found = first / scale, second / scale, 0.0
    for fold in (0, 1):
        a, b = first[fold::2], second[fold::2]
        ridge = (0.01 + a.shape[1] / min(len(a), len(b))) * torch.eye(a.shape[1], device="cpu")
        direction = torch.linalg.solve((a.T.cov() + b.T.cov()) / 2 + ridge, b.mean(0) - a.mean(0))
        values, order = (torch.cat([a, b]) @ direction).sort()
        gains = torch.where(order < len(a), 1 / len(a), -1 / len(b)).cumsum(0)
        above = [x[1 - fold :: 2] @ direction > values[gains.argmax()] for x in (first, second)]
        found += float(above[1].double().mean() - above[0].double().mean()) / 2
    return max(found, 0)


def _evidence(source: Outputs, target: Outputs, n_classes: int) -> tuple[Tensor, Tensor]:
    """For each example, what its chance of being right is told from, and a constant 1."""
    count = len(source.predicted)

    def standard(x: Tensor) -> Tensor:
        deviation = x[:count].std(0)
        return ((x - x[:count].mean(0)) / deviation.where(deviation > 0, 1e-9)).clamp(-4, 4)

    features = standard(torch.cat([source.features, target.features]).cpu())
    answer = torch.cat([source.predicted, target.predicted]).clamp(min=0)
    columns = [standard(narrow(features, WIDEST)) if features.shape[1] > WIDEST else features]
    if n_classes <= MOST_ANSWERS:
        columns.append(ANSWER * one_hot(answer, n_classes))
    if source.logits is not None and target.logits is not None:
        logits = torch.cat([source.logits, target.logits]).cpu()
        others = logits.scatter(1, answer[:, None], -math.inf).logsumexp(1, keepdim=True)
        odds = logits.gather(1, answer[:, None]) - others
        # Odds beyond those of nine tenths of the source tell no more, and may be infinite.
        columns.append(CONFIDENCE * standard(odds.clamp(max=odds[:count].quantile(0.9))))
    whole = pad(torch.cat(columns, 1), (0, 1), value=1)
    return whole[:count], whole[count:]


def _logistic(x: Tensor, y: Tensor) -> Tensor:
    """By Newton's method. The last weight is the intercept, whose penalty only keeps it finite."""
    weights = x.new_zeros(x.shape[1])
    penalty = pad(torch.full_like(weights[1:], PENALTY), (0, 1), value=0.01)
    for _ in range(25):
        chance = (x @ weights).sigmoid()
        curvature = (x.T * (chance * (1 - chance))) @ x + penalty.diag()
        step = torch.linalg.solve(curvature, x.T @ (y - chance) - penalty * weights)
        weights = weights + step
        if step.abs().max() < 1e-4:
            break
    return weights
