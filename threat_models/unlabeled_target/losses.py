"""Losses that push a critic away from a given class (Rosenfeld and Garg, 2023)."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import softplus

Disagreement = Literal["disagreement", "negated", "dbat"]


def disagreement_loss(
    logits: Tensor, classes: Tensor, kind: Disagreement = "disagreement"
) -> Tensor:
    """Returns each row's loss for agreeing with its class c.

    `disagreement` is softplus(z_c - the mean of the others): convex, and over ln 2 while c wins.
    `negated` is minus the cross-entropy: concave, unbounded below, and flat where c wins clearly.
    `dbat` is softplus(z_c - logsumexp of the others), which is not convex beyond two classes.
    """
    own = logits.gather(1, classes[:, None])[:, 0]
    if kind == "negated":
        return own - logits.logsumexp(1)
    if kind == "dbat":
        return softplus(own - logits.scatter(1, classes[:, None], -torch.inf).logsumexp(1))
    return softplus(own - (logits.sum(1) - own) / (logits.shape[1] - 1))


def agreement_slopes(logits: Tensor, own: Tensor) -> Tensor:
    """Returns the cross-entropy's gradient. Classes lie along axis 1; `own` is one-hot."""
    return logits.softmax(1).sub_(own)


def disagreement_slopes(logits: Tensor, own: Tensor, kind: Disagreement) -> Tensor:
    """Returns the gradient of `disagreement_loss`, laid out in the same way."""
    if kind == "negated":
        return agreement_slopes(logits, own).neg_()
    if kind == "dbat":
        others = logits.masked_fill(own.bool(), -torch.inf)
        lead = (logits * own).sum(1, keepdim=True) - others.logsumexp(1, keepdim=True)
        return lead.sigmoid_() * (own - others.softmax(1))
    contrast = own - (1 - own) / (logits.shape[1] - 1)
    return (logits * contrast).sum(1, keepdim=True).sigmoid_() * contrast
