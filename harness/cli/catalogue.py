"""`harness list`: prints the installed kinds and the bundled suites."""

from rich.table import Column

from harness.cli.tables import plain_table, terminal
from harness.contracts.kinds import Kind
from harness.contracts.method import Method
from harness.contracts.threat import ThreatModel
from harness.data import Dataset
from harness.results.records import format_settings
from harness.suite.file import SuiteFile, bundled_suites
from harness.utils.plugins import load_installed


def print_catalogue() -> None:
    load_installed()
    console = terminal()
    first: list[type[Kind]] = [ThreatModel, Method, Dataset]
    for family in dict.fromkeys([*first, *Kind.families]):
        table = plain_table(Column(family.family.capitalize(), no_wrap=True), "", "Keys")
        for kind, member in sorted(family.kinds.items()):
            table.add_row(kind, _about(member), _keys(member))
        console.print(table, "")
    table = plain_table(Column("Suite", no_wrap=True), "")
    for name, path in bundled_suites().items():
        table.add_row(name, SuiteFile.read(path).content.get("description", "").strip())
    console.print(table)


def _about(member: type[Kind]) -> str:
    claims = {}
    if issubclass(member, Method):
        declared = member.declaration
        claims = {
            "Certifies": [threat.kind for threat in declared.certifies],
            "Defends": [threat.kind for threat in declared.defends],
            "Uses": sorted(declared.uses),
        }
    stated = (f"{verb} {', '.join(names)}." for verb, names in claims.items() if names)
    return " ".join([member.summary(), *stated])


def _keys(member: type[Kind]) -> str:
    def show(name: str) -> str:
        field = member.model_fields[name]
        default = field.get_default(call_default_factory=True)
        if field.is_required() or default is None:
            return f"{name} (required)" if field.is_required() else name
        return format_settings({name: default.kind if isinstance(default, Kind) else default})

    return ", ".join(map(show, member.model_fields))
