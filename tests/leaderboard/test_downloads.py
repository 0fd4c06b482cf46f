"""Tables and charts, as a spreadsheet, LaTeX and an editor read them."""

import csv
import io
import json
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from harness import Report
from harness.leaderboard.downloads import Download
from harness.leaderboard.export import ranking_text, reports_text
from harness.leaderboard.table import Table
from harness.results.cells import Cell
from harness.results.standings import standings
from harness.results.store import open_store, store_for
from support import ROOT, harness

NAME = r"a_b & 50% \input{x} [σ≤1] é"
LIAR = """
@register("liar", certifies=[LabelFlips])
class Liar(ExactRidge):
    def fit(self, train):
        model = super().fit(train)
        model.certify = lambda x, threat: Certificate(model.predict(x), torch.full((len(x),), 50))
        return model
"""


@pytest.fixture
def mixed(project):
    source = f"{LIAR}\n@register({NAME!r}, certifies=[LabelFlips])\nclass M(ExactRidge): ..."
    methods = (f"{{kind: {json.dumps(NAME)}}}", "{kind: liar}", "{kind: logistic_regression}")
    project.run(*methods, "{kind: knn_vote, k: 3}", plugins=project.plugin(source))
    return project


def test_in_csv_a_number_is_a_number_and_a_text_is_text():
    spread, alone = Cell(-1.5, "number", spread=0.2), Cell(-2.5, "number")
    rows = [["-x", 2291, -0.16, spread], ["007", 3, None, None], ["=1", 0, 1, alone]]
    report = Report(title="", columns=["name", "n", "a", "b"], units={"a": "share"}, rows=rows)
    assert list(csv.reader(io.StringIO(Download(Table.of(report)).as_csv()))) == [
        ["name", "n", "a (%)", "b", "b: ±"],
        ["'-x", "2291", "-16", "-1.5", "0.2"],
        ["007", "3", "", "", ""],
        ["'=1", "0", "100", "-2.5", ""],
    ]


def test_the_ranking_keeps_intervals_and_marks_what_is_not_valid(mixed):
    text = harness("results", mixed.out, "--ranking", "--format", "csv").stdout
    rows = {row["method"]: row for row in csv.DictReader(io.StringIO(text))}
    [stored] = mixed.rows(method=NAME, budget=2)
    ends = [float(rows[NAME][f"Certified accuracy at 2 (%): {end}"]) for end in ("low", "high")]
    assert ends == pytest.approx([100 * end for end in stored["certified_interval"]])
    assert (rows["liar"]["rank"], rows["liar"]["status"]) == ("", "refuted")

    lines = harness("results", mixed.out, "--ranking", "--format", "latex").stdout.splitlines()
    [liar] = (line for line in lines if "liar (refuted)" in line)
    [best] = (line for line in lines if line.startswith("1 & "))
    assert "textbf" not in liar and best.split(" & ")[3].startswith(r"\textbf")

    chart = ElementTree.parse(mixed.out / "site/boards/demo/certified-1.svg").getroot()
    words = " ".join("".join(chart.itertext()).split())
    assert "liar l2=1 (refuted, not drawn)" in words and "(no certificate, under attack)" in words
    assert '.html#witnesses">See the counterexample' in mixed.page()
    assert '<h2 id="witnesses">Counterexamples' in mixed.row_pages()


def test_every_download_has_the_attacked_values_and_the_quoted_rows():
    board = open_store(store_for(ROOT / "published", "cifar10-l2-cpu"))
    lines = json.loads(ranking_text([board], "json"))
    texts = {form: ranking_text([board], form) for form in ("csv", "latex", "markdown")}
    assert [line["method"] for line in csv.DictReader(io.StringIO(texts["csv"]))] == [
        line["method"] for line in lines
    ]
    point = standings(board)[0].points[0]
    attacked = lines[0][f"Attacked accuracy at {point.budget} (%)"]
    assert attacked == pytest.approx(100 * point.attacked.value)
    [quoted, *_] = (line["method"] for line in lines if line["status"] == "published")
    for text in texts.values():
        assert quoted.split()[0] in text and "Cohen et al." in text and f"{attacked:g}" in text


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex on PATH")
def test_latex_compiles(mixed, tmp_path):
    names = ("mnist-l2", "pacs-latent-shift", "distilgpt2-secret", "planted-signals")
    boards = [open_store(store_for(ROOT / "published", name)) for name in names]
    tables = ranking_text([mixed.results(), *boards], "latex") + reports_text(boards, "latex")
    (tmp_path / "paper.tex").write_text(
        "\\documentclass{article}\\usepackage{array,booktabs,graphicx}\\begin{document}\n"
        + tables.replace("\\end{table}", "\\end{table}\\clearpage")
        + "\\end{document}",
        encoding="utf-8",
    )
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL)
    assert ran.returncode == 0, ran.stdout[-1500:].decode(errors="replace")


def test_the_terminal_keeps_numbers_whole_on_a_board_of_many_data_sets(tmp_path):
    board = "records/error-bounds"
    shutil.copytree(ROOT / "published" / board, tmp_path / board)
    lines = harness("results", tmp_path).stdout.splitlines()
    [line] = [line for line in lines if line.startswith("PACS: photo → sketch")]
    numbers = line.split()[4:]
    assert len(numbers) == 4
    assert all(10 < float(number) < 100 for number in numbers)
