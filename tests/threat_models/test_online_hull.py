import itertools
import math

import numpy as np
import pytest
import torch

from harness import Data
from harness.contracts.trial import Trial
from harness.methods.learners.erm import Erm
from harness.methods.players.fixed_step import FixedStep
from harness.methods.players.follow_the_leader import FollowTheLeader
from harness.methods.players.minimax import MinimaxPlayer
from harness.threat_models import Game, Player, shrinkage
from harness.threat_models.online_hull.adversaries import forcing, highest_excess
from harness.threat_models.online_hull.threat import play
from support import spurious

POINTS = Game(np.ones((2, 1, 1)), np.array([[1.0], [-1.0]]))
TWO_POINTS = {
    "dataset": "{kind: two_points}",
    "threat_model": "{kind: online_hull, budgets: [10, 100]}",
}


def regret(player, horizon, adversary=forcing):
    nothing = torch.zeros(0)
    trial = Trial(player, Data(x=nothing, y=nothing, n_classes=2, seed=0), nothing, False)
    return play(trial, POINTS, horizon, adversary(POINTS, horizon))[0]


def against(player, game, mixtures):
    """The regret on a fixed sequence of mixtures, and the player's moves."""
    strategy = player.play(game, len(mixtures))
    moves = [next(strategy), *map(strategy.send, mixtures[:-1])]
    paid = sum(mixture @ game.risks(theta) for mixture, theta in zip(mixtures, moves, strict=True))
    return paid - game.least(mixtures.sum(0)), np.array(moves)


@pytest.mark.parametrize(
    ("horizon", "value", "leader", "one_more"),
    [
        (10, 2.0279, 4.7585, 0.545),
        (100, 3.5486, 7.1043, 0.733),
        (1000, 5.3541, 9.4113, 0.822),
        (10_000, 7.3064, 11.7144, 0.869),
    ],
)
def test_known_regrets(horizon, value, leader, one_more):
    bound = MinimaxPlayer().regret_bound(POINTS, horizon)
    assert bound == pytest.approx(value, abs=6e-5) and bound >= 0.76 * math.log(horizon)
    assert regret(MinimaxPlayer(), horizon) == pytest.approx(bound, abs=1e-9)
    assert regret(FollowTheLeader(), horizon) == pytest.approx(leader, abs=6e-5)
    assert leader < FollowTheLeader().regret_bound(POINTS, horizon) < 4 * (1 + math.log(horizon))
    assert horizon * (shrinkage(horizon + 1).sum() - bound) == pytest.approx(one_more, abs=6e-4)


def test_a_fixed_step_has_linear_regret():
    assert regret(FixedStep(), 10_000) == pytest.approx(1030, abs=1)


def test_the_forcing_adversary_is_not_fooled_as_the_greedy_one_is():
    class Dithering(Player):
        def play(self, game, horizon):
            for t in itertools.count(1):
                yield np.array([1e-9 * (-1) ** t])

    assert regret(Dithering(), 100, highest_excess) == pytest.approx(0, abs=1e-6)
    assert regret(Dithering(), 100) == pytest.approx(100, abs=1e-3)


def test_every_player_pays_the_value():
    class Erratic(Player):
        def play(self, game, horizon):
            while True:
                yield np.random.uniform(-0.3, 0.3, 1)

    for player in (Erratic(), FixedStep(rate=0.02), FollowTheLeader()):
        assert regret(player, 50) >= shrinkage(50).sum()


def test_the_leaders_regret_on_any_sequence():
    means = np.random.default_rng(0).uniform(-1, 1, 50)
    found, moves = against(FollowTheLeader(), POINTS, np.c_[1 + means, 1 - means] / 2)
    assert found == pytest.approx(((means - moves[:, 0]) ** 2 / np.arange(1, 51)).sum())


def test_the_leaders_bound_is_attained_in_two_rounds():
    assert against(FollowTheLeader(), POINTS, np.eye(2))[0] == pytest.approx(3)
    assert FollowTheLeader().regret_bound(POINTS, 2) == pytest.approx(3)


@pytest.mark.parametrize("seed", range(12))
def test_no_sequence_beats_a_bound(seed):
    stream = np.random.default_rng(seed)
    factors = stream.normal(size=(3, 2, 2)) * stream.choice([0.1, 1])
    curvature = factors @ factors.transpose(0, 2, 1) + np.eye(2)
    pull = stream.normal(size=(3, 2))
    pure = np.eye(3)[list(itertools.product(range(3), repeat=4))]
    sequences = [*pure, *stream.dirichlet(np.full(3, 0.3), (40, 4))]
    shared = Game(curvature[[0, 0, 0]], pull)
    assert MinimaxPlayer().regret_bound(Game(curvature, pull), 4) is None
    for player, game in ((FollowTheLeader(), Game(curvature, pull)), (MinimaxPlayer(), shared)):
        worst = max(against(player, game, sequence)[0] for sequence in sequences)
        assert worst <= player.regret_bound(game, 4) + 1e-12
    assert worst == pytest.approx(player.regret_bound(game, 4))


def test_the_leader_is_ridge_regression_on_the_pooled_groups():
    from sklearn.linear_model import Ridge

    x, y, group = spurious((30, 10, 20, 40))
    game = Game.least_squares(x, y, group, 0.5)
    ridge = Ridge(alpha=0.5 * len(y)).fit(x, 2 * y - 1)
    theta = game.leader(group.bincount().numpy())
    assert theta == pytest.approx([*ridge.coef_, ridge.intercept_])
    own = (ridge.predict(x) - (2 * y - 1).numpy())[:30] ** 2
    assert game.risks(theta)[0] == pytest.approx(own.mean() + 0.5 * ridge.coef_ @ ridge.coef_)


def test_the_board(project):
    methods = ["{kind: follow_the_leader}", "{kind: minimax_player}", "{kind: fixed_step}"]
    assert project.run(*methods, **TWO_POINTS).exit_code == 0
    minimax, leader, fixed = project.figures()
    assert minimax["Tightness"] == pytest.approx(1) and fixed["Regret bound"] is None
    assert leader["Under its witness"] < leader["Regret bound"] and leader["Added per ln T"] < 4
    row = project.rows(method="follow_the_leader", budget=100)[0]
    assert (row["metric"], row["higher_is_better"]) == ("regret", False)
    assert project.rows("--examples") == []
    sequence = project.results().store.examples(project.results().records[0].key)
    assert len(sequence) == 110 and set(sequence["weight of +1"]) == {0, 1}


def test_the_game_over_a_data_sets_groups(grouped):
    threat = "{kind: online_hull, budgets: [30, 300, 3000]}"
    assert grouped.run("{kind: follow_the_leader}", threat_model=threat).exit_code == 0
    few, more, most = (row["attacked"] for row in grouped.rows())
    assert most - more == pytest.approx(more - few, rel=0.2) and few > 0


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (
            "def regret_bound(self, game, horizon): return shrinkage(horizon).sum() * 0.999",
            "refuted",
        ),
        ("def regret_bound(self, game, horizon): return float('nan')", "failed"),
        ("def play(self, game, horizon): yield game.pull[0]", "failed"),
        (
            "def play(self, game, horizon): return (fresh().random(1) for _ in range(horizon))",
            "failed",
        ),
    ],
)
def test_broken_players(project, body, status):
    plugins = project.plugin(f"""
        from numpy.random import default_rng as fresh
        @register("mine", certifies=[OnlineHull])
        class Mine(MinimaxPlayer):
            {body}
    """)
    assert project.run("{kind: mine}", plugins=plugins, **TWO_POINTS).exit_code == 1
    assert project.rows()[0]["status"] == status


def test_a_classifier_is_no_player_and_the_reverse(project):
    assert "Choose from: fixed_step," in project.run(f"{{kind: {Erm.kind}}}", **TWO_POINTS).stderr
    assert "cannot run under label_flips" in project.run("{kind: fixed_step}").stderr


def test_a_player_that_takes_a_mixture_for_one_group_is_refuted(project):
    plugins = project.plugin("""
        @register("mine", certifies=[OnlineHull])
        class Mine(FollowTheLeader):
            def play(self, game, horizon):
                counts, theta = 0 * game.pull[:, 0], 0 * game.pull[0]
                while True:
                    counts[(yield theta).argmax()] += 1
                    theta = game.leader(counts)
    """)
    project.run("{kind: mine}", plugins=plugins, **TWO_POINTS)
    assert project.rows(status="refuted")[1]["witness"] == {"adversary": "blended"}
