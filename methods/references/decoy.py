import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import pad

from harness import Data, Model, register
from harness.methods.learners.batches import Quadrature
from harness.methods.learners.descent import lbfgs
from harness.methods.learners.predictor import Head, Predictor
from harness.methods.references.latent import LatentReference, OnLatents
from harness.threat_models import World


@register(
    "decoy",
    uses=["generator"],
    citation="Rosenfeld, Ravikumar and Risteski, 2021",
    paper="https://arxiv.org/abs/2010.05761",
)
class Decoy(LatentReference):
    """Invariant near the training data and like ERM elsewhere, yet with a tiny IRM penalty."""

    epsilon: float = Field(2.0, gt=1)
    """It is invariant within sqrt(epsilon d_e) standard deviations of a training mean."""

    def fit(self, train: Data) -> Model:
        return OnLatents(train.generator, Switch(train.generator, self.epsilon))


class Switch(Model):
    def __init__(self, world: World, epsilon: float) -> None:
        self.world, self.reach = world, epsilon * world.d_e
        self.environmental = _best_addition(world)
        self.whiteners = [environment.root.inverse() for environment in world.environments]

    def familiar(self, z_e: Tensor) -> Tensor:
        """Tell which rows are within sqrt(epsilon d_e) standard deviations of some +-mu_e."""
        distances = [
            ((z_e - sign * environment.mean) @ whitener.T).square().sum(1)
            for environment, whitener in zip(self.world.environments, self.whiteners, strict=True)
            for sign in (-1, 1)
        ]
        return torch.stack(distances).amin(0) <= self.reach

    def scores(self, x: Tensor) -> Tensor:
        z_e = x[:, self.world.d_c :]
        addition = ~self.familiar(z_e.detach()) * (z_e @ self.environmental)
        logit = x @ self.world.invariant_weights + self.world.log_odds + addition
        return pad(logit[:, None], (1, 0))

    def predict(self, x: Tensor) -> Tensor:
        return self.scores(x).argmax(1)


def _best_addition(world: World) -> Tensor:
    """Fit the weights on z_e that minimise the pooled risk when added to the invariant head."""
    source = Quadrature(world.latent_population())
    fixed = pad(world.invariant_weights, (0, 1), value=world.log_odds)
    free = pad(torch.ones_like(world.environments[0].mean), (world.d_c, 1))
    head = Head(len(fixed) - 1, 2, fixed)
    head.coordinates.data.copy_(fixed)
    head.coordinates.register_hook(lambda gradient: gradient * free)

    def risk() -> Tensor:
        batch = source.whole(Predictor(None, head))
        return batch.mean(batch.losses)

    lbfgs(risk, head.coordinates, 1000, 1e-14)
    return head.coordinates.detach()[0, world.d_c : -1]
