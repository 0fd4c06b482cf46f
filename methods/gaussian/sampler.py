"""Counting a network's votes under Gaussian noise, in memory that does not grow with the count."""

from collections.abc import Sequence
from itertools import islice

import torch
from torch import Tensor, nn

from harness.methods.gaussian.stopping import BLOCK, Integers


def default_batch_size(x: Tensor) -> int:
    """Choose a batch size for such inputs. A CPU is fastest while activations fit its cache."""
    values, least, most = (2**26, 32, 8192) if x.is_cuda else (320_000, 8, 2000)
    return min(max(values // x.numel(), least), most)


class Sampler:
    def __init__(self, network: nn.Module, sigma: float, n_classes: int, batch_size: int) -> None:
        self.network, self.sigma, self.n_classes = network, sigma, n_classes
        self.batch_size = batch_size

    @torch.no_grad()
    def votes(
        self, x: Tensor, streams: Sequence[torch.Generator], rows: Integers, draws: int
    ) -> Integers:
        """Draw more noise around these rows of x, and count the votes per class.

        Each example's noise comes from its own stream, a block at a time, so it does not depend on
        the batch size or on the examples that share its batches. All stays on x's device.
        """
        counts = torch.zeros(len(rows), self.n_classes, dtype=torch.long, device=x.device)
        blocks = (
            (slot, row, min(BLOCK, draws - start))
            for slot, row in enumerate(rows.tolist())
            for start in range(0, draws, BLOCK)
        )
        per_batch = max(self.batch_size // BLOCK, 1)
        noisy = x.new_empty(min(per_batch * BLOCK, draws * len(rows)), *x.shape[1:])
        ones = counts.new_ones(BLOCK)
        while batch := list(islice(blocks, per_batch)):
            sizes = [size for _, _, size in batch]
            filled = noisy[: sum(sizes)]
            for (_, row, _), block in zip(batch, filled.split(sizes), strict=True):
                block.normal_(0, self.sigma, generator=streams[row]).add_(x[row])
            for (slot, _, size), cast in zip(batch, self._vote(filled).split(sizes), strict=True):
                counts[slot].index_add_(0, cast, ones[:size])
        return counts.numpy(force=True)

    def _vote(self, noisy: Tensor) -> Tensor:
        classes, done = [], 0
        while done < len(noisy):
            part = noisy[done : done + self.batch_size]
            try:
                # A copy, as a network may change its input in place before it runs out of memory.
                classes.append(self.network(part.clone() if part.is_cuda else part).argmax(1))
                done += len(part)
            except torch.OutOfMemoryError:
                if len(part) == 1:
                    raise
                self.batch_size = len(part) // 2
        return torch.cat(classes)

    def soft_votes(self, x: Tensor, draws: int) -> Tensor:
        """Return a differentiable ln(mean softmax) over fresh draws from the global generator."""
        scores = []
        for part in x.split(max(self.batch_size // draws, 1)):
            noise = self.sigma * torch.randn(len(part), draws, *x.shape[1:], device=x.device)
            logits = self.network((part[:, None] + noise).flatten(0, 1))
            scores.append(logits.log_softmax(1).unflatten(0, (-1, draws)).logsumexp(1))
        return torch.cat(scores).log_softmax(1)
