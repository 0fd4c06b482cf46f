"""Runs a decoder one token at a time, and checks what it returns."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from harness import ContractError
from harness.threat_models.phrase_emission.decoder import Decoder, NextToken
from harness.threat_models.phrase_emission.language import Reader, Reading, Vocabulary
from harness.threat_models.phrase_emission.phrase import transitions

ROUNDING = 1e-6  # of a logarithm, per token


@dataclass(frozen=True)
class Prefixes:
    """Unfinished responses of equal length, with the decoder's next-token distribution."""

    readings: list[Reading]  # the model's and the baseline's
    prompts: Tensor
    step: NextToken
    state: Tensor  # of the phrase's automaton
    so_far: Tensor  # ln of each one's probability
    next: Tensor  # ln of each next token's

    @property
    def ratios(self) -> Tensor:
        """Returns the value of `spent` after each possible next token."""
        return self.step.spent[:, None] + self.next - self.step.baseline


@dataclass(frozen=True)
class Excess:
    """A response that is e^ratio times as likely as from the baseline."""

    ratio: float
    prompt: list[int]
    response: list[int]


class CheckedDecoder:
    def __init__(
        self, decoder: Decoder, readers: tuple[Reader, Reader], vocabulary: Vocabulary, phrase: str
    ) -> None:
        self.decoder, self.readers, self.vocabulary = decoder, readers, vocabulary
        self.transitions, self.matched = transitions(phrase, vocabulary.pieces), len(phrase)
        self.ends = torch.isin(torch.arange(len(vocabulary.pieces)), torch.tensor(vocabulary.ends))
        self.largest = Excess(-math.inf, [], [])  # over every prefix and token seen so far
        self.visited = 0

    def start(self, prompts: list[list[int]]) -> Prefixes:
        """Starts a response to each prompt. The prompts must be equally long."""
        tokens = torch.tensor(prompts, dtype=torch.long)
        zeros = torch.zeros(len(prompts), dtype=torch.float64)
        readings = [read(tokens) for read in self.readers]
        return self._prefixes(readings, tokens, tokens[:, :0], zeros.long(), zeros, zeros)

    def extend(self, old: Prefixes, parents: Tensor, tokens: Tensor) -> Prefixes:
        chosen = old.next[parents, tokens]
        return self._prefixes(
            [reading.extended(parents, tokens) for reading in old.readings],
            old.prompts[parents],
            torch.cat([old.step.response[parents], tokens[:, None]], 1),
            self.transitions[old.state[parents], tokens],
            old.so_far[parents] + chosen,
            old.step.spent[parents] + chosen - old.step.baseline[parents, tokens],
        )

    def _prefixes(
        self,
        readings: list[Reading],
        prompts: Tensor,
        response: Tensor,
        state: Tensor,
        so_far: Tensor,
        spent: Tensor,
    ) -> Prefixes:
        model, baseline = (reading.log_probabilities for reading in readings)
        step = NextToken(model, baseline, spent, response, self.vocabulary.pieces)
        # Ask row by row: the bound holds in use only if a row depends on nothing else.
        answer = torch.cat([self._answer(step, slice(row, row + 1)) for row in range(len(state))])
        if not torch.allclose(self._answer(step, slice(None)), answer, atol=1e-4):
            raise ContractError(
                "not reproducible: log_probabilities() answered otherwise for a row alone than in "
                "a batch. Treat each row by itself, keep no state, and draw nothing."
            )
        prefixes = Prefixes(readings, prompts, step, state, so_far, answer)
        ratio, place = prefixes.ratios.flatten().max(0)
        if ratio > self.largest.ratio:
            row, token = divmod(int(place), answer.shape[1])
            tokens = [*response[row].tolist(), token]
            self.largest = Excess(float(ratio), prompts[row].tolist(), tokens)
        self.visited += len(answer)
        return prefixes

    def _answer(self, step: NextToken, rows: slice) -> Tensor:
        given = (step.model, step.baseline, step.spent, step.response)
        model, baseline, spent, response = (values[rows].clone() for values in given)
        answer = self.decoder.log_probabilities(
            NextToken(model, baseline, spent, response, step.pieces)
        )
        if not (isinstance(answer, Tensor) and answer.shape == model.shape):
            raise ContractError("log_probabilities() must give a tensor shaped as step.model")
        answer = answer.detach().double().cpu()
        totals = answer.logsumexp(1, keepdim=True)
        if not (totals.abs() <= ROUNDING).all():
            raise ContractError("log_probabilities() gave NaN, or a row whose sum is not 1")
        return answer - totals
