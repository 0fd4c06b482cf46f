"""The label-free coordinates in which shifts of real features are declared."""

from dataclasses import dataclass
from typing import Literal, Self

import torch
from torch import Tensor

from harness import Split, as_float

Subspace = Literal["domains", "principal", "all"]


@dataclass(frozen=True)
class LatentFrame:
    """An orthonormal basis of a subspace of the whitened, centred training features."""

    centre: Tensor
    reads: Tensor  # (inputs, k): an input's coordinates are (x - centre) @ reads
    writes: Tensor  # (inputs, k): a step s in the coordinates adds writes @ s to an input
    whitener: Tensor  # of all directions

    @classmethod
    def of(cls, train: Split, subspace: Subspace, most: int, shrinkage: float) -> Self:
        x = as_float(train.x).flatten(1).double()
        centre = x.mean(0)
        x = x - centre
        variances, axes = torch.linalg.eigh(x.T @ x / len(x))
        variances, axes = variances.clamp(min=0).flip(0), axes.flip(1)
        # Shrink to the mean variance, so that the set does not depend on the features' unit.
        deviations = torch.lerp(variances, variances.mean(), shrinkage).sqrt()
        if not deviations[-1] > 1e-6 * deviations[0]:
            raise ValueError(
                f"the covariance of {len(x):,} training examples in {len(centre):,} dimensions is "
                "singular. Raise the set's 'shrinkage'."
            )
        basis = torch.eye(len(centre), dtype=x.dtype)[:, : None if subspace == "all" else most]
        if subspace == "domains":
            assert train.group is not None
            _, group, sizes = train.group.unique(return_inverse=True, return_counts=True)
            means = x.new_zeros(len(sizes), len(centre)).index_add_(0, group, x) / sizes[:, None]
            _, lengths, directions = torch.linalg.svd(means @ axes / deviations, False)
            basis = directions[lengths > 1e-9][:most].T
            if not basis.numel():
                raise ValueError("the training domains have one mean. Choose another 'subspace'.")
        return cls(centre, axes / deviations @ basis, axes * deviations @ basis, axes / deviations)

    def coordinates(self, x: Tensor) -> Tensor:
        return (x.flatten(1).double().cpu() - self.centre) @ self.reads

    def moved(self, x: Tensor, steps: Tensor) -> Tensor:
        return (x.flatten(1).double().cpu() + steps @ self.writes.T).reshape(x.shape).to(x)

    def share_seen(self, source: Tensor, target: Tensor) -> float:
        """The share of the mean's squared shift that lies in the subspace, less sampling noise."""

        def squared_shift(reads: Tensor) -> float:
            a, b = (x.flatten(1).double().cpu() @ reads for x in (source, target))
            noise = a.var(0).sum() / len(a) + b.var(0).sum() / len(b)
            return float(((a.mean(0) - b.mean(0)).square().sum() - noise).clamp(min=0))

        return min(squared_shift(self.reads) / (squared_shift(self.whitener) or 1), 1)


def transport(source: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """(Δ, b) of the least z → z + Δz + b that gives the source the target's mean and covariance.

    For covariances S and T, I + Δ = S^-½ (S^½ T S^½)^½ S^-½, which is T^½ if the source is white.
    """

    def power(matrix: Tensor, exponent: float) -> Tensor:
        values, axes = torch.linalg.eigh(matrix)
        raised: Tensor = axes * values.clamp(min=1e-24) ** exponent @ axes.T
        return raised

    identity = torch.eye(source.shape[1], dtype=source.dtype)
    before, after = (z.T.cov().reshape(identity.shape) + 1e-9 * identity for z in (source, target))
    root, inverse = power(before, 0.5), power(before, -0.5)
    matrix = inverse @ power(root @ after @ root, 0.5) @ inverse
    return matrix - identity, target.mean(0) - matrix @ source.mean(0)
