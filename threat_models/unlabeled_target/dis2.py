"""The DIS2 bound on target error (Rosenfeld and Garg, 2023), from a model's outputs."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from harness import Trial, seed_from
from harness.threat_models.unlabeled_target.concentration import (
    Concentration,
    Inequality,
    concentration,
)
from harness.threat_models.unlabeled_target.critics import CriticProblem, Critics, Disagreements
from harness.threat_models.unlabeled_target.outputs import Outputs
from harness.threat_models.unlabeled_target.tilts import strongest_tilt

Domains = tuple[Outputs, Outputs]  # the source and the target
Dis2 = tuple[float, dict[str, float], list[Tensor]]  # a bound, its parts, and each example's term


def dis2(
    trial: Trial,
    outputs: Domains,
    right: Tensor,
    linear: bool,
    inequality: Inequality,
    critics: Critics,
) -> Dis2:
    """The least of the declared critics' bound and those of narrower ones that are stable."""
    source, target = (len(each.predicted) - each.half for each in outputs)
    alpha = trial.train.alpha / (1 + len(critics.narrower))  # so that all hold at once
    added = concentration(source, target, alpha, inequality)
    found = [_bound(critics, trial, outputs, right, linear, added)]
    for size in critics.narrower:
        own = critics.model_copy(update={"inputs": "features", "components": size})
        bound = _bound(own, trial, outputs, right, linear, added)
        if bound[1]["stability"] >= critics.stability:
            found.append((bound[0], bound[1] | {"components": size}, bound[2]))
    return min(found, key=lambda bound: bound[0])


def _bound(
    critics: Critics,
    trial: Trial,
    outputs: Domains,
    right: Tensor,
    linear: bool,
    added: Concentration,
) -> Dis2:
    """Computes DIS2 and its terms: err_T = err_S + D(truth), with D(critic) assumed >= D(truth)."""
    source, found, stability = outputs[0], Disagreements(), 1.0
    for problem, logits in _critic_classes(critics, outputs, trial.train.n_classes, linear):
        # Every critic has a bound of its own, and the largest is kept.
        problem = replace(problem, source_weight=1 - added.share)
        trained = critics.strongest(problem, seed_from("critics", trial.train.seed))
        found, stability = problem.stronger(found, trained), min(stability, trained.stability)
        if critics.tilts and logits:
            found = problem.stronger(found, strongest_tilt(problem, logits))
    error = float((~right[source.half :]).to(torch.float64).mean())
    parts = {
        "source error": error,
        "discrepancy": found.discrepancy,
        "concentration": added.constant + added.share * (error + found.source),
    }
    nowhere = (torch.zeros(len(each.predicted) - each.half) for each in outputs)
    on_source, on_target = (marks.double().cpu() for marks in found.marks or nowhere)
    terms = [right[source.half :].cpu() + on_source, -on_target]
    return (
        min(sum(parts.values()), 1),
        parts | {"error if the critic were right": found.target, "stability": stability},
        terms,
    )


def _critic_classes(
    critics: Critics, outputs: Domains, n_classes: int, linear: bool
) -> Iterator[tuple[CriticProblem, tuple[Tensor, Tensor] | None]]:
    """Yields what each class of critics reads, and the held-out logits that it tilts.

    The board's class is among them, so whatever else a method offers can only loosen its bound.
    """
    source, target = outputs

    def reading(on_source: Tensor | None, on_target: Tensor | None) -> CriticProblem:
        (a, c), (b, d) = source.halves(on_source), target.halves(on_target)
        return critics.standardise(CriticProblem((a, b), (c, d), n_classes))

    own = None
    if source.logits is not None and target.logits is not None:
        scale = _spread(source.logits[: source.half])
        own = source.logits[source.half :] / scale, target.logits[target.half :] / scale
    if critics.inputs == "logits":
        yield reading(_centred(source.logits), _centred(target.logits)), own
        return
    yield reading(source.features, target.features), own
    if not (source.features_are_inputs and target.features_are_inputs):
        yield reading(source.inputs, target.inputs), own
    if not linear:
        seen = (
            each.inputs if each.logits is None else torch.cat([each.inputs, each.logits], 1)
            for each in outputs
        )
        problem = reading(*seen).with_predictions()
        on_source, on_target = (sample.one_hot(n_classes).double() for sample in problem.held)
        yield problem, (on_source / _spread(on_source), on_target / _spread(on_source))


def _spread(logits: Tensor) -> float:
    return float((logits - logits.mean(1, keepdim=True)).abs().mean()) or 1


def _centred(logits: Tensor | None) -> Tensor | None:
    """Removes what all classes share, which decides nothing and could drown out the rest."""
    return None if logits is None else logits - logits.mean(1, keepdim=True)
