"""Where a method's paper and source are."""

import re
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

BUILT_IN = re.compile(r"harness\.methods\.\w+\.(\w+)")


def host(address: str) -> str:
    """The host of a web address. It is empty for any other text, which must not become a link."""
    parts = urlsplit(address) if re.fullmatch(r"https?://[\w.-]+(/[!-~]*)?", address) else None
    return parts.netloc if parts else ""


def source_file(module: str) -> Path | None:
    """The installed file of a built-in method. Its package is not imported, as that loads torch."""
    found, spec = BUILT_IN.fullmatch(module), find_spec("harness.methods")
    if not (found and spec and spec.origin):
        return None
    # In any family's folder, as a stored record may be older than the folders.
    paths = sorted(Path(spec.origin).parent.glob(f"*/{found[1]}.py"))
    return min(paths, key=lambda path: path.parent.name != module.split(".")[2], default=None)
