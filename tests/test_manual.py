"""The manual's blocks of commands and code are run. Those that need downloads are validated."""

import json
import re
import shlex
import textwrap
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skops.io
import typer
from sklearn.linear_model import LogisticRegression

from harness import Method, load_results
from harness.cli import app
from harness.contracts.kinds import Kind, find_parts
from harness.suite.entries import read_suite
from harness.suite.file import SuiteFile, find_suite
from harness.suite.yaml_text import parse
from support import ROOT, blobs, blocks, harness

MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = {
    path.name: path.read_text(encoding="utf-8")
    for path in (*MANUAL, ROOT / "README.md", ROOT / "CONTRIBUTING.md")
}
FENCED = re.compile(r"^ *```(\w*)[^\n]*\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
SHELLS = ("sh", "bash")
SMALL_AUDIT = {"examples": 2, "refits": 12, "queries": 100}

# The test file that runs a block. A block is named by its page, language and position among those.
RUN_BY = {
    "test_suites.py": [
        *("interventions.md:yaml:0", "latent_shift.md:yaml:0", "linf_ball.md:yaml:0"),
        *("opposing_signals.md:yaml:0", "phrase_emission.md:yaml:0", "poisoning.md:yaml:0"),
        *("strategic_costs.md:yaml:0", "subpopulation_hull.md:yaml:0", "suites.md:yaml:0"),
        *("tables.md:yaml:2", "unlabeled_target.md:yaml:0", "threat_models.md:python:0"),
        *("plugins.md:yaml:0", "plugins.md:python:0"),
    ],
    "methods/test_base_classifier.py": ["plugins.md:python:1"],
    "methods/test_update.py": ["learners.md:python:0"],
    "submitting/test_tutorial.py": ["tutorial.md:python:0", "tutorial.md:sh:0", "tutorial.md:sh:1"],
    "running/test_cutting.py": ["clusters.md:bash:0"],
    "../.ci/run": ["threat_models.md:sh:0", "threat_models.md:sh:1"],
    "threat_models/test_attack_plugins.py": ["attacks.md:python:0"],
    "test_manual.py": [
        *("plugins.md:python:2", "report.md:python:0"),
        *("unlabeled_target.md:python:0", "unlabeled_target.md:sh:0"),
    ],
}
RUN = {name for names in RUN_BY.values() for name in names}


@dataclass(frozen=True)
class Block:
    name: str
    language: str
    code: str

    def __str__(self):
        return self.name

    @property
    def is_suite(self):
        return bool(re.search(r"^(name|extends):", self.code, re.MULTILINE)) and not re.search(
            r"^kind:", self.code, re.MULTILINE
        )


def all_blocks():
    for page, text in PAGES.items():
        seen = []
        for language, code in FENCED.findall(text):
            name = f"{page}:{language}:{seen.count(language)}"
            yield Block(name, language, textwrap.dedent(code))
            seen.append(language)


BLOCKS = list(all_blocks())
YAML = [block for block in BLOCKS if block.language == "yaml" and block.name not in RUN]


def test_every_block_is_covered():
    for block in BLOCKS:
        if block.language == "json":
            json.loads(block.code)
        elif block.language in ("", "text"):
            is_code = re.search(r"\bkind:|^(import|from|def) |^\S*harness [a-z]", block.code, re.M)
            assert not is_code, f"{block} looks like code: give it its language"
        elif block.language not in ("yaml", *SHELLS):
            assert block.name in RUN, f"no test runs {block}: write one, and add it to RUN_BY"


@pytest.mark.parametrize("file", RUN_BY)
def test_the_listed_blocks_and_their_tests_exist(file):
    source = (ROOT / "tests" / file).read_text(encoding="utf-8")
    for name in RUN_BY[file]:
        assert name in map(str, BLOCKS)
        page = name.partition(".md")[0]
        assert f"docs/{page}.md" in source or f'"{page}"' in source


def test_the_index_and_the_navigation_reach_every_page():
    navigation = (ROOT / "mkdocs.yml").read_text(encoding="utf-8")
    for page in (path.name for path in MANUAL):
        assert f" {page}\n" in navigation
        assert page == "index.md" or f"]({page})" in PAGES["index.md"]


def commands(script):
    """The arguments of each `harness` command in a shell script."""
    for line in script.replace("\\\n", " ").splitlines():
        if "harness " not in line:
            continue
        words = shlex.shlex(line, posix=True, punctuation_chars="&|;>")
        words.whitespace_split = True
        command = []
        for word in (*words, ";"):
            if word.strip("&|;>") or not word:
                command.append(word)
                continue
            while command and re.match(r"\w+=|time$", command[0]):
                command.pop(0)
            if command and command[0].rpartition("/")[2] == "harness":
                yield command[1:]
            command = []


def check_command(words, complete):
    """A command in a sentence may have placeholders, or lack arguments: it is not `complete`."""
    command, arguments = typer.main.get_command(app), words
    if words and not words[0].startswith("-"):
        assert words[0] in command.commands, f"no such command: harness {shlex.join(words)}"
        command, arguments = command.commands[words[0]], words[1:]
    known = {flag for param in command.params for flag in (*param.opts, *param.secondary_opts)}
    flags = {word.partition("=")[0] for word in arguments if word.startswith("--")}
    assert flags <= known | {"--help"}, f"no such flag: harness {shlex.join(words)}"
    if not complete or flags & {"--help", "--version"}:
        return
    given = command.make_context("harness", list(arguments)).params
    if words[0] == "run" and re.fullmatch(r"[a-z0-9_]+|suites/\w+\.yaml", given["suite"]):
        file = SuiteFile.read(find_suite(given["suite"].removeprefix("suites/")))
        for each in file.overridden(given["overrides"] or ()).by_threat():
            read_suite(each)


@pytest.mark.parametrize("page", PAGES)
def test_the_commands_exist(page):
    for language, code in FENCED.findall(PAGES[page]):
        for words in commands(code) if language in SHELLS else ():
            check_command(words, complete=True)
    for span in re.findall(r"`([^`]+)`", FENCED.sub("", PAGES[page])):
        for words in commands(span.replace("\n", " ")):
            check_command(words, complete=False)


def test_the_commands_on_the_site_exist():
    page = (ROOT / "leaderboard/templates/submit.html").read_text(encoding="utf-8")
    scripts = re.findall(r"<pre><code>(.*?)</code>", page, re.DOTALL)
    found = list(commands("\n".join(scripts)))
    assert found
    for words in found:
        check_command(words, complete=True)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("harness rn quickstart", "no such command"),
        ("cd x && A=1 .venv/bin/harness run quickstart \\\n --limt 5 > log", "no such flag"),
        ("harness run quickstart --limit many", "valid int"),
        ("harness run quikstart", "no such file or bundled suite"),
        ("harness run quickstart --set audit.example=5", "unknown key"),
    ],
)
def test_a_wrong_command_would_be_noticed(script, message):
    [words] = commands(script)
    with pytest.raises(Exception, match=message):
        check_command(words, complete=True)


@pytest.fixture
def stand_ins(tmp_path, monkeypatch):
    """A working folder with small versions of the files that the manual's examples name."""
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(("people.csv", "patients.csv", "held_out.csv", "next_month.csv")):
        x, y = blobs(240, n_classes=2, d=2, seed=seed)
        columns = {"age": x[:, 0], "dose": x[:, 1], "site": ["north", "south"] * 120, "outcome": y}
        pd.DataFrame(columns).to_csv(name, index=False)
    (tmp_path / "heart-disease").mkdir()
    hospitals = ["processed.cleveland", "processed.va", "processed.switzerland"]
    for seed, name in enumerate([*hospitals, "reprocessed.hungarian"]):
        x, y = blobs(60, n_classes=2, d=13, seed=seed)
        table = pd.DataFrame(x.numpy()).assign(num=y.numpy())
        table.iloc[::7, 11] = np.nan
        separator, marker = (",", "?") if name in hospitals else (" ", "-9")
        path = f"heart-disease/{name}.data"
        table.to_csv(path, sep=separator, na_rep=marker, header=False, index=False)
    (tmp_path / "nearest_first.py").write_text(blocks("docs/attacks.md", "python")[0], "utf-8")
    return tmp_path


def downloads(path):
    """Validates a suite, and gives what it would have to download."""
    named = []
    for file in SuiteFile.read(path).by_threat():
        suite, datasets, entries = read_suite(file)
        named += [suite.features, [d.dataset for d in datasets], [e.method for e in entries]]
    return [name for kind in find_parts(Kind, named) for name in kind.downloads()]


@pytest.mark.parametrize("block", [block for block in YAML if block.is_suite], ids=str)
def test_a_suite_runs_or_is_valid_if_it_needs_downloads(block, stand_ins):
    (path := stand_ins / "suite.yaml").write_text(block.code, encoding="utf-8")
    if downloads(path):
        return
    small = ["--set", f"methods.*.audit={json.dumps(SMALL_AUDIT)}"]
    if "two_points" not in block.code:  # which has no test examples
        small += ["--limit", 20]
    if "methods:" not in block.code:  # those of the suite that it extends are tested there
        small += ["--only", 1]
    result = harness("run", path, *small)
    assert result.exit_code == 0, result.output
    assert set(load_results()["status"]) == {"ok"}


@pytest.mark.parametrize("block", [block for block in YAML if not block.is_suite], ids=str)
def test_a_part_of_a_suite_is_valid(block, tmp_path):
    part, _ = parse(block.code)
    if isinstance(part, list):
        part = {"methods": part}
    elif "kind" in part:
        part = {"methods": [part]}
    elif "network" in part:
        part = {"methods": [{"kind": "undefended"} | part]}
    suite = {
        "name": "part",
        "dataset": {"kind": "digits"},
        "threat_model": {"kind": "linf_ball", "budgets": [0.1]},
        "methods": [{"kind": "erm"}],
    }
    (path := tmp_path / "suite.yaml").write_text(json.dumps(suite | part), encoding="utf-8")
    for file in SuiteFile.read(path).by_threat():
        read_suite(file)


def test_the_registered_method(project):
    (project.folder / "vote.py").write_text(blocks("docs/plugins.md", "python")[2], "utf-8")
    assert project.run("{kind: neighbour_vote, distance: 6}", plugins="[vote.py]").exit_code == 0
    assert project.rows(budget=2)[0]["certified"] > 0.5
    assert "https://example.org/paper.pdf" in project.row_pages()
    assert "https://example.org/code" in project.row_pages()
    assert "still votes" in Method.kinds["neighbour_vote"].model_fields["distance"].description


def test_the_report_from_python(stand_ins, monkeypatch):
    monkeypatch.setattr("harness.reporting.suite.AUDIT", SMALL_AUDIT)
    exec(blocks("docs/report.md", "python")[0], names := {})
    assert names["page"].resolve() == stand_ins.resolve() / "report/site/report.html"
    assert set(load_results("report")["status"]) == {"ok"}


SCRIPTS = {
    page.name: script
    for page in MANUAL
    if (
        script := "".join(
            block.code
            for block in BLOCKS
            if block.name.startswith(f"{page.name}:")
            and block.language in SHELLS
            and block.name not in RUN
        )
    )
}


@pytest.mark.parametrize("page", SCRIPTS)
def test_the_commands_run(page, stand_ins, project, monkeypatch):
    """In a page's order, in an empty folder, on fewer examples and with a small audit."""
    monkeypatch.setattr("harness.reporting.suite.AUDIT", SMALL_AUDIT)
    np.savez("features.npz", **project.arrays)
    Path("my-benchmark.yaml").write_text(blocks("docs/suites.md", "yaml")[0], "utf-8")
    lines = (f"{i}\t{i // 50}\t{i // 50}\t0.5\t1\t1.0\n" for i in range(0, 50_000, 100))
    Path("my.log").write_text("idx\tlabel\tpredict\tradius\tcorrect\ttime\n" + "".join(lines))
    patients = pd.read_csv("patients.csv")
    model = LogisticRegression().fit(patients[["age", "dose"]], patients["outcome"])
    skops.io.dump(model, "model.skops")

    small = "--limit", 40, "--set", f"methods.*.audit={json.dumps(SMALL_AUDIT)}"
    script = SCRIPTS[page].replace("\\\n", " ")
    found = list(commands(script))
    assert len(found) == len(script.splitlines())
    for words in found:
        words = [str(next(Path().glob(word))) if "*" in word else word for word in words]
        result = harness(*words, *small * (words[0] in ("run", "replay")))
        assert result.exit_code == 0 and result.output, (words, result.output)


def test_the_manual_is_short():
    assert sum(len(PAGES[page.name].split()) for page in MANUAL) <= 45_000


def test_the_saved_outputs(stand_ins):
    (source, labels), (target, _) = blobs(200), blobs(200, seed=1)
    arrays = {"source_features": source, "source_logits": source[:, :3], "source_labels": labels}
    arrays |= {"target_features": target, "target_logits": target[:, :3]}
    exec(blocks("docs/unlabeled_target.md", "python")[0], arrays)
    [words] = commands(blocks("docs/unlabeled_target.md", "sh")[0])
    assert harness(*words, "--set", "threat_model.critics={epochs: 2}").exit_code == 0
    assert set(load_results()["basis"]) == {"conditional"}
