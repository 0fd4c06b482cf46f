"""Three label-flip methods on features of ImageNet's size, under a cap on memory (Linux).

The synthetic data has 1,281,167 rows of 384 features, in 1,000 classes. It needs 25 GB of disk.
"""

import json
import os
import resource
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

ROWS, TESTS, WIDTH, CLASSES = 1_281_167, 1000, 384, 1000
CAP = 6 * 2**30
METHODS = [
    {"kind": "exact_ridge", "l2": 10_000.0},
    {"kind": "knn_vote", "k": 1000},
    {"kind": "partition_vote", "parts": 500},
]


def write_features(path: Path) -> None:
    generator = np.random.default_rng(0)
    means, arrays = generator.standard_normal((CLASSES, WIDTH), np.float32), {}
    for name, count in (("train", ROWS), ("test", TESTS)):
        y = generator.integers(CLASSES, size=count)
        x = 1.5 * generator.standard_normal((count, WIDTH), np.float32) + means[y]
        arrays |= {f"x_{name}": x.astype(np.float16), f"y_{name}": y}
    np.savez(path, **arrays)


def run(folder: Path, method: dict[str, object]) -> str:
    suite = {
        "name": "large",
        "dataset": {"kind": "arrays", "path": "features.npz"},
        "features": [{"kind": "normalize"}],
        "threat_model": {"kind": "label_flips", "budgets": [0, 10, 100]},
        "audit": {"examples": 2},
        "methods": [method],
    }
    (folder / "suite.yaml").write_text(json.dumps(suite))
    started, peak = time.perf_counter(), 0
    process = psutil.Popen(
        [sys.executable, "-m", "harness", "run", "suite.yaml", "--device", "cpu"],
        cwd=folder,
        env=os.environ | {"HARNESS_CACHE_DIR": str(folder / "cache")},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP)),
    )
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            memory = process.memory_info()
            peak = max(peak, memory.rss - memory.shared)  # pages of files can be given back
        time.sleep(0.1)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, "harness run")
    return f"{method['kind']}: {time.perf_counter() - started:.0f} s, {peak / 2**30:.1f} GiB"


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        write_features(Path(name, "features.npz"))
        print(*[run(Path(name), method) for method in METHODS], sep="\n")
