from collections import defaultdict
from textwrap import shorten
from typing import Annotated, Any

import torch
from pydantic import Field

from harness import (
    AuditLimits,
    Exhibit,
    InputError,
    Model,
    RadiusThreat,
    Report,
    Splits,
    Trial,
    blob_suites,
)
from harness.threat_models.label_flips.adversary import LabelFlipper
from harness.threat_models.label_flips.enumeration import counterexample
from harness.threat_models.label_flips.flips import Flips

LISTED = 10  # kinds of flip, or texts


class LabelFlips(RadiusThreat, kind="label_flips"):
    """An adversary changes up to r training labels, to any classes, choosing afresh for each test
    example. The training inputs stay as they are.
    """

    title = "Label flips"
    budget_label = "flipped labels"
    formula = "f(x; X, y′) = f(x; X, y) for every y′ that differs from y in at most r places"
    assumptions = (
        "The features were made without the training labels.",
        "Settings written in the suite count as constants. If they were tuned on these training "
        "labels, the certificate does not cover an attack on that tuning.",
    )
    witness = Flips
    whole_budgets = True
    budget_is_distance = True
    changes_training_data = True
    changes_training_inputs = False
    only_summarised = frozenset({"budgets"})

    budgets: list[Annotated[int, Field(ge=0, le=10**9)]] = Field(min_length=1)
    """The numbers of flipped training labels at which results are reported."""

    def check(self, data: Splits, has_features: bool) -> None:
        if not len(data.train):
            raise InputError(f"{data.title} gives no training labels to flip. Choose other data.")

    def adversary(self, trial: Trial, model: Model, limits: AuditLimits) -> LabelFlipper:
        return LabelFlipper(trial, model, self, limits)

    def training_rows(self, witness: dict[str, Any]) -> list[int]:
        return list(witness["index"])

    def exhibit(self, witness: dict[str, Any], position: int, data: Splits) -> Exhibit:
        flipped, names = data.train[torch.tensor(witness["index"]).long()], data.class_names
        if data.train_texts:
            listed = zip(
                witness["index"][:LISTED], flipped.labels().items(), witness["label"], strict=False
            )
            texts: list[list[Any]] = [
                [str(index), names[old], names[new], data.train_texts[row]]
                for row, (index, old), new in listed
            ]
            title = f"The first {len(texts)} of {len(flipped):,} flipped labels"
            columns = ["training example", "label", "flipped to", "how the text begins"]
            return Exhibit(
                table=Report(title=title, columns=columns, rows=texts, data_columns=columns[-1:])
            )
        changes: dict[tuple[str, str], list[int]] = defaultdict(list)
        for (index, old), new in zip(flipped.labels().items(), witness["label"], strict=True):
            changes[names[old], names[new]].append(index)
        rows: list[list[Any]] = [
            [*change, len(which), shorten(" ".join(map(str, which)), 60, placeholder=" …")]
            for change, which in sorted(changes.items(), key=lambda item: -len(item[1]))
        ]
        columns = ["label", "flipped to", "flips", "training examples"]
        return Exhibit(table=Report(title="Flipped labels", columns=columns, rows=rows[:LISTED]))

    @classmethod
    def check_suites(cls) -> list[dict[str, Any]]:
        threat = {"kind": cls.kind, "budgets": [0, 1, 2]}
        # In the clusters radii reach the tens. Their leads are even and odd, and rivals are tied.
        two, three = [[110, 10], [10, 71]], [[20, 60, 20], [41, 6, 4], [3, 8, 89]]
        # On scattered points a linear model gives some examples a large negative weight.
        scattered = {"spread": 1, "shape": [12], "n_test": 30, "seed": 2}
        return [
            *blob_suites(threat, n=5, n_test=6, n_classes=3),
            *blob_suites(threat, n=7, n_test=6),
            *blob_suites(threat, kind="clusters", labels=[[4, 0], [0, 3]], **scattered),
            *blob_suites(threat, kind="clusters", labels=two, shape=[8]),
            *blob_suites(threat, kind="clusters", labels=three, shape=[8]),
        ]

    def brute_force(self, trial: Trial) -> str:
        return counterexample(trial, self)

    def largest_radius(self, trial: Trial) -> float:
        return len(trial.train.y)
