from torch import Tensor

from harness import Method, Model
from harness.methods.learners.predictor import two_classes
from harness.threat_models import World


class LatentReference(Method):
    takes_population = True


class OnLatents(Model):
    """A classifier of the latents, which it gets by inverting the mixing."""

    def __init__(self, world: World, inner: Model) -> None:
        self.world, self.inner = world, inner

    def predict(self, x: Tensor) -> Tensor:
        return self.inner.predict(self.world.unmix(x).cpu()).to(x.device)

    def scores(self, x: Tensor) -> Tensor | None:
        scores = self.inner.scores(self.world.unmix(x).cpu())
        return None if scores is None else scores.to(x.device)

    def affine(self) -> tuple[Tensor, Tensor] | None:
        inner = self.inner.affine() if self.world.linear else None
        return inner and (inner[0] @ self.world.layers[0].inverse(), inner[1])


def linear_in_latents(world: World, weights: Tensor) -> Model:
    return OnLatents(world, two_classes(weights, world.log_odds))
