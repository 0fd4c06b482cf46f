"""Which training examples each voter is fitted on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import torch
from torch import Tensor

from harness import Data, Inputs, seed_from
from harness.methods.aggregation.hashing import content_order


@dataclass(frozen=True)
class Assignment:
    members: Tensor  # the examples of one voter after another
    sizes: Tensor  # their number, by voter
    seed_of: Callable[[int], int]  # by voter. With one shared stream, a flip could move many votes.

    @classmethod
    def partition(cls, inputs: Inputs, parts: int) -> Self:
        """Disjoint and equally large parts, chosen by position."""
        generator, n = torch.Generator().manual_seed(inputs.seed), len(inputs.x)
        order = torch.randperm(n, generator=generator, device="cpu").to(inputs.x.device)
        seeds = torch.randint(2**32, (parts,), generator=generator, device="cpu").tolist()
        larger = torch.arange(parts, device=order.device) < n % parts
        return cls(order, larger + n // parts, seeds.__getitem__)

    @classmethod
    def buckets(cls, train: Data, hashes: Tensor, count: int, shifts: Sequence[int]) -> Self:
        """An example whose hash is b feeds the voters (b + s) mod `count`, for each shift s."""
        # In an order that depends on content alone, as a fit may depend on its data's order.
        order = content_order(hashes, train.y, train.group)
        fed = (hashes[order, None] % count + hashes.new_tensor(shifts)).flatten() % count
        members = order[fed.argsort(stable=True) // len(shifts)]
        return cls(members, fed.bincount(minlength=count), partial(seed_from, train.seed))

    @classmethod
    def bootstrap(cls, train: Data, samples: int, size: int) -> Self:
        """Random draws with replacement. With one seed, the base is one function of its sample."""
        generator = torch.Generator().manual_seed(train.noise_seed)
        rows = torch.randint(len(train.y), (samples, size), generator=generator, device="cpu")
        return cls(
            rows.flatten().to(train.y), train.y.new_full((samples,), size), lambda _: train.seed
        )

    @cached_property
    def rows(self) -> tuple[Tensor, ...]:
        """By voter."""
        return tuple(self.members.split(self.sizes.tolist()))

    def data(self, train: Data, voter: int) -> Data:
        """One voter's. It holds nothing that depends on the other examples, or on alpha."""
        own, seed = train.subset(self.rows[voter]), self.seed_of(voter)
        return Data(
            x=own.x,
            y=own.y,
            group=own.group,
            n_classes=train.n_classes,
            class_names=train.class_names,
            seed=seed,
            noise_seed=seed,
        )
