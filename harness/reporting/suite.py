"""Writes the suite that a report runs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from pydantic import ValidationError

from harness.contracts.method import Method, Task
from harness.contracts.splits import Splits
from harness.contracts.threat import ThreatModel
from harness.data import Dataset
from harness.data.folders import split_folders
from harness.data.table import Tabular
from harness.data.table_keys import SPLIT_KEYS
from harness.data.texts import is_text
from harness.errors import InputError, first_line, suggest
from harness.leaderboard.answer import BASE, Asked
from harness.methods.estimators.columns import unread_columns
from harness.methods.estimators.fitted import Fitted
from harness.methods.propagation.relu_network import as_graph
from harness.networks import Network
from harness.reporting.model import DEFAULT_MODEL, GivenModel, Keys
from harness.suite.readers import MAY_HAVE_SEEN, readers_of
from harness.suite.source import Whole

BACKBONE = {"kind": "pretrained", "model": "timm/resnet18.a1_in1k", "size": 128}
LARGEST_RAW = 64 * 64  # values of an image that is learned from as it is
AUDIT = {"examples": 300, "refits": 1800, "queries": 1000}
# The test examples of a threat model that attacks each one: by refits, a network, or any other.
REFITTED, OF_A_NETWORK, ATTACKED = 30, 100, 300
SHIFTED = 2000  # and of one that shifts them all
# For linear bounds, whose cost grows with the square of the ReLUs: the most examples for so many.
BOUNDED = {3000: OF_A_NETWORK, 15_000: 30}
UNSEEN = (
    "The model was fitted elsewhere. These results hold only if it never saw the test examples."
)
BALLS = ("l2_ball", "linf_ball")


def dataset_entry(path: Path, options: Keys, model: GivenModel) -> Keys:
    """A folder holds images, an .npz file arrays, and any other file a table."""
    if not path.exists():
        raise InputError(f"there is no file or folder {path}.")
    files = {key: options[key] for key in ("test", "unlabelled") if key in options}
    options |= {key: str(Path(str(name)).expanduser().absolute()) for key, name in files.items()}
    if path.suffix == ".npz":
        return {"kind": "arrays", "path": str(path)} | options
    entry: Keys = {"kind": "images" if path.is_dir() else "table", "path": str(path)}
    if not path.is_dir():
        if "label" not in options:
            raise InputError("name the table's column of classes with --label.")
        # A fitted estimator gets its cells either way, and any other model what it expects.
        entry["standardise"] = model.entry is DEFAULT_MODEL or model.entry["kind"] == "fitted"
    if options.keys() & SPLIT_KEYS or (path.is_dir() and split_folders(path)):
        return entry | options
    share = 0.25 if not model.fitted else 1 if path.is_dir() else 0.75
    return entry | {"test_share": share} | options


@dataclass(frozen=True)
class SuiteWriter:
    dataset: Keys
    model: GivenModel
    data: Splits

    @classmethod
    def of(cls, dataset: Keys, model: GivenModel) -> "SuiteWriter":
        method = Method.model_validate(model.entry, context=Path.cwd()) if model.fitted else None
        source = Dataset.model_validate(dataset, context=Path.cwd())
        if isinstance(method, Fitted) and isinstance(source, Tabular) and not source.inputs:
            # A date or an identifier that it never reads must not count as a shift.
            columns = source.input_columns(source.sheets()[0])
            if unread := unread_columns(method.estimator, method.columns, columns):
                dataset = dataset | {"drop": [*source.drop, *unread]}
                source = Dataset.model_validate(dataset, context=Path.cwd())
        data = Whole.of(source, readers_of([method] if method else [])).data
        if model.fitted and data.maybe_seen:
            raise InputError(
                f"the model is fitted already, and {MAY_HAVE_SEEN} Here, write --data test=FILE or "
                "--data unseen=true."
            )
        return cls(dataset, model, data)

    def write(
        self, name: str, chosen: Sequence[str], wrappers: bool, limit: int | None
    ) -> tuple[Keys, Asked]:
        """The suite, and what its page needs to know beside its records."""
        for kind in set(chosen) - {"all", *ThreatModel.kinds}:
            raise InputError(f"there is no threat '{kind}'. {suggest(kind, ThreatModel.kinds)}")
        threats, columns = {}, self.dataset.get("group", [])
        asked = Asked(
            grouped_by=" / ".join(map(str, columns if isinstance(columns, list) else [columns]))
        )
        if "test" in self.dataset:
            asked.tested_on[self.data.title] = Path(self.dataset["test"]).name
        for kind, threat in ThreatModel.kinds.items():
            asked.titles[kind] = getattr(threat, "title", kind)
            try:
                usual, entry = self._usual(threat, limit)
            except InputError as error:
                if kind in chosen:
                    raise InputError(f"{kind} does not apply: {error}") from error
                asked.unsuited[kind] = str(error)
                continue
            # The accuracy comes from the one, and the other applies only if it was asked for.
            always = kind in (BASE, "unlabeled_target") or {kind, "all"} & set(chosen)
            if always or not (chosen or usual.traits.changes_training_data):
                threats[kind] = usual, entry
            else:
                refits = "it fits the model again hundreds of times"
                asked.off[kind] = refits if usual.traits.changes_training_data else ""
        # The cheap ones first.
        cost = {
            k: (t.traits.changes_training_data, k in BALLS, k != BASE)
            for k, (t, _) in threats.items()
        }
        entries = {kind: threats[kind][1] for kind in sorted(threats, key=cost.__getitem__)}
        own, options = self._own(entries, asked), self._options(entries)
        asked.options = {kind: option["kind"] for option in options for kind in option["under"]}
        suite = {
            "name": name,
            "notes": [UNSEEN] if self.model.fitted else [],
            "dataset": self.dataset,
            "features": self._features(),
            "threat_model": list(entries.values()),
            "audit": AUDIT,
            "methods": [*own, *(options if wrappers else ())],
        }
        return {key: value for key, value in suite.items() if value}, asked

    def _usual(self, threat: type[ThreatModel], limit: int | None) -> tuple[ThreatModel, Keys]:
        data, model = self.data, self.model
        if not (model.keeps_units or data.scaling is not None):
            data = replace(data, input_names=[])  # other units would make it another model
        keys = threat.usual_settings(data)
        sample = keys.pop("examples", {}).get("sample")
        try:
            usual = threat.model_validate(keys)
        except ValidationError as error:
            raise InputError("it needs settings that only you can give, in a suite.") from error
        if not usual.describe().ranked_by:
            raise InputError("it gives reports, and no bound.")
        if usual.traits.changes_training_data and model.fitted:
            raise InputError("the model is fitted already, and this asks what else it could learn.")
        if usual.traits.changes_training_data:
            sample = REFITTED
        elif usual.traits.witness is not object:
            sample = OF_A_NETWORK if model.network else ATTACKED
        elif threat.kind != BASE:
            sample = sample or SHIFTED
        sample = min(filter(None, [sample, limit]), default=None)
        return usual, {
            "kind": threat.kind,
            **keys,
            **({"examples": {"sample": sample}} if sample else {}),
        }

    def _features(self) -> list[Keys]:
        x, model = self.data.test.x, self.model
        if model.entry["kind"] == "fitted":
            return []
        splits = [
            *self.data.splits.values(),
            *([self.data.unlabelled.test] if self.data.unlabelled else []),
        ]
        numbers = (s.x if s.beside is None else s.beside for s in splits)
        wanted = {"tfidf": is_text(x), "impute": any(own.isnan().any() for own in numbers)}
        if any(wanted.values()):
            return [{"kind": kind} for kind, needed in wanted.items() if needed]
        large = x.ndim == 4 and x[0].numel() > LARGEST_RAW
        return [BACKBONE] if large and not (model.fitted or model.network) else []

    def _own(self, threats: dict[str, Keys], asked: Asked) -> list[Keys]:
        """The user's model. In a ball, a network goes within a method that bounds it as it is."""
        entry, balls = self.model.entry, [kind for kind in BALLS if kind in threats]
        if not (balls and entry["kind"] == "undefended"):
            return [entry]
        network = Network.model_validate(entry.get("network"), context=Path.cwd())
        shape, classes = tuple(self.data.test.x.shape[1:]), self.data.class_names
        task = Task(
            n_train=0,
            n_classes=len(classes),
            raw_shape=shape,
            class_names=classes,
            framing=self.data.framing,
        )
        try:
            graph = as_graph(network.build(task), shape, torch.device("cpu"))
        except InputError:
            raise
        except Exception as error:  # the network's own code
            asked.unbounded = first_line(error)
            return [entry]
        relus = sum(node.size for node in graph.nodes if node.relu_of is not None)
        bounds: Keys = {"kind": "interval_bounds"}
        if most := next((count for size, count in BOUNDED.items() if relus <= size), None):
            bounds = {"kind": "linear_bounds", "sequential": True}
            for chosen in (threats[kind]["examples"] for kind in balls):
                chosen["sample"] = min(chosen["sample"], most)
        others = [kind for kind in threats if kind not in balls]
        return [entry | {"under": others}, bounds | {"network": entry["network"], "under": balls}]

    def _options(self, threats: dict[str, Keys]) -> list[Keys]:
        """Other models, built from the user's, that can certify."""
        entry, data, options = self.model.entry, self.data, list[Keys]()
        # A feature step that learns from the training inputs would void a poisoning certificate.
        exposed = data.scaling is not None or any(step != BACKBONE for step in self._features())
        under = [kind for kind in ("label_flips", "poisoning")[: 2 - exposed] if kind in threats]
        parts = min(max(len(data.train) // (5 * len(data.class_names)), 1), 15)
        options.append({"kind": "dpa", "parts": parts, "base": entry, "under": under})
        if ball := threats.get("l2_ball"):
            own = {"kind": "smoothed", "base": entry}
            if self.model.network:
                own = {"kind": "gaussian_smoothing", "network": self.model.network}
            noise = {"sigma": ball["budgets"][-1] / 2, "n": 1000, "predict_n": 1000}
            audit = {"examples": 5, "queries": 100}
            options.append(own | noise | {"audit": audit, "under": ["l2_ball"]})
        return [option for option in options if option["under"] and option["kind"] != entry["kind"]]
