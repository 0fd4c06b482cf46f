import torch
from torch import Tensor

from harness import Data, Model, register
from harness.methods.references.latent import LatentReference, linear_in_latents
from harness.threat_models import World

NEWTON_STEPS = 100


@register(
    "feasible_irm",
    uses=["generator"],
    citation="Rosenfeld, Ravikumar and Risteski, 2021",
    paper="https://arxiv.org/abs/2010.05761",
)
class FeasibleIrm(LatentReference):
    """Meets IRM's constraint exactly, yet uses environmental features to lower training risk."""

    def fit(self, train: Data) -> Model:
        world: World = train.generator
        own = world.invariant_weights[: world.d_c]
        return linear_in_latents(world, torch.cat([own, _calibrated(world)]))


def _calibrated(world: World) -> Tensor:
    """Find w != 0 with w' Sigma_e w = 2 w.mu_e for all e, so w.z_e is its own log likelihood ratio.

    If Sigma_e = v_e I, w = 2 u / |u|^2 with u = pinv(M) v is one. Otherwise Newton starts there.
    """
    means = torch.stack([e.mean for e in world.environments])
    covariances = torch.stack([e.covariance for e in world.environments])
    u = torch.linalg.pinv(means) @ covariances.diagonal(dim1=1, dim2=2).mean(1)
    w: Tensor = 2 * u / (u @ u)
    for _ in range(NEWTON_STEPS):
        variances = covariances @ w @ w
        residual = variances - 2 * means @ w
        if variances.min() > 1e-8 and (residual.abs() <= 1e-12 * variances).all():
            return w
        w = w - torch.linalg.pinv(2 * (covariances @ w - means)) @ residual
    raise ValueError(
        f"no such predictor was found for {len(means)} environments in {world.d_e} dimensions. "
        "It takes fewer environments than dimensions."
    )
