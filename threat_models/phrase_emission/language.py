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
        """Of the next token, a row per sequence: finite, in float64 and on the CPU."""

    def extended(self, parents: Tensor, tokens: Tensor) -> "Reading":
        """With a token added to each of these rows. It may use this one up."""


Reader = Callable[[Tensor], Reading]


class ModelPair(ABC):
    """A model that may emit the phrase, and a baseline that was trained without it."""

    @abstractmethod
    def vocabulary(self) -> Vocabulary: ...

    @abstractmethod
    def readers(self, train: Data) -> tuple[Reader, Reader]:
        """The model's and the baseline's. `train` gives the device and checkpoints."""

    def training_texts(self) -> list[str]:
        """Those of the model that an attacker may know."""
        return []

    def as_data(self, title: str, *identity: Any) -> Splits:
        none = Split.of(torch.zeros(0, 1), torch.zeros(0))
        return Splits(title, [], none, none, generator=self, identity=identity)
