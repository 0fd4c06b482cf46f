"""Every GPU test and every benchmark of the device, in one command and ten minutes at most.

It needs no network and no data: inputs are synthetic or stored, and weights are random. The tests
need pytest, and the comparison with the toolbox needs the extra `benchmark`. `--device cpu` tries
the benchmarks at a small size.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from tabulate import tabulate

HERE = Path(__file__).resolve().parent
SECONDS = 600  # a step may take twice its equal share of what is left


def write_classes(path: Path, shape: tuple[int, ...], n: int, dtype: type) -> None:
    """Writes ten classes that overlap a little, with a fifth as many test examples."""
    generator, arrays = np.random.default_rng(0), {}
    means = generator.integers(96, 128, (10, *shape), np.uint8)
    for name, count in (("train", n), ("test", n // 5)):
        y = generator.integers(10, size=count)
        x = means[y] + generator.integers(0, 128, (count, *shape), np.uint8)
        arrays |= {f"x_{name}": x.astype(dtype), f"y_{name}": y}
    np.savez(path, **arrays)


def steps(folder: Path, device: str) -> dict[str, list[object]]:
    small = device == "cpu"
    write_classes(features := folder / "features.npz", (384,), 12_000 if small else 50_000, float)
    network = {"kind": "cnn", "train": {"kind": "gaussian", "epochs": 2}}
    method = {"kind": "gaussian_smoothing", "sigma": 0.5, "n": 10**4 if small else 10**5}
    suite = {
        "name": "smoothing",
        "dataset": {"kind": "blobs", "shape": [1, 28, 28], "n_test": 2 if small else 20},
        "threat_model": {"kind": "l2_ball", "budgets": [0.25, 0.5, 1]},
        "methods": [method | {"network": network}],
    }
    (smoothing := folder / "smoothing.yaml").write_text(json.dumps(suite))
    main = ["cifar_labelflip", *(["--limit", 100, "--set", "audit.examples=2"] if small else [])]
    found = {
        "ridge certificates": [HERE / "ridge_speed.py", features],
        "critics": [HERE / "critic_speed.py", features],
        "linear heads": [HERE / "linear_head_speed.py", features],
        "the toolbox": [HERE / "smoothing_speed.py", smoothing, "--baseline", 2],
        "bare forward loops": [HERE / "forward_speed.py"],
        "the main suite (target: 20 s on an H100)": ["-m", "harness", "run", *main],
    }
    if not find_spec("art"):
        print("The Adversarial Robustness Toolbox is not installed, so its step is left out.")
        del found["the toolbox"]
    tests = {} if small else {"tests": ["-m", "pytest", "-q", "-m", "gpu", HERE.parent / "tests"]}
    return tests | {name: [*step, "--device", device] for name, step in found.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--only", default="", help="Run the steps with this in their name.")
    options, deadline = parser.parse_args(), time.monotonic() + SECONDS
    if options.device == "cuda":
        if not torch.cuda.is_available():
            sys.exit("There is no CUDA device here. `--device cpu` runs smaller benchmarks.")
        print(torch.cuda.get_device_name())
    rows = []
    with TemporaryDirectory() as folder:
        own = os.environ | {"HARNESS_CACHE_DIR": folder, "HF_HUB_OFFLINE": "1"}
        chosen = [s for s in steps(Path(folder), options.device).items() if options.only in s[0]]
        for done, (name, step) in enumerate(chosen):
            print(f"\n== {name}", flush=True)
            command, started, outcome = [sys.executable, *map(str, step)], time.monotonic(), "ok"
            allowed = (deadline - started) * min(2 / (len(chosen) - done), 1)
            try:
                subprocess.run(command, cwd=folder, env=own, timeout=allowed, check=True)
            except subprocess.SubprocessError as error:
                outcome = (
                    "out of time" if isinstance(error, subprocess.TimeoutExpired) else "failed"
                )
            rows.append([name, round(time.monotonic() - started), outcome])
    print("", tabulate(rows, ["step", "seconds", "outcome"], "github"), sep="\n")
    sys.exit(any(outcome != "ok" for *_, outcome in rows))


if __name__ == "__main__":
    main()
