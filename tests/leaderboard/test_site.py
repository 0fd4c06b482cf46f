import csv
import io
import json
import re
import shlex
import subprocess
import sys
from html.parser import HTMLParser
from urllib.request import urlopen
from xml.etree import ElementTree

import numpy as np
import pytest

from harness.leaderboard.charts import Axis, Frame
from harness.leaderboard.merge import merge
from harness.leaderboard.site import build_site
from harness.leaderboard.terms import BADGES, FIGURES
from harness.results.records import USES
from harness.results.standings import standings
from harness.results.store import open_results
from harness.utils.files import slug
from support import ROOT, harness

PLUGINS = """
class Boastful(Model):
    def __init__(self, inner):
        self.predict = inner.predict

    def predict(self, x): ...

    def certify(self, x, threat):
        return Certificate(self.predict(x), torch.full((len(x),), torch.inf))

@register("boastful", certifies=[LabelFlips])
class Boast(ExactRidge):
    def fit(self, train):
        return Boastful(super().fit(train))

@register("raises", certifies=[LabelFlips])
class Raises(Method):
    def fit(self, train):
        raise ValueError("<b>no</b>")
"""


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_only_standing_certificates_are_ranked(project):
    project.run(
        "{kind: boastful}",
        "{kind: raises}",
        "{kind: logistic_regression}",
        "{kind: knn_vote, grid: {k: [3, 21]}}",
        plugins=project.plugin(PLUGINS),
    )
    [results] = open_results(project.out)
    assert [(row.rank, row.status, row.settings) for row in standings(results)] == [
        (1, "ok", "k=21"),
        (2, "ok", "k=3"),
        (None, "ok", "l2=1"),
        (None, "failed", ""),
        (None, "refuted", "l2=1"),
    ]
    page = Page(project.out / "site" / "boards" / "demo.html")
    assert "audited certificates are wrong" in page.text and "<b>no</b>" in page.text
    [own] = (project.out / "site" / "boards" / "demo").glob("boastful-*.html")
    assert "Counterexamples" in Page(own).text and "flipped to" in Page(own).text
    assert "1 refuted" in Page(project.out / "site" / "index.html").text


def test_seeds_give_a_spread_and_a_missing_seed_unranks(project):
    project.run("{kind: partition_vote, parts: 12}", seeds=[0, 1, 2], audit="{examples: 1}")
    [results] = open_results(project.out)
    [row] = standings(results)
    values = [r["certified"] for r in project.rows(budget=2)]
    assert row.points[1].certified.value == pytest.approx(sum(values) / 3)
    assert row.points[1].certified.spread > 0
    del results.records[1:]
    [row] = standings(results)
    assert (row.rank, row.status, row.points[1].certified.spread) == (None, "incomplete", None)


def test_the_site_is_whole_offline_and_draws_the_records(project):
    project.run(name="other")
    project.run()
    project.run("{kind: smoothed_ridge}")
    pages = list((project.out / "site").rglob("*.html"))
    assert len(list(project.out.glob("site/boards/*/*.html"))) == 2, "a row that left has no page"
    for path in pages:
        for _, attributes in Page(path).tags:
            link = attributes.get("href") or attributes.get("src") or "#"
            outside = link.startswith("https://") and "nofollow" in attributes["rel"]
            file = path.parent / link.partition("#")[0]
            assert outside or link.startswith(("data:", "#")) or file.is_file()
    assert not re.search(r"url\(|@import", (project.out / "site" / "style.css").read_text())

    tags = Page(project.out / "site" / "boards" / "demo.html").tags
    *_, certified, attacked = (a["points"].split() for tag, a in tags if tag == "polyline")
    frame = Frame(300, 200, Axis(0, 5), Axis(0, 1))
    for row in project.rows(suite="demo"):
        x = frame.x(row["budget"])
        assert f"{x},{frame.y(row['certified_audited'])}" in certified
        assert f"{x},{frame.y(row['attacked'])}" in attacked


@pytest.mark.parametrize(
    ("name", "latex", "markdown"),
    [
        ("<script>alert(1)</script>", r"\textless{}script", r"\<script\>"),
        ("=1+1", "=1+1", "=1+1"),
        ("../x", "../x", "../x"),
        ("a_b & 50% | [/b]", r"a\_b \& 50\% \textbar{} {[}/b]", r"a_b \& 50% \| \[/b\]"),
    ],
)
def test_names_stay_text(project, name, latex, markdown):
    listed = project.plugin(
        f"@register({name!r}, certifies=[LabelFlips])\nclass M(ExactRidge): ..."
    )
    result = project.run(f"{{kind: {json.dumps(name)}}}", name=json.dumps(name), plugins=listed)
    assert result.exit_code == 0 and name in result.stdout
    files = [path for path in (project.out / "site").rglob("[!.]*") if path.is_file()]
    assert all(re.fullmatch(r"[a-z0-9_][a-z0-9_.-]*", path.name) for path in files)
    pages = [path for path in files if path.suffix == ".html" and path.parent.name != "manual"]
    assert len(pages) == 4
    for page in (Page(path) for path in pages if path.name != "submit.html"):
        assert name in page.text
        run = [a for tag, a in page.tags if tag == "script" and a != {"type": "application/json"}]
        assert [a["src"].lstrip("./") for a in run] == ["site.js", "downloads.js"]
    [folder] = (project.out / "site" / "boards").glob("*/")
    chart = ElementTree.parse(folder / "certified-1.svg").getroot()
    assert name in "".join(chart.itertext()) and chart.find(".//{*}script") is None
    [ranked] = csv.DictReader(io.StringIO((folder / "ranking-1.csv").read_text(encoding="utf-8")))
    assert ranked["method"] == (f"'{name}" if name.startswith("=") else name)
    assert latex in (folder / "ranking-1.tex").read_text(encoding="utf-8")
    assert [path.name for path in (project.out / "records").iterdir()] == [slug(name)]

    def export(form):
        return harness("results", project.out, "--format", form).stdout

    row = next(csv.DictReader(io.StringIO(export("csv"))))
    assert row["method"] == (f"'{name}" if name.startswith("=") else name)
    assert latex in export("latex") and markdown in export("markdown")


def test_similar_names_get_their_own_files():
    assert len({slug(name).lower() for name in ("a b", "a-b", "A-b", "a/b", "..", "é", "è")}) == 7


def test_outside_data_is_badged(project):
    for flag, badges in (("false", []), ("true", ["outside data"])):
        project.run(dataset=f"{{kind: arrays, path: data.npz, outside_data: {flag}}}")
        [row] = standings(*open_results(project.out))
        assert row.badges == ["deterministic", *badges]


def test_rows_whose_intervals_overlap_are_marked(grouped):
    grouped.run("{kind: reweighting, grid: {l2: [1e-4, 1e-2]}}", "{kind: erm, l2: 1}")
    assert [row.tied_with for row in standings(grouped.results())] == [None, 1, None]
    assert "≈ 1" in grouped.page()
    [own] = (grouped.out / "site" / "boards" / "demo").glob("erm-*.html")
    assert "mixture: 1" in Page(own).text


def test_a_rows_command_runs_that_row_again(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    flags = ["--limit", 9, "--set", f"dataset.path={project.folder / 'data.npz'}"]
    project.run(
        "{kind: exact_ridge}",
        "{kind: knn_vote, grid: {k: [3, 9]}, audit: {examples: 2}}",
        flags=flags,
    )
    record = project.results().records[-1]
    assert str(project.folder) not in record.model_dump_json()
    assert harness(*shlex.split(record.provenance["command"])[1:], "--out", "again").exit_code == 0
    assert [r.key for r in open_results(project.folder / "again")[0].records] == [record.key]


def test_packed_records_give_the_same_site_without_pixels(project):
    project.save(
        **{
            f"x_{split}": (255 * np.random.default_rng(count).random((count, 1, 4, 4))).astype(
                np.uint8
            )
            for split, count in (("train", 60), ("test", 12))
        }
    )
    method = "{kind: undefended, network: {kind: mlp, train: {kind: standard}}}"
    project.run(
        method, threat_model="{kind: l2_ball, budgets: [0.1]}", audit="{examples: 12, queries: 0}"
    )
    packed, site = project.folder / "packed", project.folder / "site"
    assert harness("pack", project.out, "--out", packed).exit_code == 0
    assert harness("site", packed, "--out", site).exit_code == 0
    assert (site / "boards" / "demo.html").read_text(encoding="utf-8") == project.page()

    def pictures(site):
        [page] = (site / "boards" / "demo").glob("*.html")
        return {a["alt"].partition(",")[0] for tag, a in Page(page).tags if tag == "img"}

    assert pictures(project.out / "site") > {"Clean", "Change", "Perturbed"}
    assert not pictures(site), "the change to a private image may show that image"
    exported = json.loads(harness("results", packed, "--examples", "--format", "json").stdout)
    assert {(row["label"], row["prediction"]) for row in exported} == {(None, None)}
    project.rerun("--limit", 5)
    assert "other terms" in harness("pack", project.out, "--out", packed).stderr
    project.rerun("--set", "methods.0.network.hidden=[4]")
    assert "would lose 1 of" in harness("pack", project.out, "--out", packed).stderr
    assert harness("pack", project.out, "--out", packed, "--replace").exit_code == 0


def test_merging_repeats_no_record_and_loses_none(project):
    project.run("{kind: exact_ridge}")
    project.write("{kind: exact_ridge}", "{kind: knn_vote, k: 3}")
    folders = [project.folder / person / "results" for person in ("one", "two")]
    for folder, examples in zip(folders, (6, 5), strict=True):
        harness("run", project.suite, "--out", folder, "--set", f"audit.examples={examples}")
    [results] = merge([project.out, *folders], {})
    rows = {(row.first.method, row.origin and row.origin.name) for row in standings(results)}
    assert rows == {
        *(("exact_ridge", None), ("exact_ridge", "two/results")),
        *(("knn_vote", "one/results"), ("knn_vote", "two/results")),
    }
    project.save(x_train=project.arrays["x_train"] + 1)
    harness("run", project.suite, "--out", folders[0])
    assert len(merge([project.out, folders[0]], {})) == 2, "other training data"


def test_a_long_board_keeps_to_twelve_colours_and_a_small_page(project):
    project.run(f"{{kind: exact_ridge, grid: {{l2: {list(range(1, 41))}}}}}", audit="{examples: 1}")
    tags = Page(project.out / "site" / "boards" / "demo.html").tags
    swatches = [a["class"].split()[1] for _, a in tags if a.get("class", "").startswith("swatch ")][
        :40
    ]
    assert len(set(swatches)) == 13 and swatches[12:] == ["grey"] * 28
    assert sum(tag == "figure" for tag, _ in tags) == 15


def test_serve(project):
    project.run()
    command = [sys.executable, "-m", "harness", "serve", project.out, "--port", "0"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as server:
        try:
            address = server.stdout.readline().split()[1]
            assert b"exact_ridge" in urlopen(f"{address}boards/demo.html").read()
            taken = harness("serve", project.out, "--port", address.split(":")[2].strip("/"))
            assert taken.exit_code == 2 and "another --port" in taken.stderr
        finally:
            server.terminate()


def test_ticks_tell_small_values_apart():
    assert Axis.spanning([0, 0.5, 1], False).ticks(2) == [0, 0.5, 1]
    assert Axis.spanning([0, 1], False).ticks(2) == [0, 1]
    assert Axis(0, 1.5e-13).ticks(4) == [0, 5e-14, 1e-13, 1.5e-13]
    assert list(map(Axis(0, 1).label, [1e-4, 1.5e-13, 0.002])) == ["1e-4", "1.5e-13", "0.002"]
    assert Axis(0, 0.7).ticks(7) == [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7]


def test_demonstrations_are_marked_and_come_after_benchmarks(project):
    project.run("{kind: exact_ridge}", "{kind: knn_vote, k: 3}", name="a-toy", demonstration="true")
    project.run(name="real")
    front = (project.out / "site" / "index.html").read_text(encoding="utf-8")
    assert front.index(">real<") < front.index(">Demonstrations<") < front.index(">a-toy<")
    assert "only a demonstration" in project.page("a-toy")
    assert "only a demonstration" not in project.page("real")


def test_the_front_page_ranks_a_board_over_all_its_data_sets(project):
    stream, y = np.random.default_rng(0), project.arrays["y_train"]
    noisy = np.where(stream.random(len(y)) < 0.2, (y + 1) % 3, y)
    np.savez(project.folder / "noisy.npz", **project.arrays | {"y_train": noisy})
    data = "[{kind: arrays, path: data.npz}, {kind: arrays, path: noisy.npz}]"
    project.run("{kind: knn_vote, grid: {k: [3, 21]}}", "{kind: logistic_regression}", dataset=data)
    figures = [
        {row.settings: row.ranking_figure.value for row in standings(section)}
        for section in project.results().by_dataset()
    ]
    means = {k: (figures[0][k] + figures[1][k]) / 2 for k in ("k=21", "k=3")}
    assert figures[0]["k=21"] != means["k=21"] > means["k=3"]
    with (project.out / "site/boards/demo/report-1.csv").open(encoding="utf-8") as file:
        first, second, last = csv.DictReader(file)
    assert [(row["#"], float(row["mean (%)"])) for row in (first, second)] == [
        ("1", pytest.approx(100 * means["k=21"])),
        ("2", pytest.approx(100 * means["k=3"])),
    ]
    assert last["#"] == "" and "no certificate" in last["tie, or why it has no rank"]
    front = Page(project.out / "site" / "index.html").text
    assert re.search(
        rf"{100 * means['k=21']:.1f}.*mean certified, as a mean over 2 data sets", front
    )
    assert "Overall ranking" in harness("results", project.out).stdout


def test_every_published_figure_and_badge_is_explained():
    for results in open_results(ROOT / "published"):
        if results.board.threat.ranked_by:
            names = {figure.name for record in results.records for figure in record.summary.figures}
            assert names <= FIGURES.keys()
    assert set(USES.values()) <= BADGES.keys()


def test_ends_that_cross_by_chance_are_explained(grouped):
    grouped.run("{kind: erm}")
    [row] = standings(results := grouped.results())
    assert not row.crossing
    last = results.records[0].summary.points[-1]
    last.attacked = last.certified - 0.01
    build_site([results], grouped.folder / "site")
    assert "That is no refutation" in Page(grouped.folder / "site/boards/demo.html").text


def test_every_witness_can_be_reached(project):
    project.run(audit="{examples: 12}")
    results = project.results()
    table = results.store.examples(results.records[0].key).dropna(subset="witness")
    [file] = project.out.glob("site/boards/demo/*-witnesses.json")
    offered = {each["index"]: each["witness"] for each in json.loads(file.read_text())}
    assert offered == dict(zip(table["index"], map(json.loads, table["witness"]), strict=True))
    assert len(offered) > 10 and f"All {len(offered)} witnesses" in project.row_pages()


def test_a_row_links_to_its_paper_and_source_and_to_nothing_else(project):
    links = 'paper="https://example.org/a", source="https://example.org/b"'
    listed = project.plugin(f"@register('mine', {links})\nclass M(ExactRidge): ...")
    project.run("{kind: mine}", "{kind: knn_vote, k: 3}", plugins=listed)
    for link in ("https://example.org/a", "https://example.org/b", "https://arxiv.org/abs/2012"):
        assert f'href="{link}' in project.row_pages()
    [source] = project.out.glob("site/source/*.html")
    assert "class KnnVote" in Page(source).text and source.name in project.row_pages()
    results = project.results()
    results.records[0].paper = "javascript:alert(1)"
    results.records[0].source = "harness.methods.../../pyproject"
    build_site([results], project.out / "site")
    assert "javascript:" not in project.row_pages() and "pyproject" not in project.row_pages()
