import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from harness import Data, register
from harness.methods.learners.predictor import Classifier, two_classes
from harness.methods.subspaces.moments import Moments, Subspace, whitening
from harness.threat_models import Interventions

EXACT = 1e-8  # a population's tolerance


@register(
    "ifm",
    defends=[Interventions],
    uses=["group_labels"],
    citation="Chen et al., 2022",
    paper="https://arxiv.org/abs/2106.09913",
)
class Ifm(Subspace):
    """Iterative feature matching: keep a subspace on which successive environments agree."""

    pooled: bool = True
    """With sampled data, compares all remaining environments in each round; false compares pairs,
    which amplifies the noise.
    """

    def fit(self, train: Data) -> Classifier:
        moments = self.moments(train)
        basis = torch.eye(len(moments.centre), dtype=torch.float64, device=train.x.device)
        for new in range(1, len(moments.mean)):
            if basis.shape[1] <= self.invariant:
                break
            if self.pooled and not train.population:
                basis = self.halve(basis, moments, slice(new - 1, None))
            else:
                basis = self.match(basis, moments, new - 1, new)
        # Fisher's discriminant on what is left.
        basis = basis @ whitening(basis.T @ moments.covariance.mean(0) @ basis)
        weight = 2 * basis @ (basis.T @ moments.mean.mean(0))
        model = two_classes(weight, moments.log_odds - float(weight @ moments.centre))
        model.notes["features kept"] = basis.shape[1]
        return model

    def halve(self, basis: Tensor, moments: Moments, left: slice) -> Tensor:
        """Keep the half of the features on which these environments' moments differ least.

        Unlike the paper's objective, this counts their covariance with the features that were
        dropped too. An invariant feature's does not vary, and it exposes small leaks.
        """
        means, covariances = moments.mean[left], moments.covariance[left]
        basis = basis @ whitening(basis.T @ covariances.mean(0) @ basis)
        steps = (means - means.mean(0)) @ basis
        gaps = basis.T @ (covariances - covariances.mean(0)) @ whitening(covariances.mean(0))
        axes: Tensor = torch.linalg.eigh(steps.T @ steps + (gaps @ gaps.mT).sum(0)).eigenvectors
        return basis @ axes[:, : max(math.ceil(len(axes) / 2), self.invariant)]

    def match(self, basis: Tensor, moments: Moments, a: int, b: int) -> Tensor:
        first, second = moments.covariance[a], moments.covariance[b]
        basis = basis @ whitening(basis.T @ (first + second) @ basis / 2)
        # The size of sampling noise in a whitened mean, and in a whitened covariance's spectrum.
        noise, root = math.sqrt(1 / moments.sizes[a] + 1 / moments.sizes[b]), basis.shape[1] ** 0.5
        step = basis.T @ (moments.mean[a] - moments.mean[b])
        if step.norm() > max(noise * (root + 3), EXACT) and basis.shape[1] > self.invariant:
            basis = basis @ torch.linalg.svd(step[:, None]).U[:, 1:]

        gaps, axes = torch.linalg.eigh(basis.T @ (first - second) @ basis)
        agree = gaps.abs() <= max(noise * (2 * root + 3), EXACT)
        agree[gaps.abs().argsort()[: self.invariant]] = True
        # v_i / sqrt(l_i) + v_j / sqrt(-l_j) has a gap of 1 - 1 = 0, and none with another pair.
        scaled = axes * gaps.abs().rsqrt()
        more, less = scaled[:, ~agree & (gaps > 0)].flip(1), scaled[:, ~agree & (gaps < 0)]
        count = min(more.shape[1], less.shape[1])
        pairs = normalize(more[:, :count] + less[:, :count], dim=0)
        return basis @ torch.cat([axes[:, agree], pairs], 1)
