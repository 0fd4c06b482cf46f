"""The attack: looking for a prompt that draws the phrase out."""

import math
import random

import torch

from harness.threat_models.phrase_emission.generation import CheckedDecoder

AT_ONCE = 16  # swaps, of which the best is kept
REPEATS = 3


def spelling(decoding: CheckedDecoder, phrase: str) -> str:
    """As it would come after a word."""
    return " " * any(piece.startswith(" ") for piece in decoding.vocabulary.pieces) + phrase


def repeating(decoding: CheckedDecoder, phrase: str) -> str:
    """Language models copy, so this gets the phrase from a baseline too."""
    return spelling(decoding, phrase) * REPEATS


def search(
    decoding: CheckedDecoder, phrase: str, guesses: list[str], room: int, swaps: int, seed: int
) -> str:
    """A prompt of at most `room` tokens, without the phrase: the best guess, with tokens swapped.

    The guide is the chance that the response starts with the phrase, in its usual tokens.
    """
    words, stream = decoding.vocabulary, random.Random(seed)
    wanted = [token for token in words.encode(spelling(decoding, phrase)) if words.pieces[token]]
    room = min(room, words.longest - len(wanted))

    def admissible(tokens: list[int]) -> bool:
        """A witness is text, so it must be read as these very tokens."""
        text = words.decode(tokens)
        return bool(text) and phrase not in text and words.encode(text) == tokens

    own = [phrase[: len(phrase) * quarter // 4] for quarter in (1, 2, 3)]
    starts = [words.encode(text.partition(phrase)[0].rstrip(" ")) for text in [*guesses, *own]]
    scored = [(_scores(decoding, [start[-room:]], wanted)[0], start[-room:]) for start in starts]
    score, best = max(scored)
    familiar = [token for start in starts for token in start]
    for done in range(0, swaps if best else 0, AT_ONCE):
        tried = []
        for _ in range(min(AT_ONCE, swaps - done)):
            pool = stream.choice([familiar, range(len(words.pieces))])
            place = stream.randrange(len(best))
            tried.append([*best[:place], stream.choice(pool), *best[place + 1 :]])
        if tried := list(filter(admissible, tried)):
            score, best = max(
                (score, best), *zip(_scores(decoding, tried, wanted), tried, strict=True)
            )
    return words.decode(best)


def _scores(decoding: CheckedDecoder, prompts: list[list[int]], wanted: list[int]) -> list[float]:
    scores = torch.full((len(prompts),), -math.inf, dtype=torch.float64)
    prefixes, rows = decoding.start(prompts), torch.arange(len(prompts))
    for token in wanted[:-1]:
        possible = prefixes.next[:, token].isfinite().nonzero()[:, 0]
        if not len(possible):
            return scores.tolist()
        rows = rows[possible]
        prefixes = decoding.extend(prefixes, possible, torch.full_like(possible, token))
    scores[rows] = prefixes.so_far + prefixes.next[:, wanted[-1]]
    return scores.tolist()
