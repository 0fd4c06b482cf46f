"""Plants wrong labels in the digits, and sees whether the witnesses' tables point at them."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.datasets import load_digits
from tabulate import tabulate

from harness import run_suite
from harness.results.store import open_results

PLANTED = 0.1  # of the training labels
METHODS = [{"kind": "knn_vote", "k": 1}, {"kind": "knn_vote", "k": 5}, {"kind": "exact_ridge"}]


def main() -> None:
    x, y = load_digits(return_X_y=True)
    random = np.random.default_rng(0)
    test, train = np.split(random.permutation(len(y)), [200])
    planted = random.random(len(train)) < PLANTED
    labels = (y[train] + planted * random.integers(1, 10, len(train))) % 10
    with TemporaryDirectory() as name:
        folder = Path(name)
        np.savez(folder / "d.npz", x_train=x[train], y_train=labels, x_test=x[test], y_test=y[test])
        suite = {"name": "planted", "dataset": {"kind": "arrays", "path": "d.npz"}}
        suite |= {"threat_model": {"kind": "label_flips", "budgets": [1]}, "methods": METHODS}
        (folder / "suite.yaml").write_text(json.dumps(suite))
        run_suite(folder / "suite.yaml", folder)
        rows = [
            [record.method, record.written, shown.title, f"{sum(found)} of {len(found)}"]
            for record in open_results(folder)[0].records
            for shown in record.summary.examples[1:]
            for found in [[planted[int(row[0])] for row in shown.table.rows]]
        ]
    print(tabulate(rows, ["method", "", "table", "planted among those listed"], "github"))


if __name__ == "__main__":
    main()
