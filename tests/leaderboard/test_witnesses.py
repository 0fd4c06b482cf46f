"""Published rows carry whole witnesses, and the command on a row's page replays them."""

import html
import json
import re
import shlex

import pytest

from support import Grouped, Halfspace, Project, harness

POISONING = "{kind: poisoning, budgets: [0, 2]}"
BLOBS = "{kind: blobs, n: 60, n_test: 12}"
ROWS = {
    "flips": (Project, "{kind: exact_ridge}", {}),
    "edits": (Project, "{kind: nearest_neighbours, k: 9}", {"threat_model": POISONING}),
    "deletions too": (Project, "{kind: exact_ridge}", {"threat_model": POISONING}),
    "ball": (Halfspace, f"{{kind: linear_bounds, network: {Halfspace.NETWORK}}}", {}),
    "sampled": (Halfspace, None, {}),
    "mixture": (Grouped, "{kind: erm}", {}),
}


def offered(site):
    [file] = site.glob("boards/*/*-witnesses.json")
    page = file.with_name(file.name.replace("-witnesses.json", ".html")).read_text("utf-8")
    return file, page


def replay(project, witness):
    (file := project.folder / "one.json").write_text(json.dumps([witness]))
    return harness("replay", project.suite, file)


def published(project):
    assert harness("pack", project.out, "--out", project.folder / "packed").exit_code == 0
    site = project.folder / "site"
    assert harness("site", project.folder / "packed", "--out", site).exit_code == 0
    return site


@pytest.mark.parametrize("name", ROWS)
def test_every_witness_replays_at_its_stated_cost(name, tmp_path):
    kind, method, keys = ROWS[name]
    project = kind(tmp_path)
    assert project.run(*filter(None, [method]), **keys).exit_code == 0
    witnesses = json.loads(offered(project.out / "site")[0].read_text())
    assert len(witnesses) >= 2
    costs = {row["index"]: row.get("attacked_radius") for row in project.rows("--examples")}
    for witness in witnesses[:4]:
        result = replay(project, witness)
        assert result.exit_code == 0 and "The witness holds" in result.output, result.output
        assert "inside" not in result.output
        if "index" in witness:
            assert f"at {costs[witness['index']]:.4g} (" in result.output


def test_the_command_on_a_published_page_works_as_pasted(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    flags = "--limit", 8, "--set", "methods.0.l2=3"
    project.run(dataset=BLOBS, flags=flags)
    file, page = offered(published(project))
    drawn = list(map(int, re.findall(r"Test example (\d+)", page)))
    assert [each["index"] for each in json.loads(file.read_text())] == drawn and len(drawn) == 3
    (project.folder / file.name).write_bytes(file.read_bytes())
    command = shlex.split(html.unescape(re.search(r"<code>harness (replay .*)</code>", page)[1]))
    assert f"Test example {drawn[0]}." in harness(*command).output
    assert f"Test example {drawn[2]}." in harness(*command, "--index", drawn[2]).output
    assert "no witness with index 99" in harness(*command, "--index", 99).output
    assert "lacks that" in harness("replay", project.suite, file).output
    assert "other data" in harness(*command, "--set", "dataset.n=50").output


def test_witnesses_of_private_data_are_not_published(project):
    project.run()
    site = published(project)
    assert not [*site.rglob("*-witnesses.json"), *project.folder.rglob("witnesses.parquet")]
    assert any("only its cost was published" in page.read_text() for page in site.rglob("*.html"))


def test_a_witness_with_one_flip_less_does_not_hold(project):
    project.run()
    witness = json.loads(offered(project.out / "site")[0].read_text())[0]
    for name in ("index", "label"):
        witness["witness"][name].pop()
    result = replay(project, witness)
    assert result.exit_code == 1 and "leaves it" in result.output


def test_a_counterexample_is_said_to_be_inside_its_certificate(project):
    plugin = project.plugin("""
        @register("greedy", certifies=[LabelFlips])
        class Greedy(ExactRidge):
            def fit(self, train):
                return Boast(super().fit(train))

        class Boast(Model):
            def __init__(self, honest):
                self.honest = honest

            def predict(self, x):
                return self.honest.predict(x)

            def certify(self, x, threat):
                return Certificate(self.predict(x), torch.full((len(x),), 40.0))
    """)
    assert project.run("{kind: greedy}", plugins=plugin).exit_code == 1
    result = harness("replay", project.suite, offered(project.out / "site")[0])
    assert result.exit_code == 0 and "inside the certificate" in result.output


def test_another_mixture_or_value_does_not_hold(grouped):
    grouped.run()
    witness = json.loads(offered(grouped.out / "site")[0].read_text())[0]
    even = dict.fromkeys(witness["witness"]["mixture"], 0.25)
    for change in ({"attacked": witness["attacked"] - 0.01}, {"witness": {"mixture": even}}):
        assert replay(grouped, witness | change).exit_code == 1


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"witness": {"index": [10**6], "label": [0]}}, "no such witness"),
        ({"witness": {"perturbation": [0.5]}}, "no such witness"),
        ({"witness": {"index": "all", "label": [[0], 1]}}, "no such witness"),
        ({"witness": None}, "not a file of witnesses"),
        ({"index": 500}, "no test example 500"),
    ],
)
def test_a_bad_file_gets_a_message(project, change, said):
    project.run(audit="{examples: 1}")
    result = replay(project, json.loads(offered(project.out / "site")[0].read_text())[0] | change)
    assert result.exit_code == 2 and said in result.output
