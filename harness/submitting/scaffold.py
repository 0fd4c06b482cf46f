"""`harness new-method`: a small plugin that works as it is written."""

import inspect
import json
import keyword
import os
import re
import sys
from importlib.metadata import packages_distributions
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from harness.contracts.method import Method
from harness.contracts.threat import ThreatModel
from harness.errors import InputError, suggest
from harness.suite.entries import read_suite
from harness.suite.file import SuiteFile, bundled_suites, find_suite
from harness.utils.files import check_writable, write_text
from harness.utils.plugins import load_installed

starters = Environment(
    loader=PackageLoader("harness.submitting", "starters"),
    undefined=StrictUndefined,
    keep_trailing_newline=True,
)
starters.filters["yaml"] = lambda value: re.sub(r'"([A-Za-z_][\w.]*)"', r"\1", json.dumps(value))

FIRST_SUITE = "quickstart"  # which a method for its threat model extends by default
TAKEN = {"harness", "test", "tests", "true", "false", "null"}


def new_method(
    name: str, threat_kind: str | None, parent: Path, extends: str | None = None
) -> Path:
    """Writes a new method's plugin, test and suite. Returns their folder."""
    load_installed()
    if not re.fullmatch(r"[a-z][a-z0-9_]*[a-z0-9]", name) or keyword.iskeyword(name):
        raise InputError(f"'{name}' must be a Python module's name, such as my_method.")
    if name in {*Method.kinds, *sys.stdlib_module_names, *packages_distributions(), *TAKEN}:
        raise InputError(f"'{name}' is the name of a method or a module already. Choose another.")
    inherited = SuiteFile.read(find_suite(extends)).content if extends else {}
    if extends:
        threat_kind = _threat_of(extends, threat_kind)
    if threat_kind is None:
        raise InputError("name a board to join with --extends, or else a --threat-model.")
    if threat_kind not in ThreatModel.kinds:
        hint = suggest(threat_kind, ThreatModel.kinds)
        raise InputError(f"unknown threat model '{threat_kind}'. {hint}")
    if (folder := parent / name).exists():
        raise InputError(f"{folder} exists already. Choose another name, or move it.")
    check_writable(folder, "folder")

    threat: type[ThreatModel] = ThreatModel.kinds[threat_kind]
    method = starters.get_template("classifier.py.jinja")
    if (own := Path(inspect.getfile(threat)).with_name("starter.py.jinja")).exists():
        method = starters.from_string(own.read_text(encoding="utf-8"))
    exported = vars(sys.modules["harness.threat_models"]).get(threat.__name__) is threat
    if extends and (path := Path(extends).expanduser()).is_file():
        bundled = path.resolve() in map(Path.resolve, bundled_suites().values())
        extends = path.stem if bundled else Path(os.path.relpath(path, folder)).as_posix()
    extends = extends or (FIRST_SUITE if _threat_of(FIRST_SUITE, None) == threat_kind else "")
    if not (extends or threat.check_suites()):
        raise InputError(
            f"{threat_kind} has no small suite to start from. Name one with --extends."
        )
    terms = {"extends": extends} if extends else threat.check_suites()[0]
    values = {
        "name": name,
        "class_name": name.title().replace("_", "") + "Method",
        "threat": threat,
        "threat_module": "harness.threat_models" if exported else threat.__module__,
        "terms": terms,
        "plugins": [*inherited.get("plugins", []), f"{name}.py"],
    }
    files = {
        f"{name}.py": method,
        f"test_{name}.py": starters.get_template("test.py.jinja"),
        "suite.yaml": starters.get_template("suite.yaml.jinja"),
        "pyproject.toml": starters.get_template("pyproject.toml.jinja"),
    }
    for file, template in files.items():
        write_text(folder / file, template.render(values))
    return folder


def _threat_of(suite: str, wanted: str | None) -> str:
    """The kind of a suite's threat model. Of several, it is the one that is wanted."""
    kinds = []
    for file in SuiteFile.read(find_suite(suite)).by_threat():
        with file.blamed():
            kinds.append(read_suite(file)[0].threat_model.kind)
    if wanted not in (None, *kinds):
        raise InputError(f"{suite} is under {', '.join(kinds)}. Leave out --threat-model {wanted}.")
    return wanted or kinds[0]
