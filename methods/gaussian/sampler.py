"""Counting a classifier's votes under Gaussian noise, in constant memory."""

from collections.abc import Iterator, Sequence
from itertools import groupby, islice

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from harness import ABSTAIN, around
from harness.methods.base_classifier import BaseClassifier, outputs, top_class
from harness.methods.gaussian.stopping import BLOCK, Integers

GPU_BLOCK = 2**22  # values of noise in one draw from an example's stream

Block = tuple[int, int, int]  # a place among the counts, a row of x, and a number of draws


def default_batch_size(x: Tensor) -> int:
    """Choose a batch size for such inputs. A CPU is fastest while activations fit its cache."""
    values, least, most = (2**26, 32, 8192) if x.is_cuda else (320_000, 8, 2000)
    return min(max(values // x.numel(), least), most)


class Sampler:
    def __init__(
        self,
        base: BaseClassifier,
        sigma: float,
        n_classes: int,
        batch_size: int,
        one_by_one: bool = False,
    ) -> None:
        """`one_by_one` gives each batch the noise of one example, whose cells the base may read."""
        self.base, self.sigma, self.n_classes = base, sigma, n_classes
        self.batch_size, self.one_by_one = batch_size, one_by_one

    @torch.no_grad()
    def votes(
        self, x: Tensor, streams: Sequence[torch.Generator], rows: Integers, draws: int
    ) -> Integers:
        """Draw more noise around these rows of x, and count the votes per class.

        Each example's noise comes from its own stream, a block at a time, so it does not depend on
        the batch size or on the examples that share its batches. All stays on x's device.
        """
        # The first column takes the abstentions, which are votes for no class.
        counts = torch.zeros(len(rows), self.n_classes + 1, dtype=torch.long, device=x.device)
        # A GPU needs larger blocks, or it would wait for its kernels to be launched.
        most = min(max(GPU_BLOCK // x[0].numel(), BLOCK) if x.is_cuda else BLOCK, draws)
        blocks = (
            (slot, row, min(most, draws - start))
            for slot, row in enumerate(rows.tolist())
            for start in range(0, draws, most)
        )
        per_batch = max(self.batch_size // most, 1)
        noisy = x.new_empty(min(per_batch * most, draws * len(rows)), *x.shape[1:])
        ones = counts.new_ones(most)
        for batch in self._batches(blocks, per_batch):
            sizes = [size for _, _, size in batch]
            filled = noisy[: sum(sizes)]
            for (_, row, _), block in zip(batch, filled.split(sizes), strict=True):
                block.normal_(0, self.sigma, generator=streams[row]).add_(x[row])
            with around(x[batch[0][1]]):
                columns = (self._vote(filled) - ABSTAIN).split(sizes)
            for (slot, _, size), cast in zip(batch, columns, strict=True):
                counts[slot].index_add_(0, cast, ones[:size])
        return counts[:, 1:].numpy(force=True)

    def _batches(self, blocks: Iterator[Block], size: int) -> Iterator[list[Block]]:
        for _, together in groupby(blocks, lambda block: self.one_by_one and block[0]):
            while batch := list(islice(together, size)):
                yield batch

    def _vote(self, noisy: Tensor) -> Tensor:
        classes, done = [], 0
        while done < len(noisy):
            part = noisy[done : done + self.batch_size]
            try:
                # A copy, as a network may change its input in place before it runs out of memory.
                given = part.clone() if part.is_cuda else part
                classes.append(top_class(outputs(self.base, given, self.n_classes)))
                done += len(part)
            except torch.OutOfMemoryError:
                if len(part) == 1:
                    raise
                self.batch_size = len(part) // 2
        return torch.cat(classes)

    def soft_votes(self, x: Tensor, draws: int, differentiable: bool = True) -> Tensor:
        """Return a differentiable ln(mean softmax) over fresh draws from the global generator."""
        scores = []
        for part in x.split(max(self.batch_size // draws, 1)):
            noise = self.sigma * torch.randn(len(part), draws, *x.shape[1:], device=x.device)
            if differentiable:
                logits = self.base((part[:, None] + noise).flatten(0, 1))
                scores.append(logits.log_softmax(1).unflatten(0, (-1, draws)).logsumexp(1))
            else:
                scores.append(self._weighted_votes(part, noise))
        return torch.cat(scores).log_softmax(1)

    def _weighted_votes(self, x: Tensor, noise: Tensor) -> Tensor:
        """Return ln(share of the votes), with the gradient E[vote noise] / sigma^2 of each share.

        That needs no gradient of the base (Salman et al., 2019). It comes from weighting each
        draw by its likelihood ratio, which is 1 at x.
        """
        with torch.no_grad():
            cast = self._vote((x[:, None] + noise).flatten(0, 1)).view(noise.shape[:2])
        votes = one_hot(cast - ABSTAIN, self.n_classes + 1)[..., 1:]
        log_ratio = (noise * (x - x.detach())[:, None]).flatten(2).sum(2) / self.sigma**2
        shares = (log_ratio.softmax(1)[..., None] * votes).sum(1)
        return (shares + 0.5 / cast.shape[1]).log()  # half a vote each keeps it finite
