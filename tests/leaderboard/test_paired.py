"""Paired tests, against exact ones and against simulation."""

import io

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import binomtest

from harness import GroupCounts, compare
from harness.audit.summary import _influences
from harness.results.paired import Answers, of_bounds, of_means
from harness.results.standings import standings
from harness.results.store import open_results
from support import blobs, harness, spurious


def answers(radius):
    radius = np.atleast_2d(radius).astype(float)
    return Answers(np.broadcast_to(np.arange(radius.shape[1]), radius.shape), radius)


@pytest.mark.parametrize(("wins", "losses"), [(0, 0), (4, 0), (6, 0), (21, 10), (30, 12), (9, 6)])
def test_shares_agree_with_mcnemar_s_exact_test(wins, losses):
    first, second = np.zeros((2, 1, 500))
    first[0, :wins], second[0, wins : wins + losses] = 1, 1
    exact = binomtest(wins, wins + losses).pvalue if wins else 1
    found = of_means(first, second)
    assert found.significant == (exact < 0.05) == (found.p_value < 0.05)
    assert found.p_value == pytest.approx(exact, rel=0.3)
    assert found.value == pytest.approx((wins - losses) / 500)


def test_equal_methods_are_seldom_told_apart():
    stream, shares = np.random.default_rng(0), []
    for _ in range(150):
        a, b = map(answers, 10 + stream.normal(size=60) + stream.normal(size=(2, 60)))
        shares.append(of_means(a.certified(10), b.certified(10)).significant)
    assert np.mean(shares) < 0.08


def test_seeds_that_vary_widen_the_interval():
    steady, lucky = np.zeros((2, 3, 1000))
    steady[:, :100], lucky[0, :300] = 1, 1
    assert of_means(steady, 0 * steady).significant and not of_means(lucky, 0 * lucky).significant


ONE_LESS = """
@register("one_less", certifies=[LabelFlips])
class OneLess(ExactRidge):
    def fit(self, train):
        model = super().fit(train)
        certify = model.certify

        def less(x, threat):
            claim = certify(x, threat)
            return replace(claim, radius=(claim.radius - 3).clamp(0))

        model.certify = less
        return model
"""


@pytest.fixture
def close_rows(project):
    (x, y), (x_test, y_test) = blobs(300), blobs(60, seed=1)
    project.save(x_train=x.numpy(), y_train=y.numpy(), x_test=x_test.numpy(), y_test=y_test.numpy())
    methods = ("{kind: exact_ridge}", "{kind: one_less}", "{kind: knn_vote, grid: {k: [3, 31]}}")
    threat = f"{{kind: label_flips, budgets: {list(range(0, 60, 2))}}}"
    assert (
        project.run(*methods, plugins=project.plugin(ONE_LESS), threat_model=threat).exit_code == 0
    )
    return project


def test_the_ranking_tells_apart_rows_whose_intervals_overlap(close_rows):
    harness("pack", close_rows.out, "--out", packed := close_rows.folder / "packed")
    stored = pd.read_parquet(packed / "records/demo/outcomes.parquet")
    assert not {"label", "prediction"} & set(stored), "labels are not ours to publish"
    for folder in (close_rows.out, packed):
        best, second, *_ = standings(*open_results(folder))
        assert second.first.method == "one_less" and second.interval[1] >= best.interval[0]
        assert second.tied_with is None
    (packed / "records/demo/outcomes.parquet").unlink()
    assert standings(*open_results(packed))[1].tied_with == 1, "then only intervals can be compared"


def test_comparing_from_the_command_line_and_from_python(close_rows):
    table = compare("exact_ridge", "knn_vote k=3", close_rows.out)
    flags = ("--compare", "1", "knn_vote k=3", "--format", "csv")
    printed = pd.read_csv(io.StringIO(harness("results", close_rows.out, *flags).stdout))
    assert printed["low"].tolist() == pytest.approx(table["low"].tolist())
    ridge, knn = (
        {r["index"] for r in rows if r["prediction"] == r["label"] and r["certified_radius"] >= 2}
        for rows in (
            close_rows.rows("--examples", method="exact_ridge"),
            close_rows.rows("--examples", params={"k": 3}),
        )
    )
    [line] = table.query("budget == 2").itertuples()
    assert line.difference == pytest.approx((len(ridge) - len(knn)) / 60)
    listed = compare("1", "knn_vote k=3", close_rows.out, examples=True).query("budget == 2")
    assert set(listed["index"]) == ridge ^ knn != set()
    for name, message in (("knn_vote", "several rows"), ("knn_vot", "Did you mean 'knn_vote'")):
        with pytest.raises(ValueError, match=message):
            compare("1", name, close_rows.out)


SLIPS = """
@register("slips")
class Slips(Erm):
    share: float = 0

    def fit(self, train):
        model = super().fit(train)
        predict, share = model.predict, self.share
        model.predict = lambda x: predict(x) ^ (x[:, 0].abs() * 1000 % 1 < share).long()
        model.affine = lambda: None
        return model
"""


def test_bounds_on_a_distribution_are_tied_by_a_paired_test(grouped):
    x, y, group = spurious((2000,) * 4, seed=1)
    grouped.save(x_test=x.numpy(), y_test=y.numpy(), group_test=group.numpy())
    threat = "{kind: subpopulation_hull, budgets: [0]}"
    methods = "{kind: slips, grid: {share: [0, 0.0003, 0.012]}}"
    grouped.run(methods, plugins=grouped.plugin(SLIPS), threat_model=threat)
    best, alike, worse = standings(grouped.results())
    assert worse.first.params["share"] == 0.012 and worse.interval[1] > best.interval[0]
    assert (alike.tied_with or alike.rank, worse.tied_with) == (1, None)
    line = compare("1", "3", grouped.out).iloc[0]
    assert line["measure"] == "certified worst case" and line["significant"]


def test_the_paired_interval_of_a_mixture_has_its_level():
    stream, sizes, mixture, missed = np.random.default_rng(0), [400, 60], np.array([0.3, 0.7]), []
    group = torch.repeat_interleave(torch.tensor(sizes))
    for _ in range(400):
        shared, rows = stream.random(460) < 0.8, []
        for _ in range(2):
            correct = torch.tensor(shared ^ (stream.random(460) < 0.1))
            terms = GroupCounts.terms(mixture, group, correct)
            rows.append(np.array([_influences(terms)]) + float(sum(t.mean() for t in terms)))
        missed.append(of_means(*rows).significant)
    assert 0.02 < np.mean(missed) < 0.08


def test_exact_bounds_are_paired_by_seed():
    by_seed = np.array([0.5, 0.7, 0.9])
    assert of_bounds(by_seed + np.array([0.01, 0.012, 0.011]), by_seed, 0, 0).significant
    assert not of_bounds(by_seed + 0.01, by_seed, 0.01, 0.01).significant
