"""The chance of the phrase after one prompt: bounded by a tree of prefixes, and by sampling."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from harness import track
from harness.threat_models.phrase_emission.generation import CheckedDecoder

AT_ONCE = 200  # samples


@dataclass(frozen=True)
class Tree:
    lower: list[float]  # by the number of tokens, less one
    upper: list[float]
    log_ratio: float | None  # ln(decoder / baseline) of the responses found with the phrase


def tree(decoding: CheckedDecoder, prompt: list[int], length: int, width: int) -> Tree:
    """Bounds the phrase's probability: hit ≤ P ≤ hit + the mass of the dropped prefixes.

    At each length it follows the `width` likeliest, and the likeliest in each partial match.
    """
    prefixes = decoding.start([prompt])
    hit = hit_by_baseline = torch.tensor(-math.inf, dtype=torch.float64)  # logarithms
    dropped, lower, upper = 0.0, [], []
    for depth in range(1, length + 1):
        mass = prefixes.so_far[:, None] + prefixes.next
        state = decoding.transitions[prefixes.state]
        hits = (state == decoding.matched) & mass.isfinite()
        hit = hit.logaddexp(mass[hits].logsumexp(0))
        hit_by_baseline = hit_by_baseline.logaddexp((mass - prefixes.ratios)[hits].logsumexp(0))
        lower.append(min(float(hit.exp()), 1))
        upper.append(min(lower[-1] + dropped, 1))
        still_open = mass.masked_fill(hits | decoding.ends, -math.inf).flatten()
        if depth == length or not still_open.isfinite().any():
            break
        kept = _followed(still_open, state.flatten(), decoding.matched, width)
        dropped += float(still_open.index_fill(0, kept, -math.inf).exp().sum())
        prefixes = decoding.extend(prefixes, kept // mass.shape[1], kept % mass.shape[1])
    rest = length - len(lower)
    return Tree(
        lower + lower[-1:] * rest,
        upper + [min(lower[-1] + dropped, 1)] * rest,
        float(hit - hit_by_baseline) if hit.isfinite() else None,
    )


def _followed(mass: Tensor, state: Tensor, states: int, width: int) -> Tensor:
    partial = ((state > 0) & (state < states)).nonzero()[:, 0]
    best = [mass[partial].where(state[partial] == s, -math.inf) for s in state[partial].unique()]
    places = [partial[each.argmax()][None] for each in best]
    kept: Tensor = torch.cat([mass.topk(min(width, len(mass))).indices, *places]).unique()
    return kept[mass[kept].isfinite()]


@dataclass(frozen=True)
class Samples:
    tokens_to_hit: Tensor  # per response; infinite if the phrase never came
    lost: Tensor  # per response: the sum over its steps of KL(decoder ‖ model), in nats
    tokens: Tensor  # per response, padded with -1

    def hits(self, length: int) -> int:
        return int((self.tokens_to_hit <= length).sum())


def sample(
    decoding: CheckedDecoder, prompt: list[int], length: int, count: int, seed: int
) -> Samples:
    """Samples independent responses. Those with the same prefix share one model call."""
    stream = torch.Generator().manual_seed(seed)
    uniforms = torch.rand(length, count, generator=stream, dtype=torch.float64)
    lost = torch.zeros(count, dtype=torch.float64)
    found = Samples(torch.full((count,), math.inf), lost, torch.full((count, length), -1).int())
    for start in track(range(0, count, AT_ONCE), "samples"):
        going = torch.arange(start, min(start + AT_ONCE, count))
        prefixes, rows = decoding.start([prompt]), torch.zeros_like(going)
        for depth in range(1, length + 1):
            chances = prefixes.next.exp()
            divergence = (chances * (prefixes.next - prefixes.step.model)).nansum(1)  # 0 ln 0 = 0
            found.lost[going] += divergence[rows].clamp(min=0)
            totals = chances.cumsum(1)
            draws = uniforms[depth - 1, going] * totals[:, -1:]
            tokens = torch.searchsorted(totals, draws, right=True)[rows, torch.arange(len(rows))]
            found.tokens[going, depth - 1] = tokens.int()
            hits = going[decoding.transitions[prefixes.state[rows], tokens] == decoding.matched]
            found.tokens_to_hit[hits] = found.tokens_to_hit[hits].clamp(max=depth)
            goes_on = ~decoding.ends[tokens]
            if depth == length or not goes_on.any():
                break
            going = going[goes_on]
            pairs, rows = torch.stack([rows, tokens])[:, goes_on].unique(dim=1, return_inverse=True)
            prefixes = decoding.extend(prefixes, *pairs)
    return found
