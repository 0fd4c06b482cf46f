"""Plans a board's own suite with a submission's methods. This imports the submission's code."""

import shutil
from dataclasses import replace
from pathlib import Path

from harness.errors import InputError
from harness.submitting.submission import CODE, sha256
from harness.submitting.verification import Submission
from harness.suite.plan import Plan, make_plan
from harness.utils.cache import digest_files


def plan_again(submission: Submission, weights: Path | None, scratch: Path) -> Plan:
    """Copies its code and weights into `scratch`, which must outlive the plan."""
    manifest, official = submission.manifest, submission.official
    for name, expected in manifest.weights.items():
        if not (weights and (weights / name).is_file()):
            raise InputError(f"it needs {name}. Get it from its author, and give --weights FOLDER.")
        shutil.copyfile(weights / name, scratch / name)
        if sha256(scratch / name) != expected:
            raise InputError(
                f"{weights / name} is not the file that was submitted: its SHA-256 differs."
            )

    def with_paths(value: object) -> object:
        if isinstance(value, dict):
            return {key: with_paths(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(with_paths, value))
        return (
            str(scratch / value) if isinstance(value, str) and value in manifest.weights else value
        )

    # Copies, so that running them leaves nothing in the folder. The board's own are loaded already.
    loaded = [_plugin_hash(path) for path in official.suite.plugins]
    packed = (submission.folder / CODE / name for name in manifest.plugins)
    own = [str(scratch / CODE / path.name) for path in packed if _plugin_hash(path) not in loaded]
    if (submission.folder / CODE).is_dir():
        shutil.copytree(submission.folder / CODE, scratch / CODE)
    content = official.file.content | {"methods": with_paths(manifest.methods)}
    content["plugins"] = [*official.file.content.get("plugins", []), *own]
    return make_plan(replace(official.file, content=content))


def _plugin_hash(plugin: Path) -> str:
    return digest_files(path for path in (plugin, *plugin.rglob("*.py")) if path.is_file())
