"""The contract of a method under `opposing_signals`."""

from abc import abstractmethod
from collections.abc import Callable, Iterator

from torch import Tensor

from harness import Procedure


class Descent(Procedure):
    """A full-batch optimiser."""

    @abstractmethod
    def descend(self, weights: Tensor, gradient: Callable[[Tensor], Tensor]) -> Iterator[Tensor]:
        """Starts from this vector of all weights, and yields the next after each step, forever."""

    def edge(self) -> float | None:
        """Returns the sharpness above which its steps on a quadratic diverge (2 / lr), if known."""
        return None
