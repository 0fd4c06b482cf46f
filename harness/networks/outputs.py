"""Brings a model's output into one form: a row of scores, in the order of the data's classes."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, fx, nn

from harness.errors import InputError
from harness.utils.names import category, plain


def class_order(own: Sequence[object], wanted: Sequence[str]) -> list[int] | None:
    """For each of the data's classes, the model's output of that name.

    None if the model's names say nothing of the data's. Then outputs are taken in their order.
    """
    names, wanted = ([plain(category(str(name))) for name in each] for each in (own, wanted))
    places = {name: names.index(name) for name in wanted if names.count(name) == 1}
    if len(places) == len(wanted) > 0:
        return list(places.values())
    if 2 * sum(wanted.index(name) != place for name, place in places.items()) >= len(wanted) > 0:
        odd = next(name for name in wanted if name not in places)
        raise InputError(
            f"the model has the data's classes in another order, and none is named '{odd}'. Give "
            "the model and the data the same names."
        )
    return None


class Scores(nn.Module):
    """A model that gives its scores under the name `logits`, or squeezes a batch of one."""

    def __init__(self, model: nn.Module, order: list[int] | None = None) -> None:
        super().__init__()
        self.model, self.order = model, order

    def forward(self, x: Tensor) -> Any:
        output = self.model(x)
        if isinstance(output, Mapping):
            output = output.get("logits", output)
        if not isinstance(output, fx.Proxy):  # which has every attribute
            output = getattr(output, "logits", output)
        if isinstance(output, Tensor) and output.ndim == len(x) == 1 < len(output):
            output = output[None]
        return output if self.order is None else output[:, self.order]


def describe_output(output: object, n_classes: int) -> str:
    """Says what is wrong with an output that is no table of scores."""
    if isinstance(output, Mapping):
        return f"a dict with the keys {', '.join(map(str, output))}, and no 'logits'"
    if not isinstance(output, Tensor):
        return f"a {type(output).__name__}"
    shape = f"the shape {tuple(output.shape)}"
    if n_classes == 2 and output.shape[1:] in ((), (1,)):
        return f"{shape}: one score, which may be a logit or a probability"
    return shape
