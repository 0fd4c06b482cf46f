"""Describes how a record was made. It is published, so it holds no local paths."""

import json
import re
import shlex
import subprocess
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import distribution, version
from pathlib import Path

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
    """The command that reruns only this row."""
    file, entry = plan.file, job.entry
    row = {"kind": entry.method.kind, **entry.params(defaults=False)}
    if entry.audit != plan.suite.audit:
        row["audit"] = entry.audit.model_dump()
    # Keep each file's name, and drop its hash.
    methods = re.sub(r'@[0-9a-f]{12}"', '"', json.dumps([row], ensure_ascii=False))
    changes = [
        re.sub(r"[^\s=,:{\[]*[/\\]", "", override.text)
        for override in file.overrides
        if not override.text.startswith("methods")
    ]
    flags = [word for change in [*changes, f"methods={methods}"] for word in ("--set", change)]
    limit = ["--limit", str(job.source.limit)] if job.source.limit else []
    return shlex.join(["harness", "run", file.path.name, *limit, *flags])
