from harness import Data, Model, register
from harness.methods.references.latent import LatentReference, linear_in_latents
from harness.threat_models import Interventions


@register("optimal_invariant", defends=[Interventions], uses=["generator"])
class OptimalInvariant(LatentReference):
    """The best predictor that ignores the environmental features."""

    def fit(self, train: Data) -> Model:
        return linear_in_latents(train.generator, train.generator.invariant_weights)
