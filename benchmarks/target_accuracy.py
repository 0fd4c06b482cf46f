"""What `harness report --target` says on real shifts, beside other estimates and the truth.

Three models are fitted on half of each source, and the other half is the labelled test set.
"""

import argparse
import json
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from real_shifts import Shift, shifts
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import harness
from harness.threat_models.unlabeled_target.estimates import estimates

MODELS = {
    "boosted": HistGradientBoostingClassifier(max_iter=40, random_state=0),
    "forest": RandomForestClassifier(30, random_state=0),
    "linear": make_pipeline(StandardScaler(), LogisticRegression()),
}
ORDINARY = 0.4  # the largest separation


def cbpe(source: np.ndarray, y: np.ndarray, target: np.ndarray) -> float:
    """NannyML's confidence-based performance estimation, with isotonic calibration."""
    # This is our own version. Unlike NannyML's, it always calibrates.
    fits = (IsotonicRegression(out_of_bounds="clip").fit(p, y == c) for c, p in enumerate(source.T))
    chances = np.stack([fit.predict(p) for fit, p in zip(fits, target.T, strict=True)], 1) + 1e-9
    return float((chances[np.arange(len(target)), target.argmax(1)] / chances.sum(1)).mean())


def measure(shift: Shift, name: str, folder: Path) -> dict:
    (x, y), (new, truth) = shift.source, shift.target
    half = len(y) // 2
    model, x, y = MODELS[name].fit(x[:half], y[:half]), x[half:], y[half:]
    np.savez(folder / "source.npz", x_test=x, y_test=y)
    np.savez(folder / "target.npz", x=new)
    options = {"target": folder / "target.npz", "threats": "unlabeled_target"}
    page = harness.report(folder / "source.npz", model, folder / "report", **options)
    found = json.loads(page.with_suffix(".json").read_bytes())["target"]

    before, after, accuracy = model.predict_proba(x), model.predict_proba(new), model.score(x, y)
    errors = estimates(torch.tensor(before), torch.tensor(y), 1 - accuracy, torch.tensor(after))
    low, high = found["interval"] or (None, None)
    own = {"ours": found["value"], "low": low, "high": high, "certified": found["certified"]}
    peers = {"CBPE": cbpe(before, y, after), "no change": accuracy}
    # NannyML's band is three sampling errors of the target either way.
    band = 3 * np.sqrt(accuracy * (1 - accuracy) / len(new))
    case = {"family": shift.family, "shift": shift.name, "model": name, "band": band}
    case |= {"true": model.score(new, truth), "separation": found["separation"]}
    return case | own | peers | {key: 1 - errors[key] for key in ("DoC", "ATC", "COT")}


def summary(cases: pd.DataFrame) -> pd.Series:
    given = cases.dropna(subset="ours")
    names = ["ours", "CBPE", "DoC", "ATC", "COT", "no change"]
    shares = given[names].sub(given["true"], axis=0).abs().mean().add_prefix("error of ")
    shares["our interval held"] = given["true"].between(given["low"], given["high"]).mean()
    shares["its median width"] = (given["high"] - given["low"]).median()
    shares["its largest width"] = (given["high"] - given["low"]).max()
    shares["CBPE's band held"] = ((given["CBPE"] - given["true"]).abs() <= given["band"]).mean()
    shares["bound held"] = (cases["certified"] <= cases["true"]).mean()
    shares["its median gap"] = (cases["true"] - cases["certified"]).median()
    return pd.concat([pd.Series({"cases": len(cases), "estimated": len(given)}), 100 * shares])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", help="a CSV file for the single cases")
    out = parser.parse_args().out
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        cases = pd.DataFrame(measure(s, name, Path(folder)) for s in shifts() for name in MODELS)
    if out:
        cases.to_csv(out, index=False)
    parts = {"all": cases, "ordinary": cases[cases["separation"] <= ORDINARY]}
    parts |= dict(list(cases.groupby("family")))
    print(pd.DataFrame({name: summary(own) for name, own in parts.items()}).round(1).to_string())


if __name__ == "__main__":
    main()
