"""What the threat model needs of its data set: two language models over one vocabulary."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from harness import Data, Split, Splits


@dataclass(frozen=True)
class Vocabulary:
    pieces: Sequence[str]  # by token; a response's text is its tokens' pieces, joined
    ends: list[int]  # the tokens that finish a response
    encode: Callable[[str], list[int]]
    decode: Callable[[list[int]], str]
    longest: int  # in tokens, of a prompt with its response


class Reading(Protocol):
    """A model that has read some sequences of equal length."""

    @property
    def log_probabilities(self) -> Tensor:
        """Returns finite next-token log-probabilities for each sequence, in float64 on the CPU."""

    def extended(self, parents: Tensor, tokens: Tensor) -> "Reading":
        """Appends a token to each of the `parents` rows. This object may be unusable afterwards."""


Reader = Callable[[Tensor], Reading]


class ModelPair(ABC):
    """A model that may emit the phrase, and a baseline that was trained without it."""

    @abstractmethod
    def vocabulary(self) -> Vocabulary: ...

    @abstractmethod
    def readers(self, train: Data) -> tuple[Reader, Reader]:
        """Loads the model and the baseline. `train` gives the device and checkpoints."""

    def training_texts(self) -> list[str]:
        """Returns the model's training texts that an attacker may know."""
        return []

    def as_data(self, title: str, *identity: Any) -> Splits:
        none = Split.of(torch.zeros(0, 1), torch.zeros(0))
        return Splits(title, [], none, none, generator=self, identity=identity)
