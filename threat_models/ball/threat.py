import math
from abc import abstractmethod
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field, field_validator

from harness import (
    AuditLimits,
    Exhibit,
    InputError,
    Model,
    RadiusThreat,
    Report,
    Splits,
    Trial,
    as_float,
    blob_suites,
    picture,
)
from harness.threat_models.ball.adversary import Perturber
from harness.threat_models.ball.grid_search import counterexample
from harness.threat_models.ball.norms import Norm, Radius

LISTED = 8  # changes, of a witness that is no image
SPREADS = [0.02, 0.1, 0.25]  # the usual budgets, in standard deviations
TEXT = "{} is text, which has no numbers to move."


class Ball(RadiusThreat):
    """An adversary adds to one input any change that is shorter than r in some norm."""

    budget_label = "radius"
    witness = torch.Tensor
    budget_is_distance = True
    usual_for_images: ClassVar[list[Any]] = [0.25, 0.5, 1]
    unlisted = ("units", "batched")

    budgets: list[Radius] = Field(min_length=1)
    """The radii to report, in the data's units, as numbers or fractions such as 8/255."""
    range: tuple[float, float] | None = (0.0, 1.0)
    """The [low, high] that all inputs must lie in, and to which `linf_ball` clips; null allows any.
    """
    units: Literal["own", "spread"] = "own"
    """With `spread`, a table's radii are in standard deviations of each column. An estimator or a
    network still gets the table's own numbers.
    """
    batched: bool = False
    """Attacks all audited examples together, in a few large calls of the model. That is far faster,
    and is weaker on a model with many inputs and no gradient.
    """

    @property
    @abstractmethod
    def norm(self) -> Norm: ...

    @field_validator("range")
    @classmethod
    def _ends_in_order(cls, ends: tuple[float, float] | None) -> tuple[float, float] | None:
        if ends and ends[0] > ends[1]:
            raise InputError("a range is written [low, high]. Swap its ends.")
        return ends

    @classmethod
    def usual_settings(cls, data: Splits) -> dict[str, Any]:
        """For images, the field's radii. Otherwise, shares of the inputs' spread."""
        x = data.test.x
        if x.dtype == torch.int8:
            raise InputError(TEXT.format(data.title))
        if data.input_names:
            if all("=" in name for name in data.input_names):
                raise InputError(f"{data.title} has no column of numbers to move.")
            return {"budgets": SPREADS, "units": "spread", "range": None, "batched": True}
        if x.dtype == torch.uint8 or (x.ndim == 4 and 0 <= x.min() <= x.max() <= 1):
            return {"budgets": cls.usual_for_images, "batched": True}
        deviations = x[:1000].flatten(1).double().std(0)
        scale = float(deviations[deviations > 0].median().nan_to_num(1))
        budgets = [float(f"{share * scale:.1g}") for share in SPREADS]
        return {"budgets": budgets, "range": None, "batched": True}

    def wording(self) -> dict[str, Any]:
        def say(radius: float) -> str:
            size = f"{radius:.3g}"
            if self.units == "spread":
                size = f"{100 * radius:.3g}% of a column's spread"
            elif self.range == (0, 1):
                size = f"{255 * radius:.3g}/255 of an input's range"
            if self.norm.order == 2:
                return f"an example's numbers move by a total length of {size}"
            return f"each number moves by up to {size}"

        spread = " Here the unit is each column's standard deviation." * (self.units == "spread")
        return {"statement": self.summary() + spread, "in_words": list(map(say, self.budgets))}

    def arrange(self, data: Splits) -> Splits:
        return data.in_spreads() if self.units == "spread" else data

    def check(self, data: Splits, has_features: bool) -> None:
        if has_features:
            raise InputError(
                f"a radius is measured on the inputs, so {self.kind} takes no 'features'. Put "
                "those steps inside the network, or bring the features as `arrays`."
            )
        if data.test.x.dtype == torch.int8:
            raise InputError(TEXT.format(data.title))
        for name, split in (("test", data.test), ("training", data.train)):
            if self.range and len(split):
                low, high = as_float(torch.stack(split.x.aminmax())).tolist()
                slack = 1e-6 * abs(self.range[1] - self.range[0])
                if low < self.range[0] - slack or high > self.range[1] + slack:
                    raise InputError(
                        f"the {name} inputs run from {low:g} to {high:g}, outside the declared "
                        f"range {list(self.range)}, so radii would be in other units. Bring them "
                        "unnormalised and set the network's 'mean' and 'std', or declare their "
                        "'range' (null for none).",
                        "range",
                    )

    def adversary(self, trial: Trial, model: Model, limits: AuditLimits) -> Perturber:
        return Perturber(trial, model, self, limits, self.norm, self.batched)

    def exhibit(self, witness: dict[str, Any], position: int, data: Splits) -> Exhibit:
        x = as_float(data.test.x[position])
        change = torch.tensor(witness["perturbation"]).view_as(x)
        change = self.norm.clip(x + change) - x if self.norm.range else change
        if x.ndim != 3 or len(x) not in (1, 3):
            largest = change.flatten().abs().argsort(descending=True)[:LISTED].tolist()
            rows: list[list[Any]] = [[i, float(change.flatten()[i])] for i in largest]
            return Exhibit(
                table=Report(title="Largest changes", columns=["input", "change"], rows=rows)
            )
        low, high = self.range or (float(x.min()), float(x.max()))
        peak, span = float(change.abs().max()) or 1, (high - low) or 1
        return Exhibit(
            pictures=[
                picture("Clean", (x - low) / span, of_the_data=True),
                picture(f"Change, ±{peak:.2g}", 0.5 + change / (2 * peak), of_the_data=False),
                picture("Perturbed", (x + change - low) / span, of_the_data=True),
            ]
        )

    @classmethod
    def check_suites(cls) -> list[dict[str, Any]]:
        threat = {"kind": cls.kind, "budgets": [0.05, 0.1, 0.2]}
        # With uneven classes, the runner-up's boundary is not always the nearest.
        four = [[90, 0, 0, 0], [0, 30, 0, 0], [0, 0, 60, 20], [0, 0, 0, 40]]
        three = [[80, 0, 0], [0, 50, 0], [0, 0, 70]]
        return [
            *blob_suites(threat, n_test=12),
            *blob_suites(threat, kind="clusters", labels=four, n_test=12),
            # A wrong norm or a missing sqrt(d) hardly shows in a plane.
            *blob_suites(threat, kind="clusters", labels=three, shape=[48]),
        ]

    def brute_force(self, trial: Trial) -> str:
        return counterexample(trial, self, self.norm)


class L2Ball(Ball, kind="l2_ball"):
    """An adversary adds to one input any change of Euclidean length under r, in the data's own
    units: for images, pixels in [0, 1]. The result is not clipped.
    """

    title = "ℓ2 ball"
    formula = "f(x + δ) = f(x) for every δ with ‖δ‖₂ < r"
    assumptions = (
        "The training data and the network are not attacked.",
        "A smoothed classifier is the most probable class under noise, which draws only estimate.",
    )
    only_summarised = frozenset({"range"})  # not the budgets, at which a method may stop

    @property
    def norm(self) -> Norm:
        return Norm(2)


class LinfBall(Ball, kind="linf_ball"):
    """An adversary moves every value of one input by less than r, in the data's own units: for
    images, pixels in [0, 1]. The result is clipped to the data's range, if it has one.
    """

    title = "ℓ∞ ball"
    usual_for_images: ClassVar = ["1/255", "2/255", "8/255"]
    formula = "f(clip(x + δ)) = f(x) for every δ with ‖δ‖∞ < r"
    assumptions = ("The training data and the network are not attacked.",)

    @property
    def norm(self) -> Norm:
        return Norm(math.inf, self.range)
