"""Runs a report's suite, and writes its page."""

import io
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from harness.contracts.given import giving
from harness.contracts.threat import ThreatModel
from harness.errors import InputError
from harness.leaderboard.site import REPORT_SUITE, ask_for_report, update_site
from harness.reporting.suite import MODEL, GivenModel, dataset_entry, write_suite
from harness.results.store import Results
from harness.running.request import Request
from harness.running.run import run
from harness.utils.cache import digest
from harness.utils.files import check_writable, write_text
from harness.utils.plugins import load_installed

HEADER = "# Written by `harness report`. Edit it, and run it with `harness run`. Its hash was "


@dataclass(frozen=True)
class Written:
    page: Path
    suite: Path
    boards: list[Results]


def make_report(
    data: Path,
    model: object,
    args: dict[str, Any],
    options: dict[str, Any],
    out: Path,
    limit: int,
    device: str,
) -> Written:
    load_installed()
    check_writable(out, "--out")
    subject, data = GivenModel.of(model, args), data.expanduser().absolute()
    with giving({MODEL: model}):
        suite, reasons = write_suite(data.stem, dataset_entry(data, options, subject), subject)
        _save(suite, path := out / REPORT_SUITE)
        boards, unsuited = run(Request(str(path), out, limit, device=device))
    titles = {ThreatModel.kinds[kind].title: why for kind, why in (unsuited | reasons).items()}
    ask_for_report(out, data.name, titles)
    return Written(update_site(out).with_name("report.html"), path, boards)


def _save(suite: dict[str, Any], path: Path) -> None:
    if path.exists():
        first, _, rest = path.read_text("utf-8", "replace").partition("\n")
        if first != f"{HEADER}{digest(rest)[:8]}.":
            raise InputError(
                f"{path} has been edited, or is your own. Run it with `harness run`, or choose "
                "another --out."
            )
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.sort_base_mapping_type_on_output, yaml.width = False, 120  # type: ignore[assignment]
    yaml.dump(_plain(suite), text)
    write_text(path, f"{HEADER}{digest(text.getvalue())[:8]}.\n{text.getvalue()}")


def _plain(value: object) -> Any:
    """Turns it into JSON's types, except that a key which is a number stays one."""
    if isinstance(value, dict):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return json.loads(json.dumps(value, default=str))
