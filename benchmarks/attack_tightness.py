"""How close the built-in attacks come on models that offer neither attack() nor scores().

Each line is the median, over audited examples, of a reference over the cost of the witness found.
The reference is the exact certificate, or else the cost found with the model's hooks left in.
"""

import argparse
import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from harness import Certificate, Data, Inputs, Method, Model, load_results, register, run_suite
from harness.threat_models import L2Ball, LabelFlips

DIGITS = {
    "dataset": {"kind": "digits"},
    "features": [{"kind": "normalize"}],
    "threat_model": {"kind": "label_flips", "budgets": [0]},
    "audit": {"examples": 30, "refits": 1500},  # 50 replays an example, as by default
}
L2 = {
    "threat_model": {"kind": "l2_ball", "budgets": [1]},
    "audit": {"examples": 30, "queries": 500},
}
BLOBS = L2 | {"dataset": {"kind": "blobs", "shape": [784], "n": 30, "n_classes": 10}}
MNIST = L2 | {"dataset": {"kind": "mnist"}}
MLP = {"kind": "mlp", "train": {"kind": "standard", "epochs": 2}}
CASES: dict[str, tuple[dict[str, Any], dict[str, Any], bool]] = {  # suite, method, is it exact?
    **{
        f"flips: ridge, l2 = {l2:g}": (DIGITS, {"kind": "exact_ridge", "l2": l2}, True)
        for l2 in (0.01, 1.0, 100.0, 1e6)
    },
    **{f"flips: {k} nearest": (DIGITS, {"kind": "knn_vote", "k": k}, True) for k in (15, 100)},
    "flips: cluster_vote": (DIGITS, {"kind": "cluster_vote"}, True),
    "flips: spectral_vote": (DIGITS, {"kind": "spectral_vote", "k": 100}, True),
    "flips: partition_vote": (DIGITS, {"kind": "partition_vote", "parts": 30}, False),
    "flips: logistic": (DIGITS, {"kind": "logistic_regression"}, False),
    "l2: blobs, nearest mean": (BLOBS, {"kind": "linear", "nearest_mean": True}, True),
    "l2: MNIST, nearest mean": (MNIST, {"kind": "linear", "nearest_mean": True}, True),
    "l2: MNIST, logistic": (MNIST, {"kind": "linear"}, True),
    "l2: MNIST, MLP": (MNIST, {"kind": "undefended", "network": MLP}, False),
}


class Hookless(Model):
    def __init__(self, inner: Model) -> None:
        self.inner = inner

    def predict(self, x: Tensor) -> Tensor:
        return self.inner.predict(x)

    def certify(self, x: Tensor, threat: Any) -> Certificate:
        if type(self.inner).certify is Model.certify:
            return Certificate(self.predict(x), torch.zeros(len(x)))
        return self.inner.certify(x, threat)


@register("hookless", certifies=[LabelFlips, L2Ball])
class WithoutHooks(Method):
    """Any method, with only predict() and certify()."""

    base: Method

    def prepare(self, inputs: Inputs) -> Any:
        return self.base.seeded_prepare(inputs)

    def fit(self, train: Data) -> Model:
        return Hookless(self.base.seeded_fit(train))


class LinearModel(Model):
    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self.weight, self.bias = weight.double(), bias.double()

    def logits(self, x: Tensor) -> Tensor:
        return x.flatten(1).double() @ self.weight.T + self.bias

    def predict(self, x: Tensor) -> Tensor:
        return self.logits(x).argmax(1)

    def certify(self, x: Tensor, threat: Any) -> Certificate:
        top, winner = self.logits(x).max(1)
        distances = (top[:, None] - self.logits(x)) / torch.cdist(self.weight, self.weight)[winner]
        return Certificate(winner, distances.scatter(1, winner[:, None], torch.inf).amin(1))


@register("linear", certifies=[L2Ball])
class Linear(Method):
    """Logistic regression or the nearest mean, with the exact distance to the boundary."""

    nearest_mean: bool = False

    def fit(self, train: Data) -> Model:
        from sklearn.linear_model import LogisticRegression

        train = replace(train, x=train.x.flatten(1))
        if self.nearest_mean:
            means = torch.stack([train.x[train.y == c].mean(0) for c in range(train.n_classes)])
            return LinearModel(means, -means.square().sum(1) / 2)
        fit = LogisticRegression(C=0.1, tol=1e-3).fit(train.x, train.y)
        return LinearModel(torch.tensor(fit.coef_), torch.tensor(fit.intercept_))


def audited(suite: dict[str, Any], method: dict[str, Any]) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "suite.yaml"
        path.write_text(json.dumps(suite | {"name": "tightness", "methods": [method]}))
        row = run_suite(path, Path(folder) / "out", limit=300, workers=1, device="cpu").iloc[0]
        assert row["status"] == "ok", row["message"]
        return load_results(Path(folder) / "out", examples=True).query("searched")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a part of the cases' names")
    only = parser.parse_args().only
    for name, (suite, method, exact) in CASES.items():
        if only in name:
            rows = audited(suite, {"kind": "hookless", "base": method})
            least = rows["certified_radius"] + (suite is DIGITS)
            reference = least if exact else audited(suite, method)["attacked_radius"]
            ratio = (reference / rows["attacked_radius"]).fillna(0)
            against = "exact" if exact else "with hooks"
            print(f"{name:26} {ratio.median():.2f}  (mean {ratio.mean():.2f}, against {against})")


if __name__ == "__main__":
    main()
