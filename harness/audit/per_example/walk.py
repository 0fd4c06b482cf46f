"""An attack that follows the certificate, under any threat model whose certificate is a radius.

A true radius falls by at most the cost of a step. So the walk keeps the step that lowers the
claimed radius most, until the answer changes. Claims only guide it: new fits alone may accuse.
"""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from random import Random
from typing import Any

import torch
from torch import Tensor

from harness.audit.per_example.adversary import Adversary, Stride, Target
from harness.contracts.method import ABSTAIN, Data, Model, seed_globals
from harness.utils.cache import digest

# A sound method that samples contradicts itself in a trial with probability 3 ALPHA at most. Wald's
# sequential test of that against OFTEN accuses it with probability 1 / ODDS at most. One trial at a
# tiny alpha would shrink a false radius until it was true.
ALPHA, OFTEN, ODDS, MOST_TRIALS = 0.01, 0.3, 1e11, 200
ROUNDINGS = 20  # times the audit's allowance: a walk seeks out the worst-conditioned points
MOST_ROUNDS = 60
COMBED = 8  # times as many steps are tried at the boundary
LEAST_STEP = 0.05  # of the cost so far, so that a loose radius still leads across the boundary
SHORTEST_STEP, LONGEST_STEP = 1e-12, 1e6


class OutOfEffortError(Exception):
    pass


@dataclass
class Effort:
    """How many witnesses a search may try, and in how much processor time."""

    visits: float
    seconds: float = math.inf
    spent: float = 0
    started: float = field(default_factory=time.process_time)

    @property
    def used(self) -> float:
        """As a share."""
        elapsed = time.process_time() - self.started
        return max(self.spent / max(self.visits, 1e-9), elapsed / self.seconds)

    def spend(self, visits: float) -> None:
        if self.used >= 1:
            raise OutOfEffortError
        self.spent += visits


@dataclass(frozen=True)
class Stop:
    """What the method certifies under one witness."""

    witness: Any  # None on the clean data
    cost: float
    certified: int
    radius: float
    scores: Tensor | None = None


@dataclass
class Contradiction(Exception):
    claim: Stop
    other: Stop
    distance: float
    answer: int | None  # of `predict` at the other stop; None if it is the two radii that overlap


@dataclass
class Walker:
    """Its methods raise a `Contradiction` as soon as they have confirmed one."""

    adversary: Adversary[Any]
    sampled: bool
    effort: Effort
    stream: Random
    # Whether the claims made under a witness are tested too, or only those on the clean data.
    every_claim: bool

    def __post_init__(self) -> None:
        self.trial, self.traits = self.adversary.trial, self.adversary.threat.traits
        self.whole = self.traits.whole_budgets

    def probe(self, target: Target, start: Stop, rival: int, width: int) -> float:
        """Spends the whole radius in one step. Returns the share of it that is left."""
        size = self._just_inside(target, start.radius)
        best = self._round(target, [start], rival, size, [width])
        return (self._left(best, start) + self.whole) / (start.radius + self.whole) if best else 1

    def walk(self, target: Target, start: Stop, rival: int, pace: float, width: int) -> None:
        """Each step takes the share 1 / `pace` of the radius that is left."""
        trail = [start]
        for _ in range(MOST_ROUNDS):
            here = trail[-1]
            size = here.radius / pace
            size = max(math.floor(size), 1) if self.whole else max(size, LEAST_STEP * here.cost)
            if not (best := self._round(target, trail, rival, size, [width, 2 * width])):
                return
            trail.append(best)
            if best.certified not in (start.certified, ABSTAIN):
                if (size := self._just_inside(target, start.radius)) > 0:
                    self._visit_all(target, trail, [self.adversary.shrink(best.witness, size)])
                if self.whole and self.every_claim:
                    self._comb(target, trail, rival, COMBED * width)
                return
            blind = len(trail) > 4 and not any(stop.radius > 0 for stop in trail[-4:])
            if blind or (best.cost > start.radius and not self.every_claim):
                return

    def _comb(self, target: Target, trail: list[Stop], rival: int, width: int) -> None:
        """Tries many steps from the last radius above 0. There, one rare step may be enough."""
        last = max(place for place, stop in enumerate(trail[:-1]) if stop.radius > 0)
        self._round(target, trail[: last + 1], rival, trail[last].radius, [width])

    def certify(self, model: Model, x: Tensor, witnesses: Sequence[Any]) -> list[Stop]:
        claim = self.trial.certify(model, x, self.adversary.threat)
        radii = (claim.radius.floor() if self.whole else claim.radius).clamp(max=LONGEST_STEP)
        with torch.no_grad():
            scores = None if self.sampled else self.trial.scores(model, x)
        rows = [None] * len(x) if scores is None else scores.cpu()
        costs = (0 if each is None else self.adversary.cost(each) for each in witnesses)
        radii = radii.where(claim.prediction != ABSTAIN, 0)
        return list(map(Stop, witnesses, costs, claim.prediction.tolist(), radii.tolist(), rows))

    def _round(
        self, target: Target, trail: list[Stop], rival: int, size: float, widths: list[int]
    ) -> Stop | None:
        """The best step. It tries more of them while none costs the radius its whole size."""
        start, here, tried = trail[0], trail[-1], list[Stop]()
        generator = torch.Generator().manual_seed(self.stream.getrandbits(63))
        stride = Stride(target, here.witness, rival, size, generator, partial(self._radii, start))
        steps = self._distinct(islice(self.adversary.steps(stride), 4 * sum(widths)))

        def order(place: int) -> tuple[float, float, float]:
            stop = tried[place]
            scores = stop.scores
            lead = 0 if scores is None else float(scores[start.certified] - scores[rival])
            # Adversaries list their best guesses first.
            return self._left(stop, start), lead, (place + 1) * self.stream.random()

        best = None
        for width in widths if size > SHORTEST_STEP else ():
            tried += self._visit_all(target, trail, list(islice(steps, width)))
            best = tried[min(range(len(tried)), key=order)] if tried else None
            if best and self._left(best, start) <= here.radius - size:
                break
        return best

    def _distinct(self, witnesses: Iterable[Any]) -> Iterator[Any]:
        seen = set()
        for witness in map(self.adversary.validate, witnesses):
            if (key := digest(*self.adversary.content(witness).values())) not in seen:
                seen.add(key)
                yield witness

    def _left(self, stop: Stop, start: Stop) -> float:
        """The radius, which is negative beyond the boundary."""
        return stop.radius if stop.certified == start.certified else -stop.radius - self.whole

    def _radii(self, start: Stop, x: Tensor) -> Tensor:
        self.effort.spend(len(x) / 16)
        try:
            stops = self.certify(self.adversary.model, x, [None] * len(x))
        except Exception:  # as in a visit
            return x.new_zeros(len(x))
        return x.new_tensor([self._left(stop, start) for stop in stops])

    def _visit_all(self, target: Target, trail: list[Stop], witnesses: list[Any]) -> list[Stop]:
        """Certifies under each witness, and holds the result against the stops so far."""
        clean, stops = self.trial.train, list[Stop]()
        batches = [[each] for each in witnesses]
        if witnesses and not self.traits.changes_training_data:
            batches = [witnesses]
        for batch in batches:
            self.effort.spend(len(batch))
            states = [self.adversary.apply(witness, clean, target.x) for witness in batch]
            try:
                model = self._model(states[0][0], None)
                found = self.certify(model, torch.stack([x for _, x in states]), batch)
            except Exception:  # a method that cannot run here makes no false claim here
                continue
            for stop in found:
                for earlier in trail if self.every_claim else trail[:1]:
                    self._compare(target, earlier, stop)
                    if self.every_claim and self.traits.budget_is_distance:
                        self._compare(target, stop, earlier)
            stops += found
        return stops

    def _compare(self, target: Target, claim: Stop, other: Stop) -> None:
        if claim.certified in (ABSTAIN, other.certified) or not claim.radius:
            return
        distance = claim.cost + other.cost
        if claim.witness is not None and other.witness is not None:
            distance = self.adversary.distance(claim.witness, other.witness)
        if not self._reaches(target, claim, other, distance):
            return
        odds = 1.0
        for _ in range(MOST_TRIALS if self.sampled else 1):
            found = self._confirm(target, claim, other, distance)
            odds *= OFTEN / (3 * ALPHA) if found else (1 - OFTEN) / (1 - 3 * ALPHA)
            if found and (odds >= ODDS or not self.sampled):
                raise found
            # Near its boundary a sound method abstains all the time, so that gets one chance.
            if odds < (1 if other.certified == ABSTAIN else 0.3):
                return

    def _confirm(
        self, target: Target, claim: Stop, other: Stop, distance: float
    ) -> Contradiction | None:
        try:
            (again, _), (other, answer) = self._again(target, claim), self._again(target, other)
        except Exception:  # as in a visit
            return None
        if again.certified != claim.certified:
            return None
        claim = again if self.sampled else replace(again, radius=min(again.radius, claim.radius))
        changed = answer != claim.certified and not (self.sampled and answer == ABSTAIN)
        if changed and distance <= self._inside(target, claim.radius):
            return Contradiction(claim, other, distance, answer)
        rivals = other.certified not in (ABSTAIN, claim.certified)
        if rivals and other.radius and self._overlap(target, claim, other, distance):
            return Contradiction(claim, other, distance, None)
        return None

    def _reaches(self, target: Target, claim: Stop, other: Stop, distance: float) -> bool:
        inside = distance <= self._inside(target, claim.radius)
        return inside or self._overlap(target, claim, other, distance)

    def _overlap(self, target: Target, claim: Stop, other: Stop, distance: float) -> bool:
        """Then some case lies within both radii, and it cannot have both classes."""
        both = self._inside(target, claim.radius) + self._inside(target, other.radius)
        return self.every_claim and self.traits.budget_is_distance and distance <= both

    def _inside(self, target: Target, radius: float) -> float:
        """The largest cost that a radius surely covers."""
        if self.whole:
            return radius
        return radius * (1 - 1e-4) - ROUNDINGS * self.adversary.rounding(target.x, radius) - 1e-12

    def _just_inside(self, target: Target, radius: float) -> float:
        """A witness made for this cost is covered, even if rounding lengthens it."""
        return self._inside(target, radius) * (1 if self.whole else 1 - 1e-5)

    def _again(self, target: Target, stop: Stop) -> tuple[Stop, int]:
        """The claim and the answer of a new fit, on draws that the search has not seen."""
        self.effort.spent += 1
        train, x = self.trial.train, target.x
        if stop.witness is not None:
            train, x = self.adversary.apply(stop.witness, train, x)
        model = self._model(train, self.stream.getrandbits(63))
        [again] = self.certify(model, x[None], [stop.witness])
        return again, int(self.trial.predict(model, x[None]))

    def _model(self, train: Data, draws: int | None) -> Model:
        clean = train is self.trial.train
        fresh = draws is not None and (self.sampled or self.traits.changes_training_data)
        if clean and not fresh:
            seed_globals(train.noise_seed, train.x)
            return self.adversary.model
        if self.sampled:
            train = replace(train, alpha=ALPHA, noise_seed=draws or train.noise_seed)
        changes = {name: value for name, value in vars(train).items() if name != "prepared"}
        return self.trial.fit(**changes | {"keeps": clean and train.keeps})
