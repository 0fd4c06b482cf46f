"""A release's CIFAR-10 label-flip suite from stored features, on its code and on today's.

Today's audits at least 50 examples on every row, and leaves out `sampled_label_smoothing`. Both
sides start from an empty cache. It needs Linux and the repository's history.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from ruamel.yaml import YAML

from harness.data.dataset import in_data_dir
from harness.results.store import open_results

ROOT = Path(__file__).parents[1]
FOLDERS = "leaderboard", "methods", "suites", "threat_models"


def with_larger_audits(suite: dict) -> dict:
    rows = [row for row in suite["methods"] if row["kind"] != "sampled_label_smoothing"]
    audits = {row["kind"]: {"examples": 50} for row in rows if "audit" in row}
    audits["logistic_regression"]["refits"] = 500  # as the suite has it today
    return suite | {"methods": [row | {"audit": audits.get(row["kind"], {})} for row in rows]}


def cost(checkout: Path, suite: dict, features: Path) -> float:
    """Runs the suite on that checkout's code, and returns the seconds of processor time."""
    with TemporaryDirectory() as name:
        package = shutil.copytree(checkout / "harness", Path(name, "harness"))
        for folder in FOLDERS:
            shutil.copytree(checkout / folder, package / folder)
        suite = suite | {"dataset": {"kind": "arrays", "path": str(features.absolute())}}
        Path(name, "suite.yaml").write_text(json.dumps(suite | {"features": suite["features"][1:]}))
        command = sys.executable, "-m", "harness", "run", "suite.yaml", "--device=cpu"
        own = os.environ | {"HARNESS_CACHE_DIR": f"{name}/cache", "PYTHONPATH": name}
        _, status, usage = os.wait4(subprocess.Popen(command, cwd=name, env=own).pid, 0)
        if status:
            sys.exit(os.waitstatus_to_exitcode(status))
        for record in open_results(Path(name, "results"))[0].records:
            print(f"{record.method}: {record.seconds:.0f} s, {record.audit['examples']} audited")
    seconds = usage.ru_utime + usage.ru_stime
    print(f"{seconds:.0f} s of processor time, peak {usage.ru_maxrss / 2**20:.1f} GiB", flush=True)
    return seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    default = in_data_dir(Path("cifar10_dinov2s_112.npz"))
    parser.add_argument("features", nargs="?", default=default, type=Path, help="an .npz file")
    parser.add_argument("--release", default="f2c142b", help="a commit")
    options = parser.parse_args()
    with TemporaryDirectory() as release:
        archive = subprocess.check_output(["git", "archive", options.release], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=release, check=True)
        suite = YAML(typ="safe").load(Path(release, "suites/cifar_labelflip.yaml"))
        before = cost(Path(release), suite, options.features)
    after = cost(ROOT, with_larger_audits(suite), options.features)
    print(f"{after / before:.2f} of the release's time (target: 0.5)")
