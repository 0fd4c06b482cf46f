"""Who gets a rank: a row must be useful, audited, and not picked on the test set."""

import json
import shutil
from html import unescape

import numpy as np
import pandas as pd
import pytest

from harness.leaderboard.merge import merge
from harness.leaderboard.palette import Palette
from harness.leaderboard.section import Section, pareto_frontier
from harness.leaderboard.table import Table
from harness.results import utility
from harness.results.ranking import why_unranked
from harness.results.records import GRID, Report, Verdict
from harness.results.standings import standings
from harness.results.store import RecordStore, open_store, store_for
from harness.suite.file import SuiteFile, bundled_suites
from harness.threat_models import LatentShift
from support import ROOT, harness

CONSTANT = """
class First(Model):
    def predict(self, x):
        return torch.zeros(len(x), dtype=torch.long)

    def certify(self, x, threat):
        return Certificate(self.predict(x), torch.full((len(x),), 1e9))

@register("constant", certifies=[LabelFlips])
class Constant(Method):
    def fit(self, train):
        return First()
"""

DECODERS = """
@register("fixed", certifies=[PhraseEmission])
class Fixed(Decoder):
    token: int

    def log_probabilities(self, step):
        return torch.eye(4).double()[self.token].log().expand_as(step.model)
"""


def by_method(project):
    return {row.first.method: row for row in standings(project.results())}


def test_a_constant_classifier_gets_no_rank(project):
    printed = project.run(
        "{kind: constant}", "{kind: knn_vote, k: 21}", plugins=project.plugin(CONSTANT)
    ).stdout
    [constant], [vote] = (project.rows(method=m, budget=0) for m in ("constant", "knn_vote"))
    assert (vote["rank"], vote["unranked"], constant["rank"]) == (1, None, None)
    assert "than the best constant classifier (33.3%)" in constant["unranked"]
    assert constant["unranked"] in printed and constant["unranked"] in project.page()
    section = Section(project.results().board, standings(project.results()), Palette())
    assert section.trade_off.frontier == [section.trade_off.points[0][1][0]]
    assert project.page().count(' hollow"') == 1


def test_an_unaudited_row_stands_below_the_ranking(project):
    printed = project.run(
        "{kind: knn_vote, k: 21, audit: {examples: 0}}", "{kind: knn_vote, k: 3}"
    ).stdout
    audited, unaudited = standings(project.results())
    assert unaudited.merit > audited.merit and (audited.rank, unaudited.rank) == (1, None)
    assert printed.index("k=3") < printed.index("Not audited:") < printed.index("k=21")
    assert audited.detectable and f"refutes &gt; {audited.detectable}" in project.page()
    assert [row["detectable"] is None for row in project.rows(budget=0)] == [True, False]
    credited = {row["attack"] for row in project.rows("--examples")} - {None}
    assert credited and all(f"{attack} (" in unescape(project.row_pages()) for attack in credited)


def table(hits, sizes):
    """Two classes, with so many right answers in each."""
    right = np.concatenate([np.arange(size) < hit for hit, size in zip(hits, sizes, strict=True)])
    label = np.repeat([0, 1], sizes)
    return pd.DataFrame({"label": label, "prediction": np.where(right, label, 1 - label)})


@pytest.mark.parametrize(
    ("hits", "by_accuracy", "over_groups"),
    [
        ((950, 0), False, False),
        ((950, 1), False, False),  # nearly constant
        ((760, 40), False, True),  # below the commonest class's share, and fair to both
        ((475, 25), False, False),
        ((945, 45), True, True),
    ],
)
def test_usefulness_on_imbalanced_data(hits, by_accuracy, over_groups):
    results = open_store(store_for(ROOT / "published", "quickstart"))
    board, record = results.board.model_copy(update={"floor": None}), results.records[0]
    examples = table(hits, (950, 50))
    measures = [utility.accuracy(examples), utility.balanced_accuracy(examples)]
    for count, ranked in ((1, by_accuracy), (2, over_groups)):
        record.summary.utility = measures[:count]
        assert (why_unranked([record], board) is None) == ranked


def test_a_guessers_balanced_accuracy_is_seldom_clearly_above_chance():
    stream, sizes = np.random.default_rng(0), (300, 20)
    draws = (table(stream.binomial(sizes, [0.8, 0.2]), sizes) for _ in range(300))
    assert np.mean([utility.balanced_accuracy(t).interval[0] > 0.5 for t in draws]) < 0.04


def test_a_constant_fails_the_control_under_a_distribution_threat(grouped):
    grouped.run("{kind: constant}", "{kind: erm}", plugins=grouped.plugin(CONSTANT))
    rows = by_method(grouped)
    assert (rows["erm"].rank, rows["constant"].rank) == (1, None)
    assert "constant" in rows["constant"].first.verdict.unaudited
    assert not rows["erm"].first.verdict.unaudited


def test_one_class_for_every_test_example_is_pointed_out(grouped):
    source = """
@register("memoriser")
class Memoriser(Method):
    def fit(self, train):
        class Memory(Model):
            def predict(self, x):
                return (x[:, None] == train.x[train.y == 1]).all(2).any(1).long()

        return Memory()
"""
    grouped.run("{kind: memoriser}", "{kind: erm}", plugins=grouped.plugin(source))
    said = {name: row.first.verdict.message for name, row in by_method(grouped).items()}
    assert "every test example the same class" in said["memoriser"] and not said["erm"]


def test_regression_must_beat_a_constant(project):
    project.run(
        "{kind: erm, grid: {l2: [0, 1e6]}}",
        dataset="{kind: latent_domains, n: 500, task: regression}",
        threat_model="{kind: latent_shift, set: {kind: adjustment, draws: 500}, budgets: [0]}",
        floor=0.3,
    )
    fitted, shrunk = standings(project.results())
    assert (fitted.rank, fitted.first.params["l2"], shrunk.rank) == (1, 0, None)
    assert shrunk.utility.value < 0.02 and "predicting a constant" in shrunk.unranked.reason


def test_a_decoder_that_is_silent_or_always_says_the_same_gets_no_rank(project):
    project.run(
        "{kind: fixed, grid: {token: [1, 3]}}",
        "{kind: plain_decoder}",
        plugins=project.plugin(DECODERS),
        dataset="{kind: ngrams, alphabet: '012.', end: ., model: {'': [0.1, 0.7, 0.1, 0.1]}}",
        threat_model="{kind: phrase_emission, phrase: '01', prompts: [''], budgets: [3], swaps: 0}",
    )
    plain, *fixed = standings(project.results())
    assert (plain.first.method, plain.rank) == ("plain_decoder", 1)
    assert plain.utility.trivial == pytest.approx(-3 * np.log(0.7))
    assert ["one fixed response" in row.unranked.reason for row in fixed] == [True, True]
    assert "Utility against robustness" in project.page()


def test_the_floor_reruns_nothing_and_the_hosts_applies(project):
    project.save(y_test=np.r_[(project.arrays["y_test"][:1] + 1) % 3, project.arrays["y_test"][1:]])
    project.run("{kind: exact_ridge}")
    guest = shutil.copytree(project.out, project.folder / "guest")
    [row] = standings(project.results())
    assert row.rank == 1 and row.utility.value < 1
    assert "0 to run" in project.run("{kind: exact_ridge}", floor=1).output
    assert "floor of 100.0%" in project.rows()[0]["unranked"]
    assert "must be at least 100.0%" in project.page()
    project.run("{kind: knn_vote, k: 3}", floor=1)
    [joined] = merge([project.out, guest], {})
    assert [row.rank for row in standings(joined) if row.origin] == [None]
    assert "0.8 for 80%" in project.run(floor=80).stderr


def test_the_held_out_table_follows_the_same_rules(shifted):
    shifted.run(
        "{kind: erm}",
        "{kind: constant}",
        plugins=shifted.plugin(CONSTANT),
        dataset="{kind: arrays, path: data.npz, grid: {target_share: [0.25, 0.5]}}",
        threat="kind: latent_shift, budgets: [0]",
    )
    results = shifted.results()
    [report] = results.board.reports
    assert [row[:2] for row in Table.of(report).texts()] == [["1", "erm"], ["–", "constant"]]
    assert "its source accuracy" in report.caption
    results.records[0].verdict = Verdict(status="refuted")
    [report] = LatentShift().reports(list(map(standings, results.by_dataset())))
    assert [row[0] for row in report.rows] == [None, None] and "refuted" in report.caption


def test_a_submitted_grid_is_badged_and_unranked(project):
    project.run("{kind: knn_vote, grid: {k: [3, 21]}}", "{kind: exact_ridge}")
    assert all(row.rank for row in standings(project.results()))
    sent = project.folder / "sent"
    assert harness("submit", project.suite, "--results", project.out, "--out", sent).exit_code == 0
    project.run("{kind: knn_vote, grid: {k: [3, 5]}}")  # so only one of its settings is new
    [joined] = merge([project.out, sent], {})
    assert {
        (row.first.method, bool(row.origin), bool(row.rank), GRID in row.badges)
        for row in standings(joined)
    } == {
        ("knn_vote", False, True, False),
        ("knn_vote", True, False, True),
        ("exact_ridge", True, True, False),
    }


def test_the_frontier_is_the_points_that_nothing_dominates():
    points = list(map(tuple, np.random.default_rng(0).integers(8, size=(20, 2)).tolist()))
    for signs in ((1, 1), (1, -1), (-1, -1)):
        gains = {p: (np.array(points) - p) * signs for p in points}
        best = {p for p, gain in gains.items() if not ((gain >= 0).all(1) & gain.any(1)).any()}
        assert set(pareto_frontier(points, *signs)) == best


def test_a_whole_share_is_written_as_a_percentage():
    report = Report(title="", columns=["n", "e"], units={"e": "share"}, rows=[[1, 1], [1000, 0]])
    assert Table.of(report).texts() == [["1", "100.0"], ["1,000", "0.0"]]


def test_format_1_is_ranked_by_its_stored_examples(tmp_path):
    folder = shutil.copytree(ROOT / "tests/fixtures/format_1", tmp_path / "old")
    store = store_for(folder, "hull")
    [row] = standings(open_store(store))
    assert row.rank == 1
    path = store.folder / f"{row.first.key}.json"
    record = json.loads(path.read_text(encoding="utf-8"))
    record["summary"]["n_audited"] = 0
    path.write_text(json.dumps(record), encoding="utf-8")
    assert standings(open_store(store))[0].group == "Not audited"
    store.examples(row.first.key).assign(prediction=0).to_parquet(path.with_suffix(".parquet"))
    assert "best constant" in standings(open_store(store))[0].unranked.reason


def test_published_boards_have_their_suites_floors():
    files = (own for path in bundled_suites().values() for own in SuiteFile.read(path).by_threat())
    floors = {file.content["name"]: file.content.get("floor") for file in files}
    for path in ROOT.glob("published/records/*/board.json"):
        board = RecordStore(path.parent).board()
        assert board.floor == floors[board.name] and (board.floor or not board.threat.ranked_by)
