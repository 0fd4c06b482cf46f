"""Describes how a record was made. It is published, so it holds no local paths."""

import json
import shlex
import subprocess
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import distribution, version
from pathlib import Path
from typing import Any

from harness.contracts.kinds import find_parts, paths_in
from harness.data import Dataset
from harness.suite.file import bundled_suites
from harness.suite.overrides import read_value
from harness.suite.plan import Job, Plan

DISTRIBUTION = "threat-harness"


def provenance(plan: Plan, job: Job, worker: dict[str, str]) -> dict[str, str]:
    return {
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "harness": _version(DISTRIBUTION),
        "commit": _commit(),
        **worker,
        "data": job.data_digest,
        "source": job.code,
        "command": _command(plan, job),
    }


def has_open_data(plan: Plan, job: Job) -> bool:
    """Whether the data set is one of the harness's own, or that of a bundled suite."""
    file = plan.file
    changed = any(override.text.startswith("dataset") for override in file.overrides)
    bundled = file.path in bundled_suites().values() and not changed
    return bundled or all(
        type(part).__module__.startswith("harness.") and not (paths_in(part) or part.is_private)
        for part in find_parts(Dataset, job.source.entry.dataset)
    )


_version = cache(version)


@cache
def _commit() -> str:
    """The git commit of this checkout, or of the repository that pip installed from."""
    checkout = Path(__file__).parents[2]
    if (checkout / ".git").exists():
        command = "git describe --always --dirty --abbrev=12 --exclude=*"
        found = subprocess.run(command, shell=True, cwd=checkout, capture_output=True, text=True)
        return found.stdout.strip() or "unknown"
    origin = json.loads(distribution(DISTRIBUTION).read_text("direct_url.json") or "{}")
    return str(origin.get("vcs_info", {}).get("commit_id", "unknown"))[:12]


def _command(plan: Plan, job: Job) -> str:
    """The command that runs only this row, from the same working folder."""
    file = plan.file
    bundled = file.path in bundled_suites().values()
    words = [file.path.stem if bundled else _public(str(file.path.absolute()))]
    words += ["--limit", str(job.source.limit)] if job.source.limit else []
    for override in file.overrides:
        key, _, written = override.text.partition("=")
        value = read_value(written)  # in which the paths of files are absolute
        public = _public(value)
        words += ["--set", override.text if public == value else f"{key}={json.dumps(public)}"]
    return shlex.join(["harness", "run", *words, "--only", str(job.row)])


def _public(value: Any) -> Any:
    """Makes paths start at the working folder. One that lies elsewhere loses its folder."""
    if isinstance(value, dict):
        return {key: _public(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_public, value))
    if not (isinstance(value, str) and (path := Path(value)).is_absolute()):
        return value
    inside = path.is_relative_to(Path.cwd())
    return path.relative_to(Path.cwd()).as_posix() if inside else f"FOLDER/{path.name}"
