"""The contract of a method under `phrase_emission`."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from harness import Procedure


@dataclass(frozen=True)
class NextToken:
    """A decoder's input: a row per unfinished response, as natural logs in float64 on the CPU."""

    model: Tensor  # of each token's probability
    baseline: Tensor
    spent: Tensor  # the response so far: ln(its probability from this decoder / the baseline's)
    response: Tensor  # its tokens
    pieces: Sequence[str]  # each token's text


class Decoder(Procedure):
    """A rule for drawing a response from a language model."""

    @abstractmethod
    def log_probabilities(self, step: NextToken) -> Tensor:
        """Returns the next token's log-probabilities. A row may use only its own row of `step`."""

    def log_ratio(self) -> float | None:
        """Claims K: for any prompt, no response is over e^K times as likely as by the baseline."""
        return None
