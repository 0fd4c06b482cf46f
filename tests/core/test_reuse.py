"""A stored result is used again only if all that it read is unchanged, and it is whole."""

import random

import pytest
import skops.io
import torch
from sklearn.linear_model import LogisticRegression

from harness import InputError, report
from harness.results.store import open_results
from harness.utils import code_hash
from harness.utils.cache import Checkpoint, cached
from support import harness

QUICK = "{examples: 0}"
ANSWER = """
@register("answer")
class Answer(Method):
    def prepare(self, inputs):
        return {{"answer": torch.tensor({})}}

    def fit(self, train):
        class Fixed(Model):
            def predict(self, x):
                return train.prepared["answer"].expand(len(x))
        return Fixed()
"""


def answers(project):
    assert project.rerun().exit_code == 0
    return {row["prediction"] for row in project.rows("--examples")}


@pytest.mark.parametrize(
    ("before", "expression", "file"),
    [
        ("import reuse_helper", "reuse_helper.ANSWER", "reuse_helper.py"),
        ("from reuse_outer import ANSWER", "ANSWER", "reuse_helper.py"),
        ("", "int(open('value.txt').read()[9:])", "value.txt"),
        ("ANSWER = int(open('value.txt').read()[9:])", "ANSWER", "value.txt"),
    ],
)
def test_a_file_that_a_plugin_reads_counts(project, monkeypatch, before, expression, file):
    monkeypatch.syspath_prepend(project.folder)
    monkeypatch.chdir(project.folder)
    code_hash.forget({"reuse_helper", "reuse_outer"})
    (project.folder / "reuse_outer.py").write_text("from reuse_helper import ANSWER")
    (project.folder / file).write_text("ANSWER = 1")
    plugins = project.plugin(before + ANSWER.format(expression))
    project.write("{kind: answer}", plugins=plugins, audit=QUICK)
    assert answers(project) == {1} and "0 to run" in project.rerun().stderr
    (project.folder / file).write_text("ANSWER =  2")
    assert answers(project) == {2}


def test_the_code_of_an_estimator_counts(project, monkeypatch):
    monkeypatch.syspath_prepend(project.folder)
    source = (
        "from sklearn.dummy import DummyClassifier\nclass Mine(DummyClassifier):\n"
        "    def predict(self, x): return [{}] * len(x)"
    )
    project.write("{kind: estimator, name: reuse_estimator.Mine}", audit=QUICK)
    for answer in ("1", "1 + 1"):
        (project.folder / "reuse_estimator.py").write_text(source.format(answer))
        assert answers(project) == {eval(answer)}


def test_the_files_that_a_search_chooses_among_and_their_library_count(grouped, monkeypatch):
    x, y = grouped.arrays["x_train"], grouped.arrays["y_train"]
    grouped.write("{kind: fitted, search: {trials: 1, path: {choice: [m.skops]}}}")
    accuracies = []
    for labels in (y, 1 - y):
        skops.io.dump(LogisticRegression().fit(x, labels), grouped.folder / "m.skops")
        assert "1 to run" in grouped.rerun().stderr
        accuracies.append(grouped.rows(budget=0)[0]["attacked"])
    assert accuracies[0] > 0.5 > accuracies[1]
    version = code_hash._version
    monkeypatch.setattr(code_hash, "_version", lambda n: "99" if n == "sklearn" else version(n))
    assert "1 to run" in grouped.rerun().stderr


def test_a_file_that_changes_during_the_run_stops_it(project):
    path = str(project.folder / "data.npz")
    plugins = project.plugin(ANSWER.format(f"open({path!r}, 'ab', 0).write(b'x')"))
    result = project.run("{kind: answer}", plugins=plugins, audit=QUICK)
    assert result.exit_code == 2 and "data.npz changed during the run" in result.stderr
    assert not project.results().records


def test_a_board_says_that_its_inputs_have_changed(project):
    ball = "{kind: linf_ball, budgets: [0.1], range: null}"
    project.run(threat_model=f"[{ball}, {{kind: label_flips, budgets: [1]}}]", audit=QUICK)
    project.save()
    assert "out of date" not in harness("results", project.out).stderr
    project.save(x_test=project.arrays["x_test"] + 1)
    said = project.run(threat_model="[{kind: label_flips, budgets: [1]}]", audit=QUICK).stderr
    assert "demo-linf_ball is out of date" in said and said.count("out of date") == 1
    assert "Out of date" in project.page("demo-linf_ball")


def flipped(path, generator):
    content = bytearray(path.read_bytes())
    content[generator.randrange(len(content))] ^= 1 << generator.randrange(8)
    path.write_bytes(content)


def test_no_flipped_bit_changes_a_stored_result(project):
    project.run()
    harness("pack", project.out, "--out", packed := project.folder / "packed")

    def content(folder):
        [results] = open_results(folder)
        tables = [results.outcomes(r) for r in results.records]
        tables += [results.store.examples(r.key) for r in results.records if folder != packed]
        return results.board, results.records, [table.to_csv() for table in tables]

    generator, noticed = random.Random(0), 0
    for folder in (project.out, packed):
        whole = content(folder)
        for path in sorted((folder / "records").rglob("*.*")) * 30:
            saved = path.read_bytes()
            flipped(path, generator)
            try:
                assert content(folder) == whole
            except InputError as error:
                noticed += "is damaged" in str(error)
            path.write_bytes(saved)
    assert noticed > 150


def test_a_damaged_cache_is_made_again():
    values, generator = torch.arange(500.0), random.Random(0)
    for _ in range(30):
        assert cached("some", "key", lambda: {"values": values})["values"].equal(values)
        flipped(Checkpoint.at("some", "key").path, generator)


def test_the_page_of_a_report_follows_its_edited_suite(project):
    model = {"kind": "estimator", "name": "sklearn.linear_model.RidgeClassifier"}
    model["args"] = {"alpha": 1.25, "class_weight": {0: 1, 1: 5}}
    project.save(**{f"{n}_train": project.arrays[f"{n}_train"][:12] for n in "xy"})
    page = report(project.folder / "data.npz", model, project.out, limit=1)
    assert "1.25" in page.read_text("utf-8") and not project.rows(status="failed")
    suite = project.out / "suite.yaml"
    suite.write_text(suite.read_text().replace("1.25", "9000.5"))
    harness("run", suite, "--out", project.out, "--limit", 1, "--set", "audit.examples=0")
    assert "9000.5" in page.read_text("utf-8") and "alpha=1.25" not in page.read_text("utf-8")


def test_a_library_that_a_factory_imports_is_imported_once(halfspace, monkeypatch):
    (packages := halfspace.folder / "packages").mkdir()
    (packages / "reuse_library.py").write_text("open(__file__ + '.log', 'a', 1).write('x\\n')")
    source = "import reuse_library, torch\ndef build(): return torch.nn.Linear(16, 2)"
    (halfspace.folder / "reuse_net.py").write_text(source)
    monkeypatch.syspath_prepend(packages)
    network = "{kind: factory, function: reuse_net:build}"
    assert halfspace.run(f"{{kind: undefended, network: {network}}}", audit=QUICK).exit_code == 0
    assert (packages / "reuse_library.py.log").read_text() == "x\n"
