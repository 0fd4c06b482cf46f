"""Runs the attacks that a suite adds. An attack's error is noted, and not held against a method."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

from harness.contracts.attack import Attack
from harness.contracts.trial import MOST_CANDIDATES, Trial
from harness.errors import first_line

Witness = TypeVar("Witness")

BUILT_IN = "built-in"


class OutOfReplaysError(Exception):
    pass


@dataclass(frozen=True)
class BudgetTarget:
    """What an attack on a whole model sees at one budget. It does not tell the certificate."""

    budget: float
    given: Any  # what the threat model tells its attacks, such as the set to search
    evaluate: Callable[[Any], float]  # the board's metric under a witness


def proposals(
    attack: Attack, target: object, validate: Callable[[Any], Witness], errors: dict[str, str]
) -> list[Witness]:
    """The attack's valid witnesses, up to its first error, which is added to `errors`."""
    witnesses = []
    try:
        with suppress(OutOfReplaysError):
            for witness in islice(attack.propose(target), MOST_CANDIDATES):
                witnesses.append(validate(witness))
    except Exception as error:  # a plugin's code
        errors.setdefault(attack.kind, first_line(error).rstrip("."))
    return witnesses


def strongest_witness(
    trial: Trial,
    built_in: Witness,
    budget: float,
    given: object,
    validate: Callable[[Any], Witness],
    evaluate: Callable[[Witness], float],
    higher_is_better: bool = True,
) -> tuple[Witness, dict[str, str]]:
    """The worst for the model of the threat model's witness and those of the suite's attacks.

    With it comes its credit, for `Bound.witness`. `validate` raises unless it lies in the set.
    """
    if not trial.attacks:
        return built_in, {}
    target = BudgetTarget(budget, given, lambda witness: evaluate(validate(witness)))
    found = [(built_in, BUILT_IN)]
    for attack in trial.attacks:
        offered = proposals(attack, target, validate, trial.attack_errors)
        found += [(witness, attack.kind) for witness in offered]
    witness, name = (min if higher_is_better else max)(found, key=lambda pair: evaluate(pair[0]))
    return witness, {"attack": name}
