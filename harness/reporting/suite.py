"""Writes the suite that a report runs."""

import json
import os
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from torch import nn

from harness.contracts.method import Method
from harness.contracts.splits import Splits
from harness.contracts.threat import ThreatModel
from harness.data import Dataset
from harness.data.folders import split_folders
from harness.data.table import SPLIT_KEYS
from harness.data.texts import is_text
from harness.errors import InputError
from harness.suite.file import input_error
from harness.suite.readers import MAY_HAVE_SEEN, readers_of

Keys = dict[str, Any]

MODEL = "model"  # the name of an object that is given from Python
DEFAULT_MODEL = {"kind": "erm", "l2": 0.01}
BACKBONE = {"kind": "pretrained", "model": "timm/resnet18.a1_in1k", "size": 128}
LARGEST_RAW = 64 * 64  # values of an image that is learned from as it is
AUDIT = {"examples": 20, "refits": 1000, "queries": 1000}
UNSEEN = (
    "The model was fitted elsewhere. These results hold only if it never saw the test examples."
)
CHECKPOINTS = (".ckpt", ".pt", ".pth", ".safetensors", ".tar")


@dataclass(frozen=True)
class GivenModel:
    """The model as a suite's entry, and what kind of thing it is."""

    entry: Keys
    fitted: bool = False

    @property
    def network(self) -> Keys | None:
        return self.entry.get("network")

    @classmethod
    def of(cls, model: object, args: Keys) -> "GivenModel":
        subject = cls._of(model)
        if args and not (isinstance(model, str) and subject.entry["kind"] == "estimator"):
            raise InputError(
                "--arg is for an estimator that --model names by its import path. Write a method's "
                "keys inside its braces, as in --model '{kind: exact_ridge, l2: 10}'."
            )
        return cls(subject.entry | {"args": args}) if args else subject

    @classmethod
    def _of(cls, model: object) -> "GivenModel":
        if model is None:
            return cls(DEFAULT_MODEL)
        if isinstance(model, dict):  # a suite's own entry
            network = model.get("network")
            return cls(
                model,
                model.get("kind") == "fitted"
                or (isinstance(network, dict) and "train" not in network),
            )
        if isinstance(model, nn.Module):
            return cls({"kind": "undefended", "network": {"kind": "module", "object": MODEL}}, True)
        if not isinstance(model, str | Path):
            fitted = hasattr(model, "classes_")
            return cls({"kind": "fitted" if fitted else "estimator", "object": MODEL}, fitted)
        path = Path(model).expanduser()
        if path.suffix in CHECKPOINTS:
            network = f"kind: factory, function: nets.py:build, checkpoint: {json.dumps(str(path))}"
            entry = shlex.quote(f"{{kind: undefended, network: {{{network}}}}}")
            raise InputError(f"{path} has weights, and no architecture. Give --model {entry}.")
        if path.is_dir():
            return cls(
                {
                    "kind": "undefended",
                    "network": {"kind": "huggingface", "name": str(path.absolute())},
                },
                True,
            )
        if path.exists() or path.suffix[1:].islower() or os.sep in str(model):  # and no class name
            return cls({"kind": "fitted", "path": str(path.absolute())}, True)
        return cls({"kind": "estimator", "name": str(model)})


def dataset_entry(path: Path, options: Keys, subject: GivenModel) -> Keys:
    """A folder holds images, an .npz file arrays, and any other file a table."""
    if not path.exists():
        raise InputError(f"there is no file or folder {path}.")
    if path.suffix == ".npz":
        return {"kind": "arrays", "path": str(path)} | options
    entry: Keys = {"kind": "images" if path.is_dir() else "table", "path": str(path)}
    if not path.is_dir():
        if "label" not in options:
            raise InputError("name the table's column of classes with --label.")
        entry["standardise"] = subject.entry is DEFAULT_MODEL  # a user's model gets what it expects
    split = options.keys() & SPLIT_KEYS or (path.is_dir() and split_folders(path))
    options = {k: str(Path(v).absolute()) if k == "test" else v for k, v in options.items()}
    return entry | ({} if split else {"test_share": 0.75 if subject.fitted else 0.25}) | options


def write_suite(name: str, dataset: Keys, subject: GivenModel) -> tuple[Keys, dict[str, str]]:
    """The suite, and for each threat model that it leaves out, the reason."""
    try:
        source = Dataset.model_validate(dataset, context=Path.cwd())
        if subject.fitted:
            method = Method.model_validate(subject.entry, context=Path.cwd())
            source = source.read_by(readers_of([method]))
        data = source.load()
    except ValidationError as error:
        raise input_error(error) from error
    if subject.fitted and data.maybe_seen:
        raise InputError(
            f"the model is fitted already, and {MAY_HAVE_SEEN} Here, write --data test=FILE or "
            "--data unseen=true."
        )
    threats, reasons = [], {}
    for kind, threat in ThreatModel.kinds.items():
        try:
            usual = threat.model_validate(settings := threat.usual_settings(data))
            if not usual.describe().ranked_by:
                raise InputError("it gives reports, and no bound.")
            if usual.traits.changes_training_data and subject.fitted:
                raise InputError(
                    "the model is fitted already, and this asks what it would have learned from "
                    "other training data. Give the estimator unfitted."
                )
            threats.append({"kind": kind} | settings)
        except ValidationError as error:
            reasons[kind] = f"it needs settings that only you can give: {input_error(error)}"
        except InputError as error:
            reasons[kind] = str(error)
    suite = {
        "name": name,
        "notes": [UNSEEN] if subject.fitted else [],
        "dataset": dataset,
        "features": _features(data, subject),
        "threat_model": threats,
        "audit": AUDIT,
        "methods": [subject.entry, *_certified(subject, data, {t["kind"]: t for t in threats})],
    }
    return {key: value for key, value in suite.items() if value}, reasons


def _features(data: Splits, subject: GivenModel) -> list[Keys]:
    x = data.test.x
    if subject.entry["kind"] == "fitted":
        return []
    numbers = (s.x if s.beside is None else s.beside for s in data.splits.values())
    wanted = {"tfidf": is_text(x), "impute": any(own.isnan().any() for own in numbers)}
    if any(wanted.values()):
        return [{"kind": kind} for kind, needed in wanted.items() if needed]
    large = x.ndim == 4 and x[0].numel() > LARGEST_RAW
    return [BACKBONE] if large and not (subject.fitted or subject.network) else []


def _certified(subject: GivenModel, data: Splits, threats: dict[str, Keys]) -> list[Keys]:
    """The same model within the methods that can give it a certificate."""
    entries: list[Keys] = []
    if not subject.fitted:
        parts = min(max(len(data.train) // (5 * len(data.class_names)), 1), 15)
        under = [kind for kind in ("label_flips", "poisoning") if kind in threats]
        entries.append({"kind": "dpa", "parts": parts, "base": subject.entry, "under": under})
    if subject.network:
        balls = [kind for kind in ("l2_ball", "linf_ball") if kind in threats]
        entries.append({"kind": "linear_bounds", "network": subject.network, "under": balls})
    if ball := threats.get("l2_ball"):
        own = {"kind": "smoothed", "base": subject.entry}
        if subject.network:
            own = {"kind": "gaussian_smoothing", "network": subject.network}
        noise = {"sigma": ball["budgets"][-1] / 2, "n": 1000, "predict_n": 1000}
        entries.append(
            own | noise | {"audit": {"examples": 5, "queries": 100}, "under": ["l2_ball"]}
        )
    return [entry for entry in entries if entry["under"]]
