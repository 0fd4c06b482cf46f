"""How whole jobs grow from 100 to 1,000 classes or groups, on 5,000 training examples."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import timed

from harness import run_suite
from harness.utils.environment import environment

ROWS, TESTS, WIDTH = 5000, 1000, 32
FLIPS = {"kind": "label_flips", "budgets": [0, 1]}
HULL = {"kind": "subpopulation_hull"}
JOBS = [  # what grows, the threat model and the method
    ("classes", FLIPS, {"kind": "smoothed_ridge"}),
    ("groups", HULL, {"kind": "coral"}),
    ("classes", HULL, {"kind": "coral", "steps": 20}),
    ("groups", {"kind": "latent_shift"}, {"kind": "erm"}),
    ("classes", {"kind": "latent_shift"}, {"kind": "erm"}),
]


def seconds(threat: dict, method: dict, classes: int = 2, groups: int = 2) -> float:
    generator, arrays = np.random.default_rng(0), {}
    means, offsets = (generator.normal(size=(count, WIDTH)) for count in (classes, groups))
    for name, count in (("train", ROWS), ("test", TESTS)):
        y, group = (generator.permutation(count) % each for each in (classes, groups))
        x = means[y] + 0.3 * offsets[group] + generator.normal(size=(count, WIDTH))
        arrays |= {f"x_{name}": x.astype(np.float32), f"y_{name}": y, f"group_{name}": group}
    dataset = {"kind": "arrays", "path": "data.npz"}
    suite = {"name": "many", "dataset": dataset, "threat_model": threat, "methods": [method]}
    with TemporaryDirectory() as name, environment(HARNESS_CACHE_DIR=name):
        np.savez(Path(name, "data.npz"), **arrays)
        (path := Path(name, "suite.yaml")).write_text(
            json.dumps(suite | {"audit": {"examples": 2}})
        )
        taken, rows = timed(run_suite, path, Path(name, "results"))
    assert set(rows.status) == {"ok"}
    return taken


if __name__ == "__main__":
    lines = []
    for growing, threat, method in JOBS:
        _, few, many = (seconds(threat, method, **{growing: count}) for count in (3, 100, 1000))
        said = f"{few:.1f} s with 100 {growing}, {many:.1f} s with 1,000: {many / few:.1f} times"
        lines.append(f"{method['kind']} under {threat['kind']}: {said}")
    print(*lines, sep="\n")
