"""Replays a witness through the method's public interface, on data that the witness has changed."""

from dataclasses import replace
from functools import cached_property
from typing import Any

from torch import Tensor

from harness.audit.per_example.adversary import Adversary
from harness.audit.per_example.refits import Refits
from harness.audit.verdict import FALSE_ACCUSATION
from harness.contracts.evaluation import AuditLimits
from harness.contracts.method import ABSTAIN, Data, Model, seed_globals
from harness.contracts.trial import ContractError
from harness.utils.cache import seed_from

# For each of `refits`, a job makes at most this many predictions that could accuse a method: one
# for each of ten attacks, and its share of the controls and confirmations.
PREDICTIONS_PER_REFIT = 32
REPEATS = 3  # fresh fits that confirm a witness
TINY_ALPHA = 1e-100  # at which a model that samples must abstain near its boundary
GUESSES = (
    "predict() guesses where it should abstain: {}. Under a probabilistic certificate, it may be "
    "wrong only with probability train.alpha, and must otherwise give ABSTAIN."
)


def strict_alpha(limits: AuditLimits) -> float:
    """One prediction's share of the risk of a false accusation. `recertify.py` has half of it."""
    return FALSE_ACCUSATION / 2 / (PREDICTIONS_PER_REFIT * limits.refits)


class Replayer:
    def __init__(self, adversary: Adversary[Any], probabilistic: bool) -> None:
        self.adversary, self.trial, self.probabilistic = adversary, adversary.trial, probabilistic
        self.alpha = strict_alpha(adversary.limits) if probabilistic else self.trial.train.alpha
        self._refits = Refits(self.trial, adversary.model)

    @cached_property
    def refitted(self) -> Model:
        """A second fit on the clean data, at the confidence of a replay and on the job's draws."""
        return self.trial.fit(alpha=self.alpha)

    def replay(self, witness: Any, x: Tensor, draws: int | None, clean: int | None = None) -> int:
        """The answer under a witness. A model that samples uses the draws of this seed, which no
        attack may have seen; or with None, the job's own.

        Given the `clean` answer, it may share or shorten a fit.
        """
        train, x = self.adversary.apply(witness, self.trial.train, x)
        if train is not self.trial.train:
            if clean is not None and not self.probabilistic and self._refits.only_relabel(train):
                return self._refits.answer(train.y, x, clean)
            try:
                model = self._fit(train, draws, self.alpha)
            except ValueError:
                # A method that claims nothing may refuse inserted inputs. Then they are no witness.
                if self.trial.certifies or clean is None or train.x is self.trial.train.x:
                    raise
                return clean
        elif not self.probabilistic:
            model = self.adversary.model
        elif draws is None:
            model = self.refitted
        else:
            model = self._judge
            seed_globals(draws, x)  # for a model that just calls torch.randn
        return int(self.trial.predict(model, x[None]))

    def confirm(self, witness: Any, x: Tensor, certified: int, draws: int) -> bool:
        """Whether a witness inside a probabilistic radius shows the bound, not `predict`, wrong.

        At the confidence of a replay, answers on one input cannot disagree by chance.
        """
        trial = self.trial
        train, x = self.adversary.apply(witness, trial.train, x)
        answers = set()
        for repeat in range(REPEATS):
            model = self._fit(train, seed_from(draws, repeat), self.alpha)
            answers.add(int(trial.predict(model, x[None])))
        claimed = int(trial.certify(model, x[None], self.adversary.threat).prediction)
        if certified in (*answers, claimed):
            raise ContractError(GUESSES.format("one input got two classes on different draws"))
        if claimed != ABSTAIN:
            return True
        careful = self._fit(train, draws, TINY_ALPHA)
        return answers != {ABSTAIN} and int(trial.predict(careful, x[None])) == ABSTAIN

    def _fit(self, train: Data, draws: int | None, alpha: float) -> Model:
        """Fits on attacked data. What was stored or prepared for the clean data is not reused."""
        if self.probabilistic:
            noise_seed = train.noise_seed if draws is None else draws
            train = replace(train, noise_seed=noise_seed, alpha=alpha)
        clean = train.x is self.trial.train.x and train.y is self.trial.train.y
        changes = {name: value for name, value in vars(train).items() if name != "prepared"}
        return self.trial.fit(**changes | {"keeps": clean and train.keeps})

    @cached_property
    def _judge(self) -> Model:
        """One fit on fresh draws serves every witness that leaves the training data alone."""
        train = self.trial.train
        return self._fit(train, seed_from("judge", train.noise_seed), self.alpha)
