"""What `harness run` costs beside the methods that it runs, and how it scales (Linux).

Each figure is of whole processes, from an empty cache. Use an idle machine with two cores or more.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

METHOD = {
    "kind": "gaussian_smoothing",
    "sigma": 0.25,
    "network": {"kind": "mlp", "hidden": [256], "train": {"kind": "gaussian", "epochs": 2}},
}
# A run that ends by printing its time in `import torch` and in the method's own calls.
WATCHED = """
import atexit, time
spent = -time.perf_counter()
import torch
spent += time.perf_counter()
from harness.cli import app
from harness.methods.gaussian.gaussian_smoothing import SmoothedModel

def watch(name):
    call = getattr(SmoothedModel, name)
    def watched(*arguments):
        global spent
        spent -= time.perf_counter()
        result = call(*arguments)
        spent += time.perf_counter()
        return result
    setattr(SmoothedModel, name, watched)

watch("__init__"), watch("certify")
atexit.register(lambda: print(spent))
app(["run", "suite.yaml", "--device=cpu"])
"""


def suite(examples: int) -> str:
    return json.dumps(
        {
            "name": "speed",
            "dataset": {"kind": "blobs", "shape": [1, 8, 8], "n_test": examples},
            "threat_model": {"kind": "l2_ball", "budgets": [0.5]},
            "audit": {"examples": 0},
            "methods": [METHOD],
        }
    )


def python(*arguments: object, examples: int = 1) -> tuple[float, float, str]:
    """Runs on one thread. Returns the seconds, the peak megabytes and the output."""
    with TemporaryDirectory() as folder:
        Path(folder, "suite.yaml").write_text(suite(examples))
        own = os.environ | {"HARNESS_CACHE_DIR": folder, "OMP_NUM_THREADS": "1"}
        command, started = [sys.executable, *map(str, arguments)], time.perf_counter()
        with subprocess.Popen(
            command, cwd=folder, env=own, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        ) as process:
            said = process.stdout.read().decode()
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(said)
        return time.perf_counter() - started, usage.ru_maxrss / 1024, said


def run(examples: int, *flags: object) -> tuple[float, float]:
    command = "-m", "harness", "run", "suite.yaml", "--device=cpu", *flags
    return python(*command, examples=examples)[:2]


def typical(*arguments: str) -> float:
    return median(python(*arguments)[0] for _ in range(7))


def main() -> None:
    torch, ours = typical("-c", "import torch"), typical("-m", "harness", "--help")
    library = typical("-c", "import typer; typer.run(lambda: None)", "--help")
    print(f"--help: {ours:.3f} s, {ours / torch:.3f} of `import torch`, {torch:.2f} s (target 0.1)")
    print(f"  an empty Typer program: {library:.3f} s")

    each = (run(150)[0] - run(25)[0]) / 125
    n = 50 * round(40 / each / 50)  # about 50 s with start-up, in an even number of shards
    whole, memory, said = python("-c", WATCHED, examples=n)
    own = whole - float(said.split()[-1])
    print(f"{n} examples: {whole:.1f} s, of which {own:.1f} are neither torch's nor the method's")
    print(f"  the harness's own share: {own / whole:.1%} (target: under 5%)")

    tenth, less = run(n // 10)
    print(f"ten times the examples: {whole / tenth:.1f} times as long (target: at most 11)")
    print(f"  peak memory: {less:.0f} MB, then {memory:.0f} MB")

    two = run(n, "--workers=2", "--threads=1")[0]
    print(f"two workers: {two:.1f} s against {whole:.1f} s, {whole / two:.2f} times (target 1.5)")


if __name__ == "__main__":
    main()
