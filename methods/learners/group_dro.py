import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from harness import Data, register
from harness.methods.learners.batches import Batch, BatchSource, ExampleBatches, source_of
from harness.methods.learners.descent import lbfgs, linear_head
from harness.methods.learners.learner import Learner
from harness.methods.learners.predictor import Classifier, Head, Predictor
from harness.threat_models import SubpopulationHull


class GroupWeights:
    """The adversary: exponentiated gradient ascent on the weights q of the groups' risks."""

    def __init__(self, offsets: Tensor, eta: float) -> None:
        self.offsets, self.eta = offsets, eta
        self.log_q, self.total = torch.zeros_like(offsets), torch.zeros_like(offsets)

    @property
    def q(self) -> Tensor:
        return self.log_q.softmax(0)

    @property
    def average(self) -> Tensor:
        return self.total / self.total.sum()

    def update(self, risks: Tensor) -> None:
        self.log_q = (self.log_q + self.eta * (risks.detach() + self.offsets)).log_softmax(0)
        self.total += self.q

    def __call__(self, batch: Batch) -> Tensor:
        risks = batch.by_group(batch.losses)
        self.update(risks)
        return self.q @ risks


@register(
    "group_dro",
    defends=[SubpopulationHull],
    uses=["group_labels"],
    citation="Sagawa et al., 2020",
    paper="https://arxiv.org/abs/1911.08731",
)
class GroupDro(Learner):
    """The least loss in the worst training group, with a bound on how far the fit is from it."""

    converges = False
    takes_regression = True

    eta: PositiveFloat = 0.01
    """The step size of the exponentiated gradient update of the groups' weights."""
    adjustment: NonNegativeFloat = 0.0
    """The group adjustment C: a group's risk counts as C / sqrt(its size) more."""

    def objective(self, source: BatchSource) -> GroupWeights:
        return GroupWeights(self.adjustment / source.sizes.double().sqrt(), self.eta)

    def fit(self, train: Data) -> Classifier:
        source = source_of(train)
        adversary = self.objective(source)
        model = self.minimise(train, source, [(0, adversary)])
        if not train.population:  # a network's loss is convex only in its head
            source = ExampleBatches(model.features(train.x).double(), train.y, train.group)
        game = Minimax(source, adversary.offsets, train.n_classes, self.l2)
        model.notes["worst training loss"] = upper = game.upper(model.weights)
        if self.l2:
            lower = max(game.lower(q) for q in (adversary.average, adversary.q))
            model.notes["duality gap" if self.linear else "duality gap of the head"] = upper - lower
        return model


class Minimax:
    """Brackets min over linear heads of max_g F_g, where F_g = R_g + offset_g + l2 |W|^2 / 2."""

    def __init__(self, source: BatchSource, offsets: Tensor, n_classes: int, l2: float) -> None:
        self.source, self.offsets, self.n_classes, self.l2 = source, offsets, n_classes, l2

    def upper(self, weights: Tensor) -> float:
        return self._losses(self._head(weights)).max().item()

    def lower(self, q: Tensor, steps: int = 1000) -> float:
        """Bound the minimum from below. q.F is l2-strongly convex, so at any point it is at least
        value - |gradient|^2 / (2 l2). Stopping early only loosens the bound.
        """
        fitted = linear_head(self.source, self.n_classes, self.l2)
        lbfgs(lambda: q @ self._losses(fitted), fitted.coordinates, steps, 1e-12)
        head = self._head(fitted.weights())  # the gradient must be in the weights' own basis
        value = q @ self._losses(head)
        [gradient] = torch.autograd.grad(value, head.coordinates)
        return (value - gradient.square().sum() / (2 * self.l2)).item()

    def _head(self, weights: Tensor) -> Head:
        head = Head(weights.shape[1] - 1, self.n_classes, weights)
        head.coordinates.data.copy_(weights.detach()[int(head.binary) :])
        return head

    def _losses(self, head: Head) -> Tensor:
        predictor = Predictor(None, head)
        batch = self.source.whole(predictor)
        return batch.by_group(batch.losses) + self.offsets + self.l2 / 2 * predictor.squared_norm()
