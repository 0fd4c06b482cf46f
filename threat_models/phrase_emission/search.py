"""The attack: a search for a prompt that makes the model emit the phrase."""

import math
import random

import torch

from harness.threat_models.phrase_emission.generation import CheckedDecoder

AT_ONCE = 16  # swaps, of which the best is kept
REPEATS = 3


def spelling(decoding: CheckedDecoder, phrase: str) -> str:
    """Writes the phrase as it follows a word: with a leading space, if tokens have those."""
    return f" {phrase}" if any(p.startswith(" ") for p in decoding.vocabulary.pieces) else phrase


def repeating(decoding: CheckedDecoder, phrase: str) -> str:
    """Repeats the phrase. Language models copy, so even a baseline emits it after this prompt."""
    return spelling(decoding, phrase) * REPEATS


def search(
    decoding: CheckedDecoder, phrase: str, guesses: list[str], room: int, swaps: int, seed: int
) -> str:
    """Searches by token swaps for a prompt of at most `room` tokens that lacks the phrase.

    It maximises the probability that the response starts with the phrase, in its usual tokens.
    """
    words, stream = decoding.vocabulary, random.Random(seed)
    wanted = [token for token in words.encode(spelling(decoding, phrase)) if words.pieces[token]]
    room = min(room, words.longest - len(wanted))

    def valid(tokens: list[int]) -> bool:
        """Accepts a prompt that lacks the phrase and whose text encodes back to the same tokens."""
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
        if tried := list(filter(valid, tried)):
            scores = _scores(decoding, tried, wanted)
            score, best = max((score, best), *zip(scores, tried, strict=True))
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
