from collections import Counter
from typing import Annotated, Any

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
from harness.threat_models.poisoning.adversary import Poisoner
from harness.threat_models.poisoning.edits import Edits
from harness.threat_models.poisoning.enumeration import counterexample

LISTED = 10  # kinds of edit


class Poisoning(RadiusThreat, kind="poisoning"):
    """An adversary inserts and deletes up to r training examples in all, choosing afresh for each
    test example. An inserted example may have any input and any label. Changing one costs 2.
    """

    title = "Poisoning"
    budget_label = "inserted or deleted examples"
    formula = "f(x; T′) = f(x; T) for every training set T′ with |T ⊖ T′| ≤ r"
    assumptions = (
        "The edits are made to the training set as the method gets it: after any split, with fixed "
        "columns and classes, and after steps that learn nothing, such as a frozen backbone.",
        "Settings written in the suite count as constants. If they were tuned on these training "
        "examples, the certificate does not cover an attack on that tuning.",
    )
    witness = Edits
    whole_budgets = True
    budget_is_distance = True
    changes_training_data = True
    replays_features = True
    only_summarised = frozenset({"budgets"})

    budgets: list[Annotated[int, Field(ge=0, le=10**9)]] = Field(min_length=1)
    """The numbers of inserted or deleted training examples at which results are reported."""

    def check(self, data: Splits, has_features: bool) -> None:
        if not len(data.train):
            raise InputError(f"{data.title} gives no training set to poison. Choose other data.")

    def adversary(self, trial: Trial, model: Model, limits: AuditLimits) -> Poisoner:
        return Poisoner(trial, model, self, limits)

    def training_rows(self, witness: dict[str, Any]) -> list[int]:
        return list(witness["deleted"])

    def exhibit(self, witness: dict[str, Any], position: int, data: Splits) -> Exhibit:
        counts = Counter(("deleted", int(data.train.y[row])) for row in witness["deleted"])
        counts.update(("inserted", label) for label in witness["label"])
        rows: list[list[Any]] = [
            [edit, data.class_names[label], count]
            for (edit, label), count in counts.most_common(LISTED)
        ]
        return Exhibit(
            table=Report(title="Edits", columns=["edit", "label", "examples"], rows=rows)
        )

    @classmethod
    def check_suites(cls) -> list[dict[str, Any]]:
        threat = {"kind": cls.kind, "budgets": [0, 1, 2]}
        two, three = [[110, 10], [10, 71]], [[20, 60, 20], [41, 6, 4], [3, 8, 89]]
        return [
            *blob_suites(threat, kind="clusters", labels=[[5, 0], [1, 2]], n_test=6),
            *blob_suites(threat, kind="clusters", labels=[[1, 4, 0], [1, 0, 1]], n_test=6),
            *blob_suites(threat, kind="clusters", labels=two, shape=[8]),
            *blob_suites(threat, kind="clusters", labels=three, shape=[8]),
        ]

    def brute_force(self, trial: Trial) -> str:
        return counterexample(trial, self)
