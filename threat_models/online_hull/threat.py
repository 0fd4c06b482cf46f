import math
from copy import deepcopy
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field

from harness import (
    Assessment,
    Bound,
    ContractError,
    Figure,
    InputError,
    ProcedureThreat,
    Splits,
    Trial,
    Utility,
    as_float,
    strongest_witness,
    track,
)
from harness.threat_models.online_hull.adversaries import ADVERSARIES, Opponent
from harness.threat_models.online_hull.game import Floats, Game, Player

MOST_INPUTS = 1000  # a round solves a system of this size for every group
ROUNDING = 1e-11  # per round

Horizon = Annotated[int, Field(ge=1, le=10**6, strict=True)]


class OnlineHull(ProcedureThreat, kind="online_hull"):
    """In each round the player fits a linear predictor, and then an adversary who has seen it picks
    a mixture of the training groups. The player pays that mixture's ridge-regression risk.
    Regret is the total paid, less that of the best single predictor in hindsight.
    """

    title = "Online hull"
    metric = "regret"
    unit = "number"
    higher_is_better = False
    budget_label = "rounds"
    log_budget = True
    ranked_by = "Regret bound"
    reading = (
        "A certificate is the player's bound on regret against every adversary. The witness is "
        "the worst sequence of mixtures found, replayed. Each number of rounds is its own game, "
        "and the figures are of the longest. Tightness is regret / bound: 1 is exact. Regret that "
        "grows like log T adds the same amount for each unit of ln T."
    )
    formula = "Σ_t R(θ_t, q_t) − min_θ Σ_t R(θ, q_t) ≤ certified, for all mixtures q_1, …, q_T"
    assumptions = ("The risks are those of the training groups, and the player knows them.",)
    takes = Player
    takes_attacks = True

    budgets: list[Horizon] = Field(min_length=1)
    """The numbers of rounds, each of which is played as a game of its own."""
    l2: float = Field(1.0, ge=1e-6, le=1e6)
    """The ridge penalty: each risk gains l2 times the squared weights, without the intercept."""

    @classmethod
    def check_suites(cls) -> list[dict[str, Any]]:
        threat = {"kind": cls.kind, "budgets": [1, 2, 10, 100]}
        # The second has inputs, and its groups differ in curvature.
        datasets = {"kind": "two_points"}, {"kind": "blobs", "n": 12, "n_test": 3}
        return [{"dataset": dataset, "threat_model": threat} for dataset in datasets]

    def check(self, data: Splits, has_features: bool) -> None:
        if len(data.class_names) != 2 or not len(data.train):
            raise InputError(
                f"the game needs training examples of two classes, unlike {data.title}."
            )
        data.require_groups("the game is over groups")
        if not has_features and data.train.x[0].numel() > MOST_INPUTS:
            raise InputError(f"the game takes at most {MOST_INPUTS:,} inputs. Add a `pca` step.")

    def assess(self, trial: Trial, data: Splits) -> Assessment:
        assert data.train.group is not None
        game = Game.least_squares(as_float(data.train.x), data.train.y, data.train.group, self.l2)
        names = np.array(data.group_names)[data.train.group.unique().numpy()]
        bounds, tables = [], []
        for horizon in track(self.budgets, "games"):
            bound, mixtures = _bracket(trial, game, horizon)
            bounds.append(bound)
            sequence = pd.DataFrame(mixtures, columns=[f"weight of {name}" for name in names])
            tables.append(sequence.assign(rounds=horizon, round=np.arange(1, horizon + 1)))
        growth = None
        if len(bounds) > 1:
            added = (bounds[-1].attacked or 0) - (bounds[-2].attacked or 0)
            growth = added / math.log(self.budgets[-1] / self.budgets[-2])
        return Assessment(
            basis=None if bounds[-1].certified is None else "deterministic",
            bounds=bounds,
            n_audited=sum(self.budgets),
            figures=[Figure(name="Added per ln T", unit="number", value=growth)],
            table=pd.concat(tables),
            utility=[_regret_avoided(game, self.budgets[-1], bounds[-1].attacked or 0)],
        )


def play(trial: Trial, game: Game, horizon: int, adversary: Opponent) -> tuple[float, Floats]:
    """Plays a fresh copy of the player, and returns its regret and the adversary's mixtures."""
    trial.reseed()
    player = trial.method.model_copy(deep=True)
    assert isinstance(player, Player)
    strategy = player.play(deepcopy(game), horizon)
    total, mixtures = np.zeros(game.n_groups), np.zeros((horizon, game.n_groups))
    losses: list[float] = []
    for done in range(horizon):
        try:
            move = strategy.send(mixtures[done - 1].copy()) if done else next(strategy)
        except StopIteration:
            raise ContractError(f"play() ended after {done} of {horizon} rounds") from None
        theta = np.array(move, float)
        if theta.shape != (game.size,) or not np.abs(theta).max() < 1e100:
            raise ContractError(f"in round {done + 1}, play() gave no {game.size} finite numbers")
        mixtures[done] = adversary(done, theta, total)
        total += mixtures[done]
        losses.append(mixtures[done] @ game.risks(theta))
    return math.fsum(losses) - game.least(total), mixtures


def _regret_avoided(game: Game, horizon: int, regret: float) -> Utility:
    """Compares with a player who never learns, and always plays 0.

    That player's regret is convex in the mixture, so one group in every round is its worst case.
    """
    least = [game.least(group) for group in np.eye(game.n_groups)]
    idle = horizon * float((game.risks(np.zeros(game.size)) - least).max())
    avoided = 1 - regret / idle if idle > 0 else 0
    return Utility(name="Regret avoided", value=avoided, trivial=0, trivial_answer="never learning")


def _bracket(trial: Trial, game: Game, horizon: int) -> tuple[Bound, Floats]:
    games = {name: play(trial, game, horizon, a(game, horizon)) for name, a in ADVERSARIES.items()}
    name = max(games, key=lambda name: games[name][0])
    regret, mixtures = games[name]

    def replayed(sequence: Floats) -> float:
        return play(trial, game, horizon, lambda done, theta, counts: sequence[done])[0]

    def validate(witness: Floats) -> Floats:
        rows = np.array(witness, float)
        valid = ((rows >= 0) & (rows <= 1)).all()
        if rows.shape != (horizon, game.n_groups) or not (valid and rows.any(1).all()):
            raise ValueError("it must give a mixture of the groups for each round")
        return np.asarray(rows / rows.sum(1, keepdims=True))

    if replayed(mixtures) != regret:
        raise ContractError("not reproducible: the same sequence of mixtures gave another regret")
    worst, credit = strongest_witness(
        trial, mixtures, horizon, deepcopy(game), validate, replayed, higher_is_better=False
    )
    if worst is not mixtures:
        name, regret, mixtures = credit["attack"], replayed(worst), worst
    assert isinstance(trial.method, Player)
    bound = trial.method.regret_bound(deepcopy(game), horizon) if trial.certifies else None
    if bound is not None and not math.isfinite(bound):
        raise ContractError("regret_bound() gave NaN or infinity: to claim nothing, give None")
    return Bound(bound, regret, None, {"adversary": name} | credit, ROUNDING * horizon), mixtures
