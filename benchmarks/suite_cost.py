"""The main suite of a release on that release's code, against today's suite on today's code.

Both get the stored features, and start from an empty cache. It compares their processor time or,
with `--waits`, how often they wait for a simulated GPU. It needs Linux and the git history.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from ruamel.yaml import YAML

from harness.results.store import open_results
from harness.suite.file import SuiteFile, find_suite
from harness.suite.plan import make_plan

ROOT = Path(__file__).parents[1]
FOLDERS = "leaderboard", "methods", "published", "suites", "threat_models"
COUNTS = "k", "parts", "validation", "examples", "refits"  # keys that shrink with the data
COUNTING = """
from harness.cli import app
from simulated_cuda import simulated_cuda
with simulated_cuda() as gpu:
    app(["run", "suite.yaml", "--device=cuda:0"], standalone_mode=False)
print(*(f"{count:,} waits at {line}" for line, count in gpu.waits.most_common(12)), sep="\\n")
open("waits", "w").write(str(gpu.waits.total()))
"""


def shrunk(value: object, factor: int, counts: bool = False) -> object:
    if isinstance(value, dict):
        return {key: shrunk(item, factor, counts or key in COUNTS) for key, item in value.items()}
    if isinstance(value, list):
        return [shrunk(item, factor, counts) for item in value]
    return value // factor if counts else value


def save_features(path: Path, factor: int) -> None:
    job = make_plan(SuiteFile.read(find_suite("cifar_labelflip"))).jobs[0]
    arrays = {}
    for name, split in job.source.load(job.seed).data.splits.items():
        kept = split[: len(split) // factor]
        arrays |= {f"x_{name}": kept.x.numpy(), f"y_{name}": kept.y.numpy()}
    np.savez(path, **arrays)


def cost(checkout: Path, features: Path, factor: int, waits: bool) -> float:
    """Runs that checkout's suite on its code. Returns its waits, or seconds of processor time."""
    suite = shrunk(YAML(typ="safe").load(checkout / "suites/cifar_labelflip.yaml"), factor)
    suite["dataset"] |= {"kind": "arrays", "path": str(features)}
    with TemporaryDirectory() as name:
        package = shutil.copytree(checkout / "harness", Path(name, "harness"))
        for folder in FOLDERS:
            shutil.copytree(checkout / folder, package / folder)
        Path(name, "suite.yaml").write_text(json.dumps(suite | {"features": suite["features"][1:]}))
        words = (
            ["-c", COUNTING] if waits else ["-m", "harness", "run", "suite.yaml", "--device=cpu"]
        )
        own = {"HARNESS_CACHE_DIR": f"{name}/cache", "PYTHONPATH": f"{name}:{ROOT / 'tests'}"}
        process = subprocess.Popen([sys.executable, *words], cwd=name, env=os.environ | own)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(os.waitstatus_to_exitcode(status))
        for record in open_results(Path(name, "results"))[0].records:
            said = f"{record.verdict.status} in {record.seconds:.0f} s"
            print(f"{record.method}: {said}, {record.audit['examples']} audited", flush=True)
        return int(Path(name, "waits").read_text()) if waits else usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", default="cc1bd13", help="a commit")
    parser.add_argument("--waits", action="store_true")
    parser.add_argument("--shrink", default=1, type=int, help="divides the data and the audit")
    options = parser.parse_args()
    with TemporaryDirectory() as release:
        archive = subprocess.check_output(["git", "archive", options.release], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=release, check=True)
        save_features(features := Path(release, "features.npz"), options.shrink)
        given = features, options.shrink, options.waits
        before, after = (cost(checkout, *given) for checkout in (Path(release), ROOT))
    unit, target = ("waits", "0.1") if options.waits else ("seconds", "0.33")
    print(f"{after:,.0f} {unit} against {before:,.0f}: {after / before:.2f} (target: {target})")
