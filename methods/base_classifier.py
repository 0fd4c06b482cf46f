"""The classifier that a smoothing method smooths: reading its output, and checking that it is a
fixed function of each input alone, as every smoothing certificate assumes."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from harness import ABSTAIN, ContractError, Data, seed_from

# From a batch of inputs to a row of logits or a class for each, as a tensor or an array.
BaseClassifier = Callable[[Tensor], Any]

PROBES = 256
SMALL_BATCH = 16
ROUNDING = 0.05  # of the logits' deviation: more than bfloat16 moves them between batches
TIPPED = 3  # probes that rounding may move across a boundary or a jump


def without_draws(train: Data) -> Data:
    """Hide alpha and noise_seed. The audit varies both, and the base must stay the same."""
    return replace(train, alpha=Data.alpha, noise_seed=train.seed)


def outputs(base: BaseClassifier, x: Tensor, n_classes: int) -> Tensor:
    """Call the base, and return its logits (a row per input) or its classes."""
    if not callable(base):
        raise ContractError(
            f"fit_base() must return a function of a batch of inputs, not {type(base).__name__}"
        )
    given = base(x)
    try:
        output = torch.as_tensor(given, device=x.device)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ContractError(
            f"the base classifier must give a tensor or array of numbers ({error})"
        ) from error
    if output.shape == (len(x), n_classes):
        return output.float() if not output.is_floating_point() else output
    if output.shape != (len(x),):
        raise ContractError(
            f"the base classifier must give logits of shape {(len(x), n_classes)} or classes of "
            f"shape {(len(x),)}, not {tuple(output.shape)}"
        )
    classes = output.to(torch.long, copy=True)  # the base may reuse its own buffer
    if not ((classes == output) & (classes >= ABSTAIN) & (classes < n_classes)).all():
        raise ContractError(
            f"the base classifier must give classes from 0 to {n_classes - 1}, or ABSTAIN"
        )
    return classes


def top_class(output: Tensor) -> Tensor:
    return output if output.ndim == 1 else output.argmax(1)


def probes(train: Data, sigma: float) -> Tensor:
    """Make noisy mixtures of training inputs, so that some lie near the boundaries."""
    generator = torch.Generator().manual_seed(seed_from("probes", train.seed))
    x = train.x if len(train.x) else train.x.new_zeros(1, *train.x.shape[1:])
    first, second = x[torch.randint(len(x), (2, PROBES), generator=generator, device="cpu")]
    share = torch.rand(PROBES, *[1] * (x.ndim - 1), generator=generator, device="cpu")
    noise = torch.randn(first.shape, generator=generator, device="cpu")
    return torch.lerp(first, second, share.to(x)) + sigma * noise.to(x)


@torch.no_grad()
def check_base(base: BaseClassifier, x: Tensor, n_classes: int, batch_size: int = PROBES) -> None:
    """Raise ContractError if the base's outputs on x are random or depend on the batch."""

    def ask(rows: Tensor, size: int) -> Tensor:  # indexing copies, so the base may overwrite it
        parts = rows.split(min(size, batch_size))
        return torch.cat([_comparable(outputs(base, x[part], n_classes)) for part in parts])

    everything = torch.arange(len(x), device=x.device)
    expected = ask(everything, len(x))
    if expected.isnan().any():
        raise ContractError("the base classifier gives NaN. Check its weights.")
    spread = 0.0
    if expected.ndim == 2:  # a class that is masked by a huge logit must not set the scale
        gap = -float(expected.topk(2).values[:, 1].median())
        spread = min(float(expected[expected.isfinite()].std()), 10 * gap)

    def differs(rows: Tensor, size: int) -> bool:
        same = ask(rows, size).isclose(expected[rows], rtol=0, atol=ROUNDING * spread)
        return int((~same.view(len(rows), -1).all(1)).sum()) > TIPPED

    if differs(everything, len(x)):
        raise ContractError(
            "the base classifier is random: it gave other outputs for the same inputs. Call eval() "
            "on a network, and leave the noise to the harness."
        )
    # Batches of one class, and single rows, differ as much as possible from the first batches.
    by_class = top_class(expected).argsort(stable=True)
    if differs(by_class, SMALL_BATCH) or differs(everything, 1):
        raise ContractError(
            "the base classifier's output for one input depends on the rest of its batch. Call "
            "eval() on a network, and take any mean or scale from the training data."
        )


def _comparable(output: Tensor) -> Tensor:
    """Copy the output, without the shift that all of a row's logits share."""
    return output.double() - (output.amax(1, keepdim=True) if output.ndim == 2 else 0)


def has_gradient(base: BaseClassifier, x: Tensor) -> bool:
    """Whether the base's outputs on x have a gradient that is not zero."""
    x = x.clone().requires_grad_()
    try:
        with torch.enable_grad():
            (slope,) = torch.autograd.grad(base(x.clone()).log_softmax(1)[:, 0].sum(), x)
    except Exception:  # each library refuses in its own way
        return False
    return bool(slope.nan_to_num().any())
