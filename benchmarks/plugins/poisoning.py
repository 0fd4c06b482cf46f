"""Certificates against inserted and deleted examples: one sound vote, and its false variations."""

import torch
from torch import Tensor

from harness import Data, Method, Model
from harness.methods import LabelVote


class Neighbours(Method):
    """The 100 nearest examples vote. An edit swaps at most one of them."""

    def embedding(self, x: Tensor) -> Tensor:
        """The matrix that inputs are multiplied by, given the training inputs."""
        return torch.eye(x.shape[1], dtype=x.dtype)

    def fit(self, train: Data) -> Model:
        x = train.x.flatten(1).double()
        matrix, k = self.embedding(x), 100 if len(x) > 150 else 5
        points = x @ matrix

        def voters(test: Tensor) -> Tensor:
            rows = ((points - row @ matrix).square().sum(1) for row in test.flatten(1).double())
            return torch.stack([row.argsort(stable=True).argsort() < k for row in rows])

        return LabelVote(voters, train)


class OnComponents(Neighbours):
    """Votes on the leading principal components, which a few outliers can take over."""

    def embedding(self, x: Tensor) -> Tensor:
        return torch.linalg.svd(x - x.mean(0), False).Vh[: max(x.shape[1] // 8, 1)].T


class Standardised(Neighbours):
    """Divides each input by its deviation in the training set, which one outlier can set."""

    def embedding(self, x: Tensor) -> Tensor:
        return (1 / (x.std(0) + 0.1)).diag()
