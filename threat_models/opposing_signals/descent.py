"""The contract of a method under `opposing_signals`."""

from abc import abstractmethod
from collections.abc import Callable, Iterator

from torch import Tensor

from harness import Procedure


class Descent(Procedure):
    """A full-batch optimiser."""

    @abstractmethod
    def descend(self, weights: Tensor, gradient: Callable[[Tensor], Tensor]) -> Iterator[Tensor]:
        """From this vector of all weights, it yields the next after each step, without end."""

    def edge(self) -> float | None:
        """2 / lr, if its steps on a quadratic diverge above that sharpness."""
        return None
