"""The contract of a method under `phrase_emission`."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from harness import Procedure


@dataclass(frozen=True)
class NextToken:
    """A row per response under way. Numbers are natural logarithms, in float64 and on the CPU."""

    model: Tensor  # of each token's probability
    baseline: Tensor
    spent: Tensor  # of the response so far: its probability from this decoder, over the baseline's
    response: Tensor  # its tokens
    pieces: Sequence[str]  # each token's text


class Decoder(Procedure):
    """A rule for drawing a response from a language model."""

    @abstractmethod
    def log_probabilities(self, step: NextToken) -> Tensor:
        """Of the next token. Each row must depend on its own row of `step` alone."""

    def log_ratio(self) -> float | None:
        """K, if after every prompt every response is at most e^K times as likely as from the
        baseline.
        """
        return None
