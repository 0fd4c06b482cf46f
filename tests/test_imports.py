"""Imports run methods -> threat models -> core, and the site reads records alone."""

import ast
import subprocess
import sys
from importlib import import_module

import pytest
from public_api import shown_names

from support import ROOT

PUBLIC = ("harness", "harness.threat_models", "harness.methods")
OUTSIDE_THE_CORE = ("harness.methods", "harness.threat_models", "harness.leaderboard")
RECORDS = ("harness.results", "harness.errors")
RECORDS += tuple(f"harness.utils.{name}" for name in ("files", "intervals", "own_files"))
THREAT_FOLDERS = [f"threat_models/{f.parent.name}" for f in ROOT.glob("threat_models/*/threat.py")]
# What people call, which puts the layers together.
FRONT_DOORS = ("harness/cli", "harness/reporting", "harness/submitting", "harness/api.py")


def imported(source):
    """The dotted name of everything that `source` imports from this project, wherever it does."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "a relative import would escape this check"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            continue
        yield from (name for name in names if within(name, "harness"))


def within(name, *packages):
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


def public(name, *packages):
    package, _, last = name.rpartition(".")
    return package in packages and last in import_module(package).__all__


def written_as_an_outsider(folder):
    own = "harness." + folder.replace("/", ".")
    packages = PUBLIC if folder == "examples" else ["harness"]
    return lambda name: within(name, own) or public(name, *packages)


RULES = {
    "harness": lambda name: not within(name, *OUTSIDE_THE_CORE),
    "threat_models": lambda name: not within(name, "harness.methods", "harness.leaderboard"),
    "methods": lambda name: within(name, "harness.methods") or public(name, *PUBLIC),
    "leaderboard": lambda name: within(name, "harness.leaderboard", *RECORDS),
} | {folder: written_as_an_outsider(folder) for folder in ("examples", *THREAT_FOLDERS)}


@pytest.mark.parametrize("folder", RULES)
def test_a_folder_imports_only_what_it_may(folder):
    files = {file.relative_to(ROOT).as_posix(): file for file in (ROOT / folder).rglob("*.py")}
    found = [
        (path, name)
        for path, file in files.items()
        if not path.startswith(FRONT_DOORS)
        for name in imported(file.read_text(encoding="utf-8"))
    ]
    assert found and [(path, name) for path, name in found if not RULES[folder](name)] == []


@pytest.mark.parametrize(
    ("folder", "line"),
    [
        ("harness", "from harness import methods"),
        ("threat_models", "def late():\n    import harness.methods.votes"),
        ("methods", "from harness.contracts.method import Method"),
        ("methods", "from harness import store"),
        ("leaderboard", "from harness.threat_models import L2Ball"),
        ("threat_models/strategic_costs", "from harness.threat_models.ball import rays"),
    ],
)
def test_an_import_the_wrong_way_is_caught(folder, line):
    assert [RULES[folder](name) for name in imported(line)] == [False]


@pytest.mark.parametrize("package", PUBLIC)
def test_every_public_name_is_there_and_in_the_manual(package):
    module, shown = import_module(package), shown_names(ROOT)
    assert [name for name in module.__all__ if not hasattr(module, name)] == []
    assert [name for name in module.__all__ if name not in shown] == []


def test_the_site_is_built_without_torch():
    code = "import sys, harness.leaderboard.site; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
