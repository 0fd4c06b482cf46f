from torch import Tensor

from harness import Data, Method, Model, Task, register


@register("given_logits", uses=["raw_inputs"])
class GivenLogits(Method):
    """Your own model, by the features and logits that it gave."""

    def check(self, task: Task) -> None:
        if task.n_train or len(task.raw_shape) != 1:
            raise ValueError("it reads a data set of the kind `outputs`.")

    def fit(self, train: Data) -> Model:
        return Recorded(train.n_classes)


class Recorded(Model):
    def __init__(self, n_classes: int) -> None:
        self.n_classes = n_classes

    def features(self, x: Tensor) -> Tensor:
        return x[:, : -self.n_classes]

    def scores(self, x: Tensor) -> Tensor:
        return x[:, -self.n_classes :]

    def predict(self, x: Tensor) -> Tensor:
        return self.scores(x).argmax(1)
