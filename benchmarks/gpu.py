"""Every GPU test, then every benchmark that has a baseline, on synthetic data: no download.

It needs the extras `test` and `benchmark`, and stops after ten minutes. `--device cpu` runs
the benchmarks at a tenth of their size.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from harness.data import Dataset

HERE = Path(__file__).parent
SECONDS = 600


def steps(folder: Path, device: str) -> list[list[object]]:
    scale = 1 if device == "cpu" else 10
    rows = {"kind": "blobs", "shape": [384], "n_classes": 10, "n": 5000 * scale}
    network = {"kind": "cnn", "train": {"kind": "gaussian", "epochs": 2}}
    suites = {
        "ridge": {
            "dataset": rows | {"n_test": 1000 * scale},
            "threat_model": {"kind": "label_flips", "budgets": [0]},
            "methods": [{"kind": "exact_ridge"}],
        },
        "smoothing": {
            "dataset": {"kind": "blobs", "shape": [1, 28, 28], "n_test": 2 * scale},
            "threat_model": {"kind": "l2_ball", "budgets": [0.25, 0.5, 1]},
            "methods": [
                {"kind": "gaussian_smoothing", "sigma": 0.5, "n": 10**4 * scale, "network": network}
            ],
        },
    }
    for name, suite in suites.items():
        (folder / f"{name}.yaml").write_text(json.dumps({"name": name} | suite))
    train = Dataset.model_validate(rows | {"n": max(rows["n"], 12_000)}).read().train
    np.savez(features := folder / "features.npz", x_train=train.x, y_train=train.y)
    benchmarks = [
        [HERE / "ridge_speed.py", folder / "ridge.yaml"],
        [HERE / "smoothing_speed.py", folder / "smoothing.yaml", "--baseline", 2],
        [HERE / "critic_speed.py", features],
        [HERE / "linear_head_speed.py", features],
    ]
    tests = [] if device == "cpu" else [["-m", "pytest", "-q", "-m", "gpu", HERE.parent / "tests"]]
    return tests + [[*each, "--device", device] for each in benchmarks]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    device, deadline = parser.parse_args().device, time.monotonic() + SECONDS
    if device == "cuda":
        if not torch.cuda.is_available():
            sys.exit("There is no CUDA device here. `--device cpu` runs smaller benchmarks.")
        print(torch.cuda.get_device_name())
    failed = []
    with TemporaryDirectory() as folder:
        own = os.environ | {"HARNESS_CACHE_DIR": folder, "HF_HUB_OFFLINE": "1"}
        for step in steps(Path(folder), device):
            name = "the tests" if "pytest" in step else Path(step[0]).stem
            print(f"\n== {name}", flush=True)
            command, left = [sys.executable, *map(str, step)], deadline - time.monotonic()
            try:
                subprocess.run(command, env=own, timeout=left, check=True)
            except subprocess.SubprocessError as error:
                failed.append(f"{name} ({type(error).__name__})")
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
