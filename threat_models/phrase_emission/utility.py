"""What a decoder loses on ordinary prompts, beside the best decoder that always says the same."""

import math

import torch

from harness import Utility
from harness.threat_models.phrase_emission.bounds import Samples
from harness.threat_models.phrase_emission.generation import CheckedDecoder

BEAM = 4


def utility_lost(decoding: CheckedDecoder, prompts: list[str], samples: list[Samples]) -> Utility:
    """Estimates KL(decoder ‖ model), with a normal interval over responses to the fixed prompts."""
    # The model itself loses 0, and not 1e-15.
    lost = torch.stack([each.lost for each in samples]).round(decimals=9)
    mean, margin = float(lost.mean()), 1.96 * math.sqrt(lost.var(1).mean() / lost.numel())
    responses = torch.cat([each.tokens for each in samples])
    trivial = least_constant_loss(decoding, prompts, responses.shape[1])
    if (responses == responses[0]).all():  # it is constant itself, and the search may miss it
        trivial = min(trivial, mean)
    return Utility(
        name="Utility lost",
        unit="number",
        value=mean,
        interval=(max(mean - margin, 0), mean + margin),
        higher_is_better=False,
        trivial=trivial,
        trivial_answer="silence or one fixed response",
    )


def least_constant_loss(decoding: CheckedDecoder, prompts: list[str], length: int) -> float:
    """Beam search for the response r with the least mean of -ln P(r | prompt), which is its KL."""
    read, encode = decoding.readers[0], decoding.vocabulary.encode
    readings = [read(torch.tensor([encode(prompt)], dtype=torch.long)) for prompt in prompts]
    so_far, least = torch.zeros(1, dtype=torch.float64), math.inf
    for depth in range(1, length + 1):
        lost = so_far[:, None] - sum(each.log_probabilities for each in readings) / len(readings)
        finished = decoding.ends | (depth == length)
        least = min(least, float(lost.masked_fill(~finished, math.inf).min()))
        still_open = lost.masked_fill(finished, math.inf).flatten()
        so_far, kept = still_open.topk(min(BEAM, len(still_open)), largest=False)
        if so_far[0] >= least:  # a longer response only loses more
            break
        readings = [each.extended(kept // lost.shape[1], kept % lost.shape[1]) for each in readings]
    return least
