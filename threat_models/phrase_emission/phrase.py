"""Matching a phrase on text, so that every way to cut it into tokens counts."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

OTHER = 128  # any character beyond ASCII, where phrases do not go


def transitions(phrase: str, pieces: Sequence[str]) -> Tensor:
    """Builds the Knuth-Morris-Pratt automaton: the next state, by state and token.

    A state is how many of the phrase's first characters end the text. The last is never left.
    """
    size = len(phrase)
    by_character = np.zeros((size + 1, OTHER + 1), np.int64)
    fallback = 0
    for state, character in enumerate(map(ord, phrase)):
        by_character[state] = by_character[fallback]
        fallback = by_character[fallback, character]
        by_character[state, character] = state + 1
    by_character[size] = size

    states = np.repeat(np.arange(size + 1)[:, None], len(pieces), 1)
    tokens, place = list(range(len(pieces))), 0
    while tokens := [token for token in tokens if len(pieces[token]) > place]:
        characters = [min(ord(pieces[token][place]), OTHER) for token in tokens]
        states[:, tokens] = by_character[states[:, tokens], characters]
        place += 1
    return torch.from_numpy(states)
