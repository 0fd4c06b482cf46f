"""How each label-flip method's time grows with ten times the training set.

A time covers `prepare`, `fit` and certifying 2,000 test examples. Linear growth is a ratio of 10.
"""

from common import THREAT, Setting, load, timed

import harness.methods  # noqa: F401 (registers the kinds)
from harness import Method

TESTS = 2000
METHODS = [
    {"kind": "cluster_vote"},
    {"kind": "spectral_vote", "k": 4500},
    {"kind": "knn_vote", "k": 5000},
    {"kind": "exact_ridge", "l2": 10_000.0},
    {"kind": "smoothed_ridge", "l2": 10_000.0, "q": 0.03},
    {"kind": "partition_vote", "parts": 2000},
    {"kind": "sampled_label_smoothing", "q": 0.8, "samples": 100},
    {"kind": "logistic_regression"},
]
GROWING = ("k", "parts")  # parameters that are in proportion to the training set


def work(setting: Setting, declared: dict[str, object], n: int) -> None:
    scaled = {key: declared[key] * n // 50_000 for key in GROWING if key in declared}
    model = setting.fit(method := Method.model_validate(declared | scaled), n)
    for x in setting.test[:TESTS].split(500):
        if method.declaration.certifies:
            model.certify(x, THREAT)
        else:
            model.predict(x)


if __name__ == "__main__":
    setting = load(__doc__)
    n = len(setting.train)
    for declared in METHODS:
        # The repeat has one more example: on the same data, a vote would reuse its graph.
        small = min(timed(work, setting, declared, n // 10 + more)[0] for more in (0, 1))
        large = timed(work, setting, declared, n)[0]
        ratio = f"{large / small:.1f} times (target: at most 13)"
        print(f"{declared['kind']}: {small:.1f} s, then {large:.1f} s: {ratio}", flush=True)
