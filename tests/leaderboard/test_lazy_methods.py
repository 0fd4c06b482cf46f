"""On every kind of board, the laziest sound method that could come first does not."""

import json

import numpy as np
import pandas as pd
import pytest

from harness import ThreatModel
from harness.leaderboard.merge import merge
from harness.leaderboard.overall import overall
from harness.results.standings import standings
from harness.results.store import RecordStore, open_store, store_for
from support import ROOT, harness

LAZY = """
THREATS = [LabelFlips, Poisoning, L2Ball, LinfBall]

class Threshold(Model):
    "Each side of one input votes, with a head start for class 1, or for the class it is told."

    def __init__(self, train, bias, told):
        side = self.side(train.x)
        self.ones = torch.stack([(train.y[side == s] == 1).sum() for s in (0, 1)])
        self.zeros = torch.stack([(train.y[side == s] == 0).sum() for s in (0, 1)])
        self.bias = bias * torch.tensor([-1, 1] if told else [1, 1])

    def side(self, x):
        return (x.flatten(1)[:, 0] > 0.5).long()

    def lead(self, x):
        return (self.ones - self.zeros + self.bias)[self.side(x)]

    def predict(self, x):
        return (self.lead(x) > 0).long()

    def certify(self, x, threat):
        lead = self.lead(x)
        edits = lead.where(lead > 0, 1 - lead) - 1
        return Certificate(self.predict(x), edits // (2 if threat.kind == "label_flips" else 1))

@register("vote", certifies=THREATS[:2])
class Vote(Method):
    bias: int = 0
    told: bool = False

    def fit(self, train):
        return Threshold(train, self.bias, self.told)

class Cut(Model):
    def __init__(self, at):
        self.at = at

    def predict(self, x):
        return (x.flatten(1)[:, 0] > self.at).long()

    def certify(self, x, threat):
        return Certificate(self.predict(x), (x.flatten(1)[:, 0].double() - self.at).abs())

@register("cut", certifies=THREATS[2:])
class CutMethod(Method):
    at: float = 0.5

    def fit(self, train):
        return Cut(self.at)

@register("accurate", certifies=THREATS)
class Accurate(Method):
    "It claims nothing beyond its answer."

    def fit(self, train):
        model = Threshold(train, 0, False) if self.learns else Cut(0.5)
        model.certify = lambda x, threat: Certificate(model.predict(x), torch.zeros(len(x)))
        return model

    learns: bool = True

@register("constant")
class Constant(Method):
    takes_population = True

    def fit(self, train):
        model = Cut(1e30)
        model.affine = lambda: (torch.zeros(2, train.x.shape[1:].numel()), torch.tensor([1.0, 0]))
        return model
"""
ON_THE_TRAINING_SET, ON_THE_INPUT = ["label_flips", "poisoning"], ["l2_ball", "linf_ball"]
DISTRIBUTIONS = ["subpopulation_hull", "interventions", "latent_shift", "strategic_costs"]
REGRESSION = "shift_interventions"
# test_ranking_rules.py has a silent decoder, and test_online_hull.py a player that never learns.
ELSEWHERE = ["phrase_emission", "online_hull", "unlabeled_target"]


@pytest.fixture
def two_sides(project):
    """Two tight classes, the second a little larger, so that it holds the median."""
    stream = np.random.default_rng(0)
    for name, sizes in (("train", [100, 100]), ("test", [45, 55])):
        y = np.repeat([0, 1], sizes)
        x = (0.2 + 0.6 * y[:, None] + 0.02 * stream.standard_normal((len(y), 2))).astype("float32")
        project.arrays |= {f"x_{name}": x, f"y_{name}": y}
    project.save()
    return project


def ranked(project, kind, budgets, *methods):
    threat = json.dumps({"kind": kind, "budgets": budgets})
    audit = "{examples: 4, queries: 100}"
    ran = project.run(*methods, plugins=project.plugin(LAZY), threat_model=threat, audit=audit)
    assert ran.exit_code == 0, ran.output
    return standings(project.results())


def test_every_ranked_board_is_of_a_kind_that_is_tried():
    boards = (
        RecordStore(path.parent).board() for path in ROOT.glob("published/records/*/board.json")
    )
    kinds = {board.threat.config["kind"] for board in boards if board.threat.ranked_by}
    assert kinds == {*ON_THE_TRAINING_SET, *ON_THE_INPUT, *DISTRIBUTIONS, *ELSEWHERE, REGRESSION}


@pytest.mark.parametrize("kind", ON_THE_TRAINING_SET)
def test_neither_one_class_nor_told_classes_nor_accuracy_buys_a_rank(two_sides, kind):
    lazy = "{kind: vote, bias: 90}", "{kind: vote, bias: 90, told: true}", "{kind: accurate}"
    even, lopsided, told, accurate = ranked(two_sides, kind, [0, 10, 25, 45], "{kind: vote}", *lazy)
    assert (even.rank, even.first.params["bias"], lopsided.rank) == (1, 0, 2)
    assert lopsided.figures["Median radius"].value > even.figures["Median radius"].value
    assert lopsided.tied_with is None and lopsided.figures["Worst class"].value <= 0.5
    reasons = {row.first.method: row.unranked.reason for row in (told, accurate)}
    assert "classes are renamed" in reasons["vote"] and "vacuous" in reasons["accurate"]


@pytest.mark.parametrize("kind", ON_THE_INPUT)
def test_a_boundary_that_hugs_one_class_does_not_lead(two_sides, kind):
    lazy = "{kind: cut, at: 0.27}", "{kind: accurate, learns: false}"
    even, lopsided, accurate = ranked(two_sides, kind, [0, 0.1, 0.2], "{kind: cut}", *lazy)
    assert (even.first.params["at"], lopsided.rank, accurate.group) == (0.5, 2, "Vacuous")
    assert lopsided.figures["Median radius"].value > even.figures["Median radius"].value


@pytest.mark.parametrize("kind", [*DISTRIBUTIONS, "unlabeled_target"])
def test_a_constant_gets_no_rank(project, kind):
    keys = {key: json.dumps(own) for key, own in ThreatModel.kinds[kind].check_suites()[0].items()}
    assert project.run("{kind: constant}", plugins=project.plugin(LAZY), **keys).exit_code == 0
    [row] = standings(project.results())
    assert row.rank is None and row.status == "ok"


def test_no_published_row_is_ranked_for_a_vacuous_bound():
    board = open_store(store_for(ROOT / "published", "error-bounds"))
    rows = [row for section in board.by_dataset() for row in standings(section)]
    vacuous = [row for row in rows if row.ranking_figure.value == 0]
    assert vacuous and not any(row.rank for row in vacuous) and any(row.rank for row in rows)


def test_a_grid_that_is_split_over_submissions_is_still_one(project):
    folders = []
    for method in ("knn_vote, k: 9", "knn_vote, k: 21", "exact_ridge"):
        project.run(f"{{kind: {method}}}")
        folders.append(sent := project.folder / f"sent{len(folders)}")
        assert (
            harness("submit", project.suite, "--results", project.out, "--out", sent).exit_code == 0
        )
    project.run("{kind: knn_vote, k: 15}")

    def ranks(*submissions):
        [joined] = merge([project.out, *submissions], {})
        return {row.origin.name: bool(row.rank) for row in standings(joined) if row.origin}

    assert ranks(*folders[1:]) == {"sent1": True, "sent2": True}
    assert ranks(*folders) == {"sent0": False, "sent1": False, "sent2": True}


def test_what_a_row_says_of_its_audit_is_about_the_figure_that_ranks_it(shifted):
    shifted.run("{kind: erm}")
    [row] = standings(shifted.results())
    first, *_, last = row.first.summary.points
    assert first.tightness == 1 and last.certified < last.certified_audited
    assert row.figures["Tightness"].value == pytest.approx(last.certified / last.attacked)
    assert row.detectable_share == pytest.approx(last.attacked / last.certified - 1)


def test_a_rule_for_ties_is_not_taken_for_knowing_the_classes(project):
    for name, n in (("train", 300), ("test", 60)):
        x = np.arange(n) % 2
        y = np.where(np.arange(n) % 20 < 2, 2, x)
        project.arrays |= {f"x_{name}": x[:, None].astype("float32"), f"y_{name}": y}
    project.save()
    keys = {"threat_model": "{kind: poisoning, budgets: [0, 5000]}"}
    data = "{kind: arrays, path: data.npz, overlap: keep}"
    project.run("{kind: nearest_neighbours, k: 15}", dataset=data, **keys)
    assert [row.rank for row in standings(project.results())] == [1]


def test_the_overall_interval_of_a_share_is_one_of_shares():
    results = open_store(store_for(ROOT / "published", "pacs-latent-shift"))
    lines = overall([standings(section) for section in results.by_dataset()])
    ends = [end for line in lines if line.rank for end in line.mean.interval]
    assert ends and all(0 <= end <= 1 for end in ends)


def test_a_missing_bound_is_not_the_best_one_overall():
    results = open_store(store_for(ROOT / "published", "online-hull"))
    sections = [standings(section) for section in results.by_dataset()]
    leader = overall(sections)[0].row.identity
    for record in results.by_dataset()[-1].records:
        for figure in record.summary.figures if record.identity == leader else ():
            figure.value = None
    again = overall([standings(section) for section in results.by_dataset()])
    assert [line.rank for line in again if line.row.identity == leader] == [None]


def test_a_regression_that_ignores_its_inputs_has_the_best_bound_and_no_rank(project):
    stream, site = np.random.default_rng(0), np.arange(4000) % 2
    y = stream.standard_normal(4000)
    x = y + site + 0.1 * stream.standard_normal(4000)
    pd.DataFrame({"x": x, "site": site, "y": y}).to_csv(project.folder / "t.csv", index=False)
    project.run(
        "{kind: erm, grid: {l2: [0, 1000000]}}",
        dataset="{kind: table, path: t.csv, label: y, continuous: true, group: site}",
        threat_model=f"{{kind: {REGRESSION}, budgets: [0, 100]}}",
    )
    useful, lazy = standings(project.results())
    assert lazy.ranking_figure.value < useful.ranking_figure.value
    assert (useful.rank, lazy.rank) == (1, None)
