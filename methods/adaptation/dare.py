"""Domain-adjusted regression: whiten each domain by itself, then fit one linear head."""

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import pad

from harness import Data, Method, register
from harness.methods.learners.batches import ExampleBatches
from harness.methods.learners.descent import lbfgs, linear_head
from harness.methods.learners.predictor import Classifier, Predictor
from harness.threat_models import LatentShift, UnlabeledTarget

CITATION = "Rosenfeld, Ravikumar and Risteski, 2022"
PAPER = "https://arxiv.org/abs/2202.06856"


class Whitening(Method):
    takes_regression = True

    shrinkage: float = Field(0.1, ge=0, le=1)
    """The s with which a covariance C becomes (1 - s) C + s v I, where v is its mean variance."""
    l2: NonNegativeFloat = 1e-4
    """The ℓ2 penalty: the mean loss gains l2 / 2 times the head's squared norm."""
    steps: PositiveInt = 1000
    """The most iterations of L-BFGS."""

    def whitener(self, x: Tensor, whose: str) -> Tensor:
        """Return the symmetric inverse root. Other roots would rotate each domain differently."""
        x = x.flatten(1).double()
        x = x - x.mean(0)
        variances, axes = torch.linalg.eigh(x.T @ x / len(x))
        variances = variances.clamp(min=0)
        variances = torch.lerp(variances, variances.mean(), self.shrinkage)  # in any unit alike
        if not variances[0] > 1e-12 * variances[-1]:
            raise ValueError(
                f"the covariance of {whose} is singular ({len(x):,} examples in {len(axes):,} "
                "dimensions). Raise 'shrinkage'."
            )
        root: Tensor = axes * variances.rsqrt() @ axes.T
        return root

    def head(self, train: Data, lam: float | None) -> tuple[Tensor, Tensor]:
        """Fit weights on the whitened inputs, and return them with the mean whitener.

        A penalty of weight lam (a constraint, if None) equalises the logits at each domain's mean.
        Nothing is centred, and there is no bias.
        """
        assert train.group is not None
        z, whiteners, means = train.x.flatten(1).clone(), [], []
        for group in train.group.unique().tolist():
            rows = train.group == group
            whiteners.append(self.whitener(z[rows], f"training group {group}"))
            z[rows] = z[rows] @ whiteners[-1].to(z.dtype)
            means.append(z[rows].double().mean(0))
        centres = torch.stack(means)
        free = torch.eye(z.shape[1], dtype=centres.dtype, device=z.device)
        if lam is None:
            free = torch.linalg.svd(centres).Vh[int(torch.linalg.matrix_rank(centres)) :].T
            if not free.numel():
                raise ValueError("the domains' means span every direction, so only 0 is invariant.")
        source = ExampleBatches(z, train.y, train.group)
        head = linear_head(source, train.n_classes, self.l2, within=pad(free, (0, 0, 0, 1)))
        predictor = Predictor(None, head)

        def loss() -> Tensor:
            batch = source.whole(predictor)
            unevenness = -(centres @ head.weights()[:, :-1].T).log_softmax(1).mean()
            risk = batch.by_group(batch.losses).mean()
            return risk + (lam or 0) * unevenness + self.l2 / 2 * predictor.squared_norm()

        # The penalty's least value is lam ln K, which must not swamp the stopping rule.
        precision = 1e-7 if z.dtype == torch.float32 else 1e-10
        lbfgs(loss, head.coordinates, self.steps, precision / (1 + (lam or 0)))
        return head.weights().detach()[:, :-1], torch.stack(whiteners).mean(0)


@register(
    "dare",
    defends=[LatentShift],
    uses=["group_labels"],
    citation=CITATION,
    paper=PAPER,
)
class Dare(Whitening):
    """DARE: a head on each domain's whitened features, which ignores where their means lie."""

    lam: NonNegativeFloat = 10.0
    """The weight of the penalty on unequal logits at each domain's mean; `exact` ignores it."""
    exact: bool = False
    """Uses a hard constraint in place of the penalty, as a regression always does."""

    def fit(self, train: Data) -> Classifier:
        exact = self.exact or train.y.is_floating_point()
        weights, whitener = self.head(train, None if exact else self.lam)
        return Classifier(pad(weights @ whitener, (0, 1)))


@register(
    "dare_jit",
    defends=[LatentShift, UnlabeledTarget],
    uses=["group_labels", "target_inputs"],
    citation=CITATION,
    paper=PAPER,
)
class JustInTimeDare(Whitening):
    """Just-in-time DARE: a head on whitened features, and the target's own whitener before it."""

    def fit(self, train: Data) -> Classifier:
        assert train.target_x is not None
        # Only the whitener changes from one target to the next.
        given = (train.x, train.y, train.group, train.n_classes)
        checkpoint = train.checkpoint(self.config(), *given)
        kept = checkpoint.load() or checkpoint.save({"weights": self.head(train, 0)[0]})
        whitener = self.whitener(train.target_x, "the target")
        return Classifier(pad(kept["weights"].to(whitener) @ whitener, (0, 1)))
