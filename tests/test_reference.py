"""Every key that a suite can write is described: in the schema, and in docs/reference.md."""

import ast
import re

import pytest

from harness.contracts.kinds import Declared, Kind
from harness.features.step import Step
from harness.leaderboard.manual import anchor_of
from harness.suite.reference import COMMAND, reference
from harness.suite.schema import suite_schema
from harness.utils.plugins import load_installed
from support import ROOT

STARTERS = sorted(
    file for folder in ("harness", "threat_models") for file in (ROOT / folder).rglob("*.py.jinja")
)


def keep_built_in_kinds(patch):
    load_installed()
    families = [family for family in Kind.families if family.__module__.startswith("harness.")]
    patch.setattr(Kind, "families", families)
    for family in families:
        own = {k: m for k, m in family.kinds.items() if m.__module__.startswith("harness.")}
        patch.setattr(family, "kinds", own)


def undescribed(schema):
    """A family's definition has its properties under `else`: a name alone stands under `then`."""
    return [
        f"{name}.{key}"
        for name, definition in {"suite": schema, **schema["$defs"]}.items()
        for part in (definition, definition.get("else", {}))
        for key, own in part.get("properties", {}).items()
        if not own.get("description", "").strip()
    ]


def test_every_key_has_a_description(monkeypatch):
    keep_built_in_kinds(monkeypatch)
    schema = suite_schema()
    assert {"AuditLimits", "Critics", "Distribution", "KnnVote"} <= schema["$defs"].keys()
    assert undescribed(schema) == [], "put a docstring on the line after each of these fields"


def test_a_key_without_a_description_is_found(monkeypatch):
    keep_built_in_kinds(monkeypatch)

    class Inner(Declared):
        bare: int = 0

    class Partly(Step, kind="partly"):
        said: Inner = Inner()
        """This one is described."""
        unsaid: int = 0  # a comment does not count

    class Redeclared(Partly, kind="redeclared"):
        said: Inner = Inner(bare=1)

    missing = {"Inner.bare", "Partly.unsaid", "Redeclared.said", "Redeclared.unsaid"}
    assert set(undescribed(suite_schema())) == missing


def test_the_page_is_current():
    class Stranger(Step, kind="stranger"):
        """A plugin's kind, which stays off the page."""

    current = (ROOT / "docs/reference.md").read_text("utf-8") == reference()
    assert current, f"docs/reference.md is out of date. Run: {COMMAND}"


def test_the_page_has_every_key_and_its_links_lead_somewhere(monkeypatch):
    keep_built_in_kinds(monkeypatch)
    page = reference()
    for definition in suite_schema()["$defs"].values():
        for key, own in definition.get("properties", {}).items():
            assert " ".join(own["description"].split()) in page, key
    anchors = list(map(anchor_of, re.findall("(?m)^#+ (.*)", page)))
    assert len(set(anchors)) == len(anchors)
    assert set(re.findall(r"\]\(#(.*?)\)", page)) <= set(anchors)


@pytest.mark.parametrize("file", STARTERS, ids=lambda file: f"{file.parent.name}/{file.name}")
def test_a_starter_describes_its_parameters(file):
    tree = ast.parse(re.sub(r"\{\{.*?\}\}", "name", file.read_text("utf-8")))
    for body in (node.body for node in tree.body if isinstance(node, ast.ClassDef)):
        for field, after in zip(body, [*body[1:], None], strict=True):
            if isinstance(field, ast.AnnAssign) and "ClassVar" not in ast.unparse(field.annotation):
                described = isinstance(after, ast.Expr) and isinstance(after.value, ast.Constant)
                assert described, f"put a docstring on the line after '{field.target.id}'"
