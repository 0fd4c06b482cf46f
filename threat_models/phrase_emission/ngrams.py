"""Language models so small that every response can be listed."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from harness import Data, Dataset, InputError, Splits
from harness.threat_models.phrase_emission.language import ModelPair, Reader, Vocabulary

Table = dict[str, list[Annotated[float, Field(ge=1e-100)]]]


class Ngrams(Dataset, ModelPair, kind="ngrams"):
    """A model and a baseline as tables: the next character's probabilities after the longest
    listed ending of the text so far. After any other, all are equally likely.
    """

    alphabet: str = Field(min_length=2)
    """The characters, each of which is one token."""
    model: Table
    """For each context, the next character's probabilities, in the alphabet's order."""
    baseline: Table = Field({})
    """The same table for the baseline; if it is empty, all characters are equally likely."""
    end: str = Field("", max_length=1)
    """The character that finishes a response; if it is empty, none does."""

    @model_validator(mode="after")
    def _are_distributions(self) -> Self:
        size = len(self.alphabet)
        if len(set(self.alphabet)) < size:
            raise InputError("a character is listed twice. Remove one.", "alphabet")
        for key, table in (("model", self.model), ("baseline", self.baseline)):
            for ending, row in table.items():
                if len(row) != size or not math.isclose(sum(row), 1):
                    raise InputError(f"after '{ending}', give {size} numbers that sum to 1.", key)
        self._encode("".join([*self.model, *self.baseline, self.end]))
        return self

    def read(self) -> Splits:
        return self.as_data(f"N-grams over {self.alphabet}", self.config())

    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.alphabet, self._encode(self.end), self._encode, self._decode, 10**6)

    def readers(self, train: Data) -> tuple[Reader, Reader]:
        model, baseline = (partial(self._next, table) for table in (self.model, self.baseline))
        return partial(Lookup, model), partial(Lookup, baseline)

    def _encode(self, text: str) -> list[int]:
        if strange := set(text) - set(self.alphabet):
            raise InputError(f"'{min(strange)}' is not in the alphabet, {self.alphabet}.")
        return list(map(self.alphabet.index, text))

    def _decode(self, tokens: list[int]) -> str:
        return "".join(self.alphabet[token] for token in tokens)

    def _next(self, table: Table, tokens: list[int]) -> list[float]:
        endings = list(filter(self._decode(tokens).endswith, table))
        return table[max(endings, key=len)] if endings else [1.0] * len(self.alphabet)


@dataclass(frozen=True)
class Lookup:
    row: Callable[[list[int]], list[float]]
    tokens: Tensor

    @property
    def log_probabilities(self) -> Tensor:
        rows = list(map(self.row, self.tokens.tolist()))
        return torch.tensor(rows, dtype=torch.float64).log().log_softmax(1)

    def extended(self, parents: Tensor, tokens: Tensor) -> "Lookup":
        return Lookup(self.row, torch.cat([self.tokens[parents], tokens[:, None]], 1))
