"""What a site says to someone who has nothing else."""

import json
import re
import shutil

from harness.leaderboard.merge import merge
from support import ROOT, harness

GENEROUS = """
    @register("generous", certifies=[LabelFlips])
    class Generous(ExactRidge):
        def fit(self, train):
            model = super().fit(train)
            certify = model.certify
            model.certify = lambda *given: replace(c := certify(*given), radius=c.radius + 1)
            return model
    """


def test_a_board_says_how_to_join_and_cite_it(tmp_path):
    shutil.copytree(ROOT / "published/records/quickstart", tmp_path / "records/quickstart")

    def board(*flags):
        assert harness("site", tmp_path, "--out", tmp_path / "site", *flags).exit_code == 0
        return (tmp_path / "site/boards/quickstart.html").read_text("utf-8")

    plain = board()
    assert "pip install .\nharness new-method my_method --extends quickstart" in plain
    assert "author =" not in plain and "url =" not in plain
    hosted = board(
        *("--repository", "https://example.org/h.git", "--address", "https://example.org/h/"),
        *("--author", "A & B", "--author", "C"),
    )
    assert "pip install git+https://example.org/h.git" in hosted
    assert r"author = {A \&amp; B and C}" in hosted
    assert "url = {https://example.org/h/boards/quickstart.html}" in hosted
    assert harness("site", tmp_path, "--repository", "javascript:x").exit_code == 2

    rows = json.loads(harness("results", tmp_path, "--examples", "--format", "json").stdout)
    assert rows[0]["label"] is None and 0.8 < sum(row["correct"] for row in rows) / len(rows) < 1


def test_a_run_and_its_own_submission_are_one_row(project):
    project.run()
    entry = project.folder / "entry"
    harness("submit", project.suite, "--results", project.out, "--out", entry)
    [results] = merge([project.out, entry], {})
    assert len(results.records) == 1


def test_a_refuted_row_leads_with_the_example_that_it_names(project):
    project.run("{kind: generous}", plugins=project.plugin(GENEROUS))
    [record], page = project.results().records, project.row_pages()
    beaten, named = re.match(r"(\d+) of .*?(Test example \d+) ", record.verdict.message).groups()
    assert record.summary.exhibits[0].title == named
    assert page.count(">refutes it<") == int(beaten) and "cheapest attack − 1" in page


def test_nothing_says_to_install_the_project_by_name():
    folders = "docs", "harness", "leaderboard", "methods", "threat_models"
    files = [
        f
        for name in folders
        for f in (ROOT / name).rglob("*")
        if f.suffix in (".html", ".md", ".py")
    ]
    assert [
        f.name for f in files if re.search("install .?threat-harness", f.read_text("utf-8"))
    ] == []
