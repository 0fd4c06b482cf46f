from harness import register
from harness.methods.learners.batches import BatchSource
from harness.methods.learners.learner import Learner, Objective


@register("erm")
class Erm(Learner):
    """Empirical risk minimisation: the least mean loss over all training examples."""

    takes_regression = True

    def objective(self, source: BatchSource) -> Objective:
        return lambda batch: batch.mean(batch.losses)
