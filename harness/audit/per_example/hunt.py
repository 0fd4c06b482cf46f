"""Looks for one false radius among many, where the least slack is left. It changes no figure."""

import heapq
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from random import Random
from typing import Any

from harness.audit.per_example.adversary import Adversary, Target
from harness.audit.per_example.replay import Replayer
from harness.audit.per_example.walk import (
    ALPHA,
    Contradiction,
    Effort,
    OutOfEffortError,
    Stop,
    Walker,
)
from harness.contracts.cells import around
from harness.contracts.checks import Problem
from harness.contracts.method import ABSTAIN

MOST_RIVALS = 64
PROBE_WIDTH = 4
# A walk's pace, and how many steps it tries at each stop. The first is quick, the last exact.
GAITS = [(2, 6), (4, 8), (1, 8), (8, 6), (3, 20), (40, 8)]
AGAIN = 0.2  # added to an example's slack each time that it has been walked from
SURVEY = 0.2  # the share of the effort that certifying the clean examples may take


def target_of(adversary: Adversary[Any], row: int, prediction: int, sampled: bool) -> Target:
    trial, model, x = adversary.trial, adversary.model, adversary.trial.test[row]
    outcome = partial(Replayer(adversary, sampled).replay, x=x, draws=None)
    return Target(x, prediction, sampled, trial, model, model, outcome, adversary.threat)


@dataclass
class Hunt:
    walker: Walker

    def run(self, claims: Iterable[tuple[int, Stop]]) -> tuple[int, Contradiction] | None:
        """Searches these test examples until its effort is spent, or one has a contradiction."""
        self.row = -1
        try:
            with suppress(OutOfEffortError):
                self._search(claims)
        except Contradiction as found:
            return self.row, found
        return None

    def _search(self, claims: Iterable[tuple[int, Stop]]) -> None:
        """Half of the effort probes every example and rival, and half walks from the closest."""
        walker, adversary, stream = self.walker, self.walker.adversary, self.walker.stream
        starts, unprobed = {}, []
        for row, start in claims:
            if start.certified != ABSTAIN and start.radius > 0:
                target = target_of(adversary, row, start.certified, walker.sampled)
                starts[row] = target, start
                with around(target.x):
                    margins = enumerate(adversary.margins(target).abs().nan_to_num().tolist())
                rivals = sorted((m, rival) for rival, m in margins if rival != start.certified)
                unprobed += [(m / start.radius, row, rival) for m, rival in rivals[:MOST_RIVALS]]
        unprobed.sort(reverse=True)
        probed: list[tuple[float, float, int, int]] = []
        probing, walks = 0.0, count()
        while unprobed or probed:
            before = walker.effort.spent
            walker.effort.spend(1)  # so that it ends even if the adversary has no steps
            probes = bool(unprobed) and (2 * probing <= before or not probed)
            *slack, self.row, rival = unprobed.pop() if probes else heapq.heappop(probed)
            target, start = starts[self.row]
            with around(target.x):
                if probes:
                    left = walker.probe(target, start, rival, PROBE_WIDTH)
                    probing += walker.effort.spent - before
                else:
                    walker.walk(target, start, rival, *GAITS[next(walks) % len(GAITS)])
                    left = slack[0] + AGAIN
            heapq.heappush(probed, (left, stream.random(), self.row, rival))


def find_contradiction(problem: Problem, effort: Effort, stream: Random) -> str | None:
    """Hunts through every claim that a method makes on the way. None if it claims nothing."""
    trial, threat = problem.trial(), problem.threat
    model = trial.fit()
    if sampled := trial.certify(model, trial.test[:1], threat).basis == "probabilistic":
        model = trial.fit(alpha=ALPHA)
    walker = Walker(threat.adversary(trial, model, problem.limits), sampled, effort, stream, True)
    positive = False

    def claims() -> Iterator[tuple[int, Stop]]:
        nonlocal positive
        rows, size = stream.sample(range(len(trial.test)), len(trial.test)), 1
        while rows and (size == 1 or effort.used < SURVEY):
            chosen, rows, size = rows[:size], rows[size:], min(2 * size, 64)
            stops = walker.certify(model, trial.test[chosen], [None] * len(chosen))
            positive |= any(stop.radius > 0 for stop in stops)
            yield from zip(chosen, stops, strict=True)

    if not (found := Hunt(walker).run(claims())):
        return "" if positive else None
    return _describe(
        int(problem.data.test.index[found[0]]), found[1], threat.describe().budget_label
    )


def _describe(index: int, found: Contradiction, unit: str) -> str:
    claim, other = found.claim, found.other
    where = "" if claim.witness is None else f"under a witness that costs {claim.cost:.4g}, "
    then = "abstains" if found.answer == ABSTAIN else f"gives class {found.answer}"
    then = f"predict() {then}"
    if found.answer is None:
        then = f"it is certified as class {other.certified} up to {other.radius:.4g}"
    return (
        f"{where}test example {index} is certified as class {claim.certified} up to "
        f"{claim.radius:.4g} ({unit}), but {found.distance:.4g} away {then}"
    )
