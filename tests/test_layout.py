"""The folders: few loose modules, no import cycle, and a wheel that holds them all."""

import ast
import tomllib
from collections import Counter
from graphlib import TopologicalSorter

from support import ROOT

TOP_LEVEL = ("leaderboard", "methods", "suites", "threat_models")
# Each part of the core may import only those before it.
LAYERS = [
    *("errors", "utils", "results", "contracts", "data", "networks", "features", "audit"),
    *("suite", "running", "submitting", "reporting", "api", "cli", "__main__"),
]


def module_name(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return ".".join(parts if parts[0] == "harness" else ("harness", *parts)).removesuffix(
        ".__init__"
    )


def files(pattern):
    return [file for folder in ("harness", *TOP_LEVEL) for file in (ROOT / folder).rglob(pattern)]


def import_graph():
    """Every import counts: inside a function, and under TYPE_CHECKING too."""
    modules = {module_name(file): file for file in files("*.py")}
    graph = {name: set() for name in modules}
    for name, file in modules.items():
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.ImportFrom):
                inner = (f"{node.module}.{alias.name}" for alias in node.names)
                graph[name] |= {each if each in modules else node.module for each in inner}
            elif isinstance(node, ast.Import):
                graph[name] |= {alias.name for alias in node.names}
    return {name: imported & modules.keys() for name, imported in graph.items()}


def test_the_core_has_few_loose_modules():
    assert len(list((ROOT / "harness").glob("*.py"))) <= 8


def test_there_is_no_import_cycle():
    graph = import_graph()
    assert "harness.contracts.method" in graph["harness.contracts.trial"]
    TopologicalSorter(graph).prepare()  # raises CycleError, with the cycle


def test_the_core_s_folders_import_one_way():
    def layer(name):
        part = [*name.split("."), "api"][1]  # `harness` itself gives every layer's public names
        return None if part in TOP_LEVEL else LAYERS.index(part)

    upwards = [
        (name, other)
        for name, imported in import_graph().items()
        for other in imported
        if None not in (layer(name), layer(other)) and layer(other) > layer(name)
    ]
    assert upwards == []


def test_pyproject_lists_every_folder():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]
    shipped = ["*.py", *settings["package-data"]["*"]]
    folders = {module_name(file.with_name("__init__.py")) for p in shipped for file in files(p)}
    folders |= {"harness.docs", "harness.published"}
    assert folders == set(settings["packages"]), "correct `packages` in pyproject.toml"


def test_no_two_classes_share_a_name():
    trees = (ast.parse(file.read_bytes()) for file in files("*.py"))
    names = Counter(n.name for tree in trees for n in ast.walk(tree) if isinstance(n, ast.ClassDef))
    assert names["Trial"] == 1 and [name for name, count in names.items() if count > 1] == []


def test_the_runner_and_the_checks_know_no_base_class_of_threat_models():
    for name, imported in import_graph().items():
        if name.startswith(("harness.running", "harness.submitting")):
            assert [other for other in imported if "audit.per_" in other] == [], name
