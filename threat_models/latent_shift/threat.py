from typing import Annotated, Any

import torch
from pydantic import Field

from harness import (
    Assessment,
    ByName,
    DistributionThreat,
    InputError,
    Match,
    Report,
    Row,
    Splits,
    Subject,
    blob_suites,
)
from harness.threat_models.latent_shift.adjustment import LIMITS
from harness.threat_models.latent_shift.affine import Affine
from harness.threat_models.latent_shift.shifts import Shifts

Budget = Annotated[float, Field(ge=0, le=1e6, strict=True)]


class LatentShift(DistributionThreat, kind="latent_shift"):
    """A test domain is a bounded linear change of the training domains, with the same labels."""

    title = "Bounded latent shift"
    over_groups = True
    takes_regression = True
    takes_attacks = True
    gives_target_data = True

    budgets: list[Budget] = Field([0, 0.25, 0.5, 1], min_length=1)
    """The sizes of shift to report: for `affine`, multiples of its `kappa` and `rho`, and for
    `adjustment`, the bound B on new variation.
    """
    set: Annotated[Shifts, ByName] = Affine()
    """The shifts that the adversary chooses from."""

    @classmethod
    def check_suites(cls) -> list[dict[str, Any]]:
        return blob_suites({"kind": cls.kind, "budgets": [0, 1]}, target_share=0.3)

    @classmethod
    def usual_settings(cls, data: Splits) -> dict[str, Any]:
        if data.shifted:
            raise InputError("the test set is of a new domain already.")
        words = data.input_names and all("=" in name for name in data.input_names)
        if words or data.test.x.dtype == torch.int8:
            raise InputError("it moves numbers, and these inputs are words.")
        units = {"units": "spread"} if data.input_names else {}
        return {
            "budgets": [0, 0.25, 0.5],
            "set": {"kind": "affine", "subspace": "principal"} | units,
        }

    def wording(self) -> dict[str, Any]:
        return self.set.wording() | {
            "in_words": list(filter(None, map(self.set.say, self.budgets)))
        }

    def arrange(self, data: Splits) -> Splits:
        return self.set.arrange(data)

    def check(self, data: Splits, has_features: bool) -> None:
        self.set.check(data, has_features)

    def assess(self, subject: Subject) -> Assessment:
        return self.set.assess(subject, self.budgets)

    def match(self, subject: Subject) -> Match | None:
        return self.set.match(subject)

    def reports(self, sections: list[list[Row]]) -> list[Report]:
        records = (record for rows in sections for row in rows for record in row.records)
        own = (report for record in records for report in record.summary.reports)
        limits = [report for report in own if report.title == LIMITS]
        # They depend on neither method nor seed, so most suites have just one.
        shared = limits[:1] if all(report == limits[0] for report in limits) else []
        return shared or super().reports(sections)
