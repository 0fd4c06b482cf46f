import csv
import io
import json
import re
from html.parser import HTMLParser

import pytest

from harness.files import slug
from harness.leaderboard.charts import Axis, Frame
from harness.leaderboard.standings import standings
from harness.store import open_results
from support import harness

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
    project.run("{kind: smoothed_ridge}")
    pages = list((project.out / "site").rglob("*.html"))
    assert len(pages) == 3
    for path in pages:
        for tag, attributes in Page(path).tags:
            link = attributes.get("href") or attributes.get("src") or "data:,"
            assert tag != "script" and (link == "data:," or (path.parent / link).is_file())
    assert not re.search(r"url\(|@import", (project.out / "site" / "style.css").read_text())

    tags = Page(project.out / "site" / "boards" / "demo.html").tags
    _, certified, attacked = (a["points"].split() for tag, a in tags if tag == "polyline")
    frame = Frame(360, 230, Axis(0, 5), Axis(0, 1))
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
    for path in (
        project.out / "site" / "index.html",
        project.out / "site" / "boards" / f"{slug(name)}.html",
    ):
        assert name in Page(path).text and "script" not in dict(Page(path).tags)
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
