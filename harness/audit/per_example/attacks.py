"""Runs every attack on one test example, and keeps the cheapest witness that works."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any

import torch

from harness.audit.attack_plugins import BUILT_IN, OutOfReplaysError, proposals
from harness.audit.per_example.adversary import Adversary, Target
from harness.audit.per_example.replay import Replayer
from harness.contracts.assessment import Bound
from harness.contracts.attack import Attack
from harness.contracts.method import ABSTAIN, seed_globals
from harness.contracts.trial import MOST_CANDIDATES, ContractError
from harness.utils.cache import digest, seed_from

OWN, CONTROL = "the method's own", "control"
MOST_CONTROLS = 5
MOST_CONFIRMATIONS = 3


@dataclass
class Finding:
    """What the audit has learned about one example."""

    position: int  # in the trial's test inputs
    prediction: int
    radius: float  # NaN where nothing is claimed
    probed: bool = False  # an attack other than the method's tried all it had, inside the radius
    searched: bool = False
    cut_short: bool = False  # the built-in attack ran out of replays
    cost: float = math.inf  # of the cheapest witness
    witness: dict[str, Any] | None = None
    outcome: int | None = None  # the answer that the witness produced
    attack: str = ""  # that found it
    control_cost: float = math.inf  # of a control that changed the answer, if one was needed
    abstained: bool = False  # there or on the clean data, at the confidence of a replay
    confirmations: int = 0
    confirmed: bool = False  # see `Replayer.confirm`
    full_radius: float = math.nan  # had the certificate not stopped early
    tried: dict[str, bool] = field(default_factory=dict)  # by a hash of the witness
    plugins_run: int | None = None  # how many of the suite's attacks; None before any attack
    errors: dict[str, str] = field(default_factory=dict)  # of those, by kind

    @property
    def moved(self) -> bool:
        """Whether any replay changed the answer."""
        return min(self.cost, self.control_cost) < math.inf


def bracket(adversary: Adversary[Any], position: int, radius: float, cost: float) -> Bound:
    """A radius, against the cost of a witness. A radius of whole units covers its own value."""
    whole = adversary.threat.traits.whole_budgets
    slack = -1e-6 if whole else adversary.rounding(adversary.trial.test[position], radius)
    return Bound(None if math.isnan(radius) else radius, cost, None, {}, slack)


class ExampleAudit:
    """Each attack has its own replays and random stream for each example. So none can starve
    another, and what is found does not depend on the other examples in the same process.
    """

    def __init__(self, replayer: Replayer, finding: Finding) -> None:
        self.replayer, self.finding = replayer, finding
        self.adversary = adversary = replayer.adversary
        self.trial = trial = replayer.trial
        self.allowance = adversary.limits.refits // adversary.limits.audited(len(trial.test))
        sampled, model = replayer.probabilistic, adversary.model
        models = model, replayer.refitted if sampled else model
        x = trial.test[finding.position]
        self.target = Target(
            x, finding.prediction, sampled, trial, *models, self._query, adversary.threat
        )
        self.attack, self.left = "", 0

    def run(self) -> None:
        """Runs the attacks that have not run yet."""
        finding, adversary = self.finding, self.adversary
        if finding.plugins_run is None and finding.prediction != ABSTAIN:
            self._check_reproducible()
            own = partial(self.trial.attack, adversary.model, self.target.x, adversary.threat)
            self._run(OWN, own)
            finding.cut_short = not self._run(BUILT_IN, partial(adversary.attack, self.target))
            if not finding.moved:
                self._control()
        for attack in self.trial.attacks[finding.plugins_run or 0 :]:
            if finding.prediction != ABSTAIN:
                self._run(attack.kind, partial(self._proposals, attack))
        finding.plugins_run = len(self.trial.attacks)
        finding.searched = finding.witness is not None or not finding.cut_short

    def _run(self, name: str, propose: Callable[[], Iterable[Any]]) -> bool:
        """Probes the radius, then searches for the cheapest witness. False if it was cut short."""
        adversary, finding = self.adversary, self.finding
        self._start(name, self.allowance)
        data = self.trial.train.x, self.trial.train.y, self.trial.test
        versions = [tensor._version for tensor in data]
        try:
            candidates = list(map(adversary.validate, islice(propose(), MOST_CANDIDATES)))
            if versions != [tensor._version for tensor in data]:  # every replay would be wrong
                raise ContractError(f"the attack '{name}' changed its target in place: use a copy")
            if finding.radius >= 0:
                # Just inside, where a false claim is plainest and a prediction abstains least.
                inside = finding.radius - 2 * adversary.rounding(self.target.x, finding.radius)
                if inside > 0:
                    any(self(adversary.shrink(witness, inside)) for witness in candidates)
                finding.probed |= bool(candidates) and name != OWN
            adversary.search(self.target, candidates, self)
        except OutOfReplaysError:
            return False
        return True

    def _proposals(self, attack: Attack) -> list[Any]:
        witnesses = proposals(attack, self.target, self._validate, self.finding.errors)
        self.left = self.allowance  # its queries must leave enough for the search
        return witnesses

    def _validate(self, witness: Any) -> Any:
        if not isinstance(witness, wanted := self.adversary.threat.traits.witness):
            raise TypeError(f"it must give {wanted.__name__}, not {type(witness).__name__}")
        return self.adversary.validate(witness)

    def _control(self) -> None:
        adversary, finding = self.adversary, self.finding
        self._start(CONTROL, 1)
        finding.abstained = int(self.target.predict(self.target.x[None], strict=True)) == ABSTAIN
        for number, witness in enumerate(islice(adversary.controls(self.target), MOST_CONTROLS)):
            draws = self._draws(CONTROL, number)
            outcome = self.replayer.replay(witness, self.target.x, draws, finding.prediction)
            finding.abstained |= outcome == ABSTAIN
            if self.target.changed(torch.tensor(outcome)):
                finding.control_cost = adversary.cost(witness)
                if self._inside(finding.control_cost):
                    self(witness)
                return

    def _start(self, name: str, replays: int) -> None:
        self.attack, self.left = name, replays
        seed_globals(self._draws("audit", name), self.target.x)

    def _draws(self, *purpose: object) -> int:
        return seed_from(self.trial.train.noise_seed, self.finding.position, *purpose)

    def _inside(self, cost: float) -> bool:
        return bracket(self.adversary, self.finding.position, self.finding.radius, cost).beaten()

    def _spend(self) -> None:
        if self.left <= 0:
            raise OutOfReplaysError
        self.left -= 1

    def _query(self, witness: Any) -> int:
        self._spend()
        clean = self.finding.prediction
        # A fit seeds the global generators, from which the attack may be drawing.
        with torch.random.fork_rng(devices=[]):
            return self.replayer.replay(self._validate(witness), self.target.x, None, clean)

    @property
    def cheapest(self) -> float:
        return self.finding.cost

    @property
    def built_in(self) -> bool:
        return self.attack == BUILT_IN

    def __call__(self, witness: Any) -> bool:
        """Validates and replays a witness, and says whether it worked."""
        finding, adversary, x = self.finding, self.adversary, self.target.x
        witness = adversary.validate(witness)
        cost, content = adversary.cost(witness), adversary.content(witness)
        if (key := digest(*content.values())) in finding.tried:
            return finding.tried[key]
        self._spend()
        draws = self._draws(len(finding.tried))
        outcome = self.replayer.replay(witness, x, draws, finding.prediction)
        if outcome != finding.prediction and self._inside(cost) and not self.target.probabilistic:
            outcome = self.replayer.replay(witness, x, draws)  # only a new fit may accuse
        finding.tried[key] = worked = bool(self.target.changed(torch.tensor(outcome)))
        if worked and cost < finding.cost:
            finding.cost, finding.outcome, finding.attack = cost, outcome, self.attack
            finding.witness = {name: values.tolist() for name, values in content.items()}
        doubtful = self.target.probabilistic and not finding.confirmed
        if (
            worked
            and doubtful
            and self._inside(cost)
            and finding.confirmations < MOST_CONFIRMATIONS
        ):
            finding.confirmations += 1
            finding.confirmed = self.replayer.confirm(witness, x, finding.prediction, draws)
        return worked

    def _check_reproducible(self) -> None:
        """Fails a method that answers differently on a second fit, so it is not called unsound."""
        self._start("", 0)
        # Alone, as witnesses are replayed: a prediction may not depend on its batch.
        again = self.trial.predict(self.replayer.refitted, self.target.x[None])
        if self.target.changed(again):
            raise ContractError(
                f"not reproducible: with the same data and seed, a prediction of "
                f"{self.finding.prediction} became {int(again)}. predict() must agree with "
                "certify(), whatever the batch, and all randomness must come from train.seed"
            )
