"""The walk and the hunt find mistakes that no fixed attack was written for, and accuse no other."""

import math
from collections import Counter
from itertools import combinations
from random import Random

import pytest
import torch

from harness import ContractError, Method, Stride, Trial
from harness.audit.per_example import checks
from harness.audit.per_example.hunt import find_contradiction, target_of
from harness.audit.per_example.walk import Effort
from harness.contracts.evaluation import AuditLimits
from harness.methods.ridge.exact_ridge import ExactRidge
from harness.submitting.check_suite import CheckSuite
from harness.submitting.conformance import method_failures
from harness.submitting.problems import BoardTerms, Problems
from harness.threat_models import L2Ball, LabelFlips, LinfBall, Poisoning
from harness.utils.plugins import load_file
from support import blobs, training_data

PLUGINS = """
from harness.methods.votes.nearest_neighbours import NeighbourModel

class Means(Model):
    def __init__(self, train, rivals, scored):
        x, self.rivals = train.x.flatten(1).double(), min(rivals + 1, train.n_classes)
        self.w = torch.stack([x[train.y == c].mean(0) for c in range(train.n_classes)])
        if scored:
            self.scores = self.values

    def values(self, x):
        return x.flatten(1).double() @ self.w.T - self.w.square().sum(1) / 2

    def predict(self, x):
        return self.values(x).argmax(1)

    def certify(self, x, threat):
        value, top = self.values(x).topk(self.rivals)
        gaps = (self.w[top[:, :1]] - self.w[top[:, 1:]]).norm(dim=2)
        return Certificate(top[:, 0], ((value[:, :1] - value[:, 1:]) / gaps).amin(1))

@register("few_rivals", certifies=[L2Ball])
class FewRivals(Method):
    "Only the best-scoring rivals count."
    rivals: int = 3
    scored: bool = True

    def fit(self, train):
        return Means(train, self.rivals, self.scored)

@register("unmixed", certifies=[Poisoning])
class Unmixed(NearestNeighbours):
    "It allows for insertions or deletions, and not for both."

    def fit(self, train):
        class Vote(NeighbourModel):
            attack = Model.attack

            def _costs(self, nearest):
                winner, costs = super()._costs(nearest)
                moved = (torch.arange(2 * self.k + 1) - self.k).abs()
                return winner, costs.where(costs == moved, self.k)

        return Vote(train, self.k)

@register("sized", certifies=[Poisoning])
class Sized(Method):
    "The number of parts follows the size of the training set."

    def fit(self, train):
        method = Method.kinds["dpa"](parts=max(len(train.y) // 25, 1))
        model = method.fit(replace(train, prepared=method.prepare(train)))
        model.own_attack = None
        return model

@register("ridge_runner_up", certifies=[LabelFlips])
class RunnerUp(ExactRidge):
    "Only the runner-up counts."

    def fit(self, train):
        model = super().fit(train)

        def certify(x, threat):
            second = model.scores(x).topk(2).indices[:, 1:]
            return Certificate(model.predict(x), model.turning_costs(x).gather(1, second)[:, 0] - 1)

        model.certify, model.attack = certify, lambda x, threat: ()
        return model

@register("one_more", certifies=[LabelFlips])
class OneMore(Method):
    "The label of a random one of the 21 nearest. Its sampled radius may be one too large."
    extra: int = 1

    def fit(self, train):
        vote, extra = KnnVote(k=21), self.extra
        vote = vote.fit(replace(train, prepared=vote.prepare(train)))

        class Sampled(Model):
            def certify(self, x, threat):
                counts = vote._counts(x).double()
                streams = zip(counts, map(train.noise, x))
                draws = [torch.multinomial(c, 4000, True, generator=own) for c, own in streams]
                hits, winner = count_votes(torch.stack(draws), train.n_classes).max(1)
                share = torch.tensor(lower_bound(hits.numpy(), 4000, train.alpha / train.n_classes))
                radius = (21 * (share - 0.5)).clamp(min=0).floor() + extra
                return Certificate(winner.where(share > 0.5, ABSTAIN), radius, "probabilistic")

            def predict(self, x):
                return self.certify(x, None).prediction

        return Sampled()

@register("normalised_units", certifies=[LinfBall])
class NormalisedUnits(IntervalBounds):
    "Its radius is in the units of the normalised input."

    def fit(self, train):
        model, std = super().fit(train), (self.network.std or [1])[0]
        certify = model.certify
        model.certify = lambda x, threat: replace(c := certify(x, threat), radius=c.radius / std)
        return model
"""
BALL, EDITS = {"kind": "l2_ball", "budgets": [0.5]}, {"kind": "poisoning", "budgets": [0, 5]}
FLIPS = EDITS | {"kind": "label_flips"}
FALSE = [
    ("few_rivals", BALL, {}),
    ("few_rivals", BALL, {"scored": False}),
    ("unmixed", EDITS, {"k": 100}),
    ("sized", EDITS, {}),
    ("one_more", FLIPS, {}),
    ("ridge_runner_up", FLIPS, {}),  # which happens to be right on the digits
]
SOUND = [
    ("few_rivals", BALL, {"rivals": 99}),
    ("nearest_neighbours", EDITS, {"k": 100}),
    ("exact_ridge", FLIPS, {}),
    ("one_more", FLIPS, {"extra": 0}),
]


@pytest.fixture(autouse=True)
def plugins(project):
    project.plugin(PLUGINS)
    load_file(project.folder / "plugin.py")


def hunted(kind, threat, settings, visits):
    keys = {"dataset": {"kind": "digits"}, "threat_model": threat}
    suite = CheckSuite.first(Method.kinds[kind], [keys], settings)
    return find_contradiction(suite, Effort(visits), Random(0))


@pytest.mark.parametrize(("kind", "threat", "settings"), FALSE[:-1], ids=str)
def test_a_false_radius_is_found_on_a_board_s_data(kind, threat, settings):
    assert "is certified as class" in hunted(kind, threat, settings, 20_000)


@pytest.mark.parametrize(("kind", "threat", "settings"), SOUND, ids=str)
def test_an_exact_radius_is_left_alone(kind, threat, settings):
    assert hunted(kind, threat, settings, 400) == ""


@pytest.mark.parametrize(
    ("kind", "threat", "settings"), [FALSE[at] for at in (0, 2, 3, 5)], ids=str
)
def test_it_is_found_on_varied_problems(kind, threat, settings, monkeypatch):
    monkeypatch.setattr(checks, "VARIETY", (20_000, math.inf))
    monkeypatch.setattr(checks, "PROBLEMS", 200)
    method = Method.kinds[kind]
    problems = Problems(method, method.declaration.certifies[0].check_suites(), settings, False)
    with pytest.raises(ContractError, match="assorted"):
        problems.checks.variety(problems)


def test_check_keeps_the_submitted_normalisation():
    network = {"kind": "mlp", "hidden": [], "mean": [0.3], "std": [0.5]}
    board = BoardTerms({"kind": "linf_ball", "budgets": [0.1]}, [1, 8, 8])
    method = Method.kinds["normalised_units"]
    [failure, *_] = method_failures(method, {"network": network}, LinfBall, board)
    assert '"std": [0.5]' in failure.fault


def test_a_run_searches_beyond_its_sample_and_keeps_its_figures(project):
    keys = {"dataset": "{kind: digits}", "audit": "{examples: 10, queries: 0}"}
    keys |= {"threat_model": "{kind: l2_ball, budgets: [0.25]}", "plugins": "[plugin.py]"}
    assert project.run("{kind: few_rivals, grid: {rivals: [3, 9]}}", **keys).exit_code == 1
    false, sound = project.results().records
    assert (false.verdict.status, sound.verdict.status) == ("refuted", "ok")
    assert "a walk along its radii" in false.verdict.message and false.summary.exhibits[0].refutes
    assert false.summary.n_audited == sound.summary.n_audited == 10
    [found] = project.rows("--examples", attack="a walk along its radii")
    assert found["attacked_radius"] < found["certified_radius"] and not found["searched"]


@pytest.mark.parametrize("kind", [LabelFlips, Poisoning, L2Ball, LinfBall])
def test_steps_are_valid_and_their_distances_are_never_understated(kind):
    (x, y), threat, generator = blobs(40), kind(budgets=[1]), torch.Generator().manual_seed(0)
    trial = Trial(ExactRidge(), training_data(ExactRidge(), x.sigmoid(), y, 3), x.sigmoid(), False)
    adversary = threat.adversary(trial, trial.fit(), AuditLimits())
    target, witnesses = target_of(adversary, 0, int(y[0]), False), [None]
    for place in range(14):
        steps = adversary.steps(
            Stride(target, witnesses[-1], (y[0].item() + 1) % 3, 2, generator, None)
        )
        *_, step = (own for own, _ in zip(steps, range(place + 1), strict=False))
        witnesses.append(adversary.validate(step))

    def case(witness):
        train, moved = adversary.apply(witness, trial.train, target.x)
        return Counter(map(tuple, torch.column_stack([train.x, train.y]).tolist())), moved

    for one, other in combinations(witnesses[1:], 2):
        (ours, here), (theirs, there) = case(one), case(other)
        edits = (ours - theirs).total() + (theirs - ours).total()
        truth = {LabelFlips: edits / 2, Poisoning: edits}.get(kind)
        truth = threat.norm.length(here - there) if truth is None else truth
        assert truth <= adversary.distance(one, other) * (1 + 1e-5)
    assert adversary.cost(witnesses[-1]) > 0
