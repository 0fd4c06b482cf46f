"""The default report against a script that loads the data and the model, and predicts once.

Both are whole processes, start-up included. It needs heart-disease, acs_employment and MNIST in
HARNESS_DATA_DIR, and the extra `test`.
"""

import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import torch
from common import timed
from torch import nn

from harness import Dataset
from harness.data.dataset import in_data_dir

FOREST = """
import pandas, sklearn.ensemble
rows = pandas.read_csv("patients.csv")
x, model = rows.drop(columns=["outcome", "site"]), sklearn.ensemble.RandomForestClassifier(10)
model.fit(x, rows["outcome"]).predict(x)
"""
BOOSTED = """
import lightgbm, pandas
model = lightgbm.Booster(model_file="model.txt")
tables = [pandas.read_parquet(f"{name}.parquet") for name in %r]
for rows in tables[1:]:
    model.predict(rows[model.feature_name()])
"""
NETWORK = """
import numpy, onnxruntime
x = numpy.load("digits.npz")["x_test"]
onnxruntime.InferenceSession("net.onnx").run(None, {"x": x.astype("f4") / 255})
"""
CENSUS = "train.parquet --data test=held.parquet --label employed --group SEX --model model.txt"
CASES = {
    "ten trees on 920 rows": (
        FOREST,
        "patients.csv --label outcome --group site --arg n_estimators=10 "
        "--model sklearn.ensemble.RandomForestClassifier",
    ),
    "LightGBM on 68,785 rows": (BOOSTED % (["train", "held"],), CENSUS),
    "the same, with a target": (
        BOOSTED % (["train", "held", "next"],),
        f"{CENSUS} --target next.parquet",
    ),
    "an ONNX network on 10,000 digits": (NETWORK, "digits.npz --model net.onnx"),
}


def write_tables() -> None:
    options = {"names": [*"abcdefghijklm", "outcome"], "sep": r"[,\s]+", "na_values": ["?", "-9"]}
    files = sorted(in_data_dir(Path("heart-disease")).glob("*processed.*.data"))
    rows = pd.concat(pd.read_csv(f, engine="python", **options).assign(site=f.stem) for f in files)
    rows.assign(outcome=rows["outcome"] > 0).to_csv("patients.csv", index=False)

    old, new = (
        pd.read_parquet(in_data_dir(Path(f"acs_employment/{name}.parquet")))
        for name in ("reference", "analysis")
    )
    old = old.sample(frac=1, random_state=0).reset_index(drop=True)
    parts = {"train": old[:40_000], "held": old[40_000:], "next": new[new["year"] == 2018]}
    for name, rows in parts.items():
        rows.to_parquet(f"{name}.parquet", index=False)
    model = lightgbm.LGBMClassifier(verbose=-1)
    model.fit(parts["train"].loc[:, "AGEP":"RAC1P"], parts["train"]["employed"])
    model.booster_.save_model("model.txt")


def write_network() -> None:
    data = Dataset.model_validate({"kind": "mnist"}).load()
    np.savez("digits.npz", x_test=data.test.x, y_test=data.test.y)
    layers = nn.Conv2d(1, 8, 4, 2), nn.ReLU(), nn.Conv2d(8, 16, 4, 2), nn.ReLU(), nn.Flatten()
    network = nn.Sequential(*layers, nn.Linear(400, 10))
    optimiser = torch.optim.Adam(network.parameters(), 0.003)
    for x, y in zip(data.train.x.split(128), data.train.y.split(128), strict=True):
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(x / 255), y).backward()
        optimiser.step()
    axes = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network, (x / 255,), "net.onnx", dynamo=False, **axes)


def run(*words: str) -> None:
    subprocess.run([sys.executable, *words], check=True, capture_output=True)


def main() -> None:
    if "HARNESS_DATA_DIR" in os.environ:
        os.environ["HARNESS_DATA_DIR"] = str(Path(os.environ["HARNESS_DATA_DIR"]).absolute())
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["HARNESS_CACHE_DIR"] = str(Path(folder, "cache"))
        write_tables()
        write_network()
        for number, (name, (script, flags)) in enumerate(CASES.items()):
            once = min(timed(run, "-c", script)[0] for _ in range(2))
            report = timed(run, "-m", "harness", "report", *flags.split(), "--out", str(number))[0]
            # The target is 20. The ONNX script imports no torch, and its report also proves bounds.
            print(f"{name}: {report / once:.1f} times as long ({report:.1f} s, {once:.2f} s)")


if __name__ == "__main__":
    main()
