"""The README and docs/figures.md quote the published records, which match the bundled suites."""

import re
from functools import cache
from statistics import fmean

import pytest

from harness.results.standings import standings
from harness.results.store import open_store, store_for
from harness.suite.entries import read_suite
from harness.suite.file import SuiteFile, find_suite
from harness.utils.files import published_folder, slug
from support import ROOT

SUITES = (ROOT / "published/suites.txt").read_text().split()
CLEAN, MEDIAN, TARGET = "Clean accuracy", "Median radius", "Target accuracy"
BOLD = re.compile(r"\*\*([\d.,]+)\*\*")

pytestmark = pytest.mark.xdist_group("published")


@cache
def suites(name):
    return [read_suite(file)[0] for file in SuiteFile.read(find_suite(name)).by_threat()]


@cache
def board(suite, kind=None):
    own = next(s for s in suites(suite) if kind in (None, s.threat_model.kind))
    return open_store(store_for(published_folder(), own.name))


@cache
def sections(suite, kind=None):
    return [standings(part) for part in board(suite, kind).by_dataset()]


def rows(suite, label="", kind=None):
    """On each data set, the best row whose label matches."""
    return [next(r for r in own if re.match(label, r.label)) for own in sections(suite, kind)]


def mean(suite, label, figure, kind=None):
    return fmean(row.figures[figure].value for row in rows(suite, label, kind))


def certified(row):
    return {point.budget: point.certified.value for point in row.points}


def percent(share):
    return f"{100 * share:.1f}"


def median(suite, label):
    return f"{mean(suite, label, MEDIAN):,.0f}"


def headline(suite, label="", budget=None):
    [row] = rows(suite, label)
    assert row.rank, suite
    best = median(suite, label) if budget is None else f"{percent(certified(row)[budget])}%"
    return [suite, best, f"{percent(row.figures[CLEAN].value)}%", str(row.n_audited)]


def in_the_readme():
    medians = "cifar_labelflip", "cifar_labelflip_scratch", "mnist_labelflip"
    return [
        *map(headline, (*medians, "cifar_poisoning", "mnist_poisoning")),
        headline("cifar_l2_cpu", budget=0.5),
        headline("mnist_linf", "linear_bounds", budget=0.1),
    ]


def in_the_figures():
    """Its bold numbers, in their order."""
    yield median("cifar_labelflip", "smoothed_ridge")
    for suite in ("cifar_labelflip", "cifar_labelflip_scratch", "mnist_labelflip"):
        yield median(suite, "partition_vote")
    yield from (median(suite, "dpa") for suite in ("mnist_poisoning", "cifar_poisoning"))
    plain, *others = (
        certified(*rows("cifar_noisy_voters", f"{method}.*random_subspace"))
        for method in ("dpa", "finite_aggregation", "run_off")
    )
    yield from (percent(max(own[b] - plain[b] for b in plain if b)) for own in others)
    yield percent(certified(*rows("cifar_l2_cpu"))[0.5])
    for method in ("irm", "optimal_invariant"):
        yield percent(certified(rows("sem_interventions", method)[0])[1])
    [needed] = board("environment_complexity").board.reports
    [ifm] = (row for row in needed.rows if row[0].startswith("ifm"))
    yield from map(str, (ifm[1], ifm[-1]))
    oracle, base = (mean("pacs_finetuned", label, TARGET) for label in ("target_", "erm l2"))
    yield percent(oracle - base)
    for suite in ("pacs_finetuned", "pacs_latent_shift"):
        yield from (percent(mean(suite, f"{name} search", TARGET)) for name in ("dare", "erm"))
    bounds = [row for own in sections("error_bounds") for row in own]
    yield from map(str, (sum(row.status == "ok" for row in bounds), len(bounds)))
    yield str(sum(row.ranking_figure.value <= 0 for row in bounds))
    yield percent(fmean(abs(row.figures["Gap"].value) for row in bounds))
    leader = rows("online_hull", "follow_the_leader")[0]
    yield f"{leader.figures['Added per ln T'].value:.2f}"
    erm = rows("counterfactual_reviews", "erm", "subpopulation_hull")[0]
    met = [record.summary.coverage[0] for record in erm.records]
    yield percent(fmean(each.certified.value for each in met))
    yield percent(fmean(each.observed.value for each in met))
    yield percent(mean("readmission", "estimator.*balanced", TARGET, "subpopulation_hull"))


def test_the_readme_quotes_the_records():
    text = (ROOT / "README.md").read_text("utf-8")
    line = r"(?m)^\| `(\w+)` \|.*\*\*(.+)\*\*.*\| (\S+%) \|.*\| (\d+) \|$"
    assert list(map(list, re.findall(line, text))) == in_the_readme()


def test_the_figures_quote_the_records():
    assert BOLD.findall((ROOT / "docs/figures.md").read_text("utf-8")) == list(in_the_figures())


def test_the_findings_in_words():
    beaten = [own[0] for own in sections("error_bounds") if any(r.status != "ok" for r in own)]
    assert [row.board.dataset for row in beaten] == ["CIFAR-10 → cinic10_imagenet_sample"]
    [own] = sections("readmission", "subpopulation_hull")
    met = (each for row in own for record in row.records for each in record.summary.coverage)
    assert "not covered" not in {each.outcome for each in met}


def test_every_board_is_its_suites_and_is_whole():
    own = [(name, suite) for name in SUITES for suite in suites(name)]
    folders = {path.name for path in (published_folder() / "records").iterdir()}
    assert folders == {slug(suite.name) for _, suite in own}
    for name, suite in own:
        results = board(name, suite.threat_model.kind)
        assert results.board.threat.budgets == suite.threat_model.budgets, name
        assert len(results.records) == len({*results.board.jobs, *results.board.imported}), name
        assert results.stand, name


def test_every_board_is_from_one_commit_without_changes():
    boards = [board(name, suite.threat_model.kind) for name in SUITES for suite in suites(name)]
    [commit] = {r.provenance["commit"] for b in boards for r in b.records if r.key in b.board.jobs}
    assert re.fullmatch("[0-9a-f]{12}", commit)
    assert f"commit {commit[:7]}" in (ROOT / "docs/figures.md").read_text("utf-8")
