import math
from collections.abc import Callable
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize

from harness import (
    Assessment,
    Bound,
    ContractError,
    DistributionThreat,
    Figure,
    InputError,
    Match,
    Splits,
    Subject,
)
from harness.threat_models.shift_interventions.ellipsoid import Ellipsoid, joined
from harness.threat_models.shift_interventions.risk import WorstRisk

Budget = Annotated[float, Field(ge=0, le=1e9, strict=True)]

MOST_INPUTS = 2048
SEARCHED, STEPS = 300, 8  # rows and steps of the search against a model that is not linear
NOT_LINEAR = "No certificate: it declares no linear weights."
TOO_FEW = "No certificate: the held-out rows are too few, or their errors too heavy in the tails."
NO_SHIFT = "The training environments' means differ only by chance, so the set holds no shift."


class ShiftInterventions(DistributionThreat, kind="shift_interventions"):
    """An environment moves the mean of the inputs and the label in the directions in which the
    training environments differ, and keeps their pooled spread.
    """

    title = "Shift interventions"
    metric = "squared error"
    unit = "number"
    higher_is_better = False
    takes_regression = True
    budget_label = "strength, γ"
    formula = "E (y − f(x))² ≤ certified, for every shift δ of the mean of (x, y) with δδᵀ ⪯ γS"
    reading = (
        "Lower is better. S is the covariance of the training environments' means, so their own "
        "strength is 1 on average. A linear predictor's witness is its exact worst shift, replayed "
        "on held-out rows, and its certificate adds what sampling could hide. Any other predictor "
        "is only attacked. The worst case is at the largest budget, and tightness is the "
        "witness's ratio to it."
    )

    budgets: list[Budget] = Field([0, 1, 4, 16], min_length=1)
    """The strengths γ to report. A shift that is twice as long needs four times the strength."""
    kurtosis: float = Field(9, ge=1, le=1e6)
    """The certificate assumes that a residual's fourth moment is at most so many times its squared
    second; a Gaussian has 3. If the held-out rows show more, that is used.
    """
    source_share: float = Field(0.3, gt=0, lt=1)
    """The fraction of the training set that is reserved for the certificate, unless the test set
    is a random share of the same table.
    """

    def wording(self) -> dict[str, Any]:
        assumptions = [
            "The held-out rows are independent draws from their environments.",
            f"Pooled over the environments, errors have a kurtosis of at most {self.kurtosis:g}.",
        ]
        return {"assumptions": assumptions}

    @classmethod
    def check_suites(cls) -> list[dict[str, Any]]:
        dataset = {"kind": "latent_domains", "task": "regression", "n": 1000, "n_test": 300}
        return [{"dataset": dataset, "threat_model": {"kind": cls.kind, "budgets": [0, 4]}}]

    @classmethod
    def usual_settings(cls, data: Splits) -> dict[str, Any]:
        if not data.regression:
            raise InputError("it shifts a label that is a number, and not a class.")
        return {}

    def arrange(self, data: Splits) -> Splits:
        """Only a random share of the training table has the training environments' own mix."""
        drawn = data.maybe_seen and not data.shifted
        return super().arrange(data) if drawn else data.reserve(self.source_share)

    def check(self, data: Splits, has_features: bool) -> None:
        if not data.regression:
            raise InputError(
                "it shifts a label that is a number. Set a table's 'continuous: true'."
            )
        data.require_groups("environments are groups")
        if data.group_sizes().count_nonzero() < 2 or len(data.reserved or data.test) < 2:
            raise InputError("it needs two training environments, and rows to hold out.")

    def assess(self, subject: Subject) -> Assessment:
        if subject.trial.test[0].numel() > MOST_INPUTS:
            return Assessment(caveats=[f"No bracket: it takes at most {MOST_INPUTS:,} inputs."])
        shifts, residuals, weights, risk = self._parts(subject)
        rows, root, bounds = shifts.rows, shifts.root, []
        for budget in self.budgets:
            reach = math.sqrt(budget) * root
            if weights is None:
                shift = reach @ _searched(residuals, rows[:: len(rows) // SEARCHED + 1], reach)
            else:
                shift = reach @ normalize(weights @ root, dim=0, eps=1e-300)
                shift = shift if residuals(rows).mean() >= 0 else -shift
            errors = residuals(rows + shift).square()
            value, margin = float(errors.mean()), 1.96 * float(errors.std()) / len(rows) ** 0.5
            interval = max(value - margin, 0), value + margin
            bounds.append(
                Bound(risk.at(budget) if risk else None, value, interval, {"shift": shift.tolist()})
            )
        caveats = [] if risk else [NOT_LINEAR if weights is None else TOO_FEW]
        name = "Target squared error" if subject.data.shifted else "Squared error"
        observed = float(residuals(joined(subject.data.test)).square().mean())
        return Assessment(
            "conditional" if risk else None,
            bounds,
            len(rows),
            [Figure(name=name, unit="number", value=observed)],
            terms=[errors],
            caveats=caveats + ([] if root.numel() else [NO_SHIFT]),
        )

    def match(self, subject: Subject) -> Match | None:
        if subject.trial.test[0].numel() > MOST_INPUTS:
            return None
        shifts, residuals, _, risk = self._parts(subject)
        target = joined(subject.data.test)
        coordinates, errors = shifts.coordinates(target), residuals(target)
        spread = float(residuals(shifts.rows).var())

        def left_out(rows: Tensor) -> str:
            ratio = float(errors[rows].var()) / (spread or 1)
            return f"The errors' variance is {ratio:.2f} times the source's."

        return Match(
            lambda rows, _: shifts.needed(coordinates[rows]),
            lambda budget: risk.at(budget) if risk else None,
            errors.square(),
            left_out,
        )

    def _parts(
        self, subject: Subject
    ) -> tuple[Ellipsoid, Callable[[Tensor], Tensor], Tensor | None, WorstRisk | None]:
        """The set, the model's residuals on rows of (x, y), and a linear one's c and bound."""
        trial, data = subject.trial, subject.data
        shifts = Ellipsoid.of(data.train, data.reserved or data.test, len(data.group_names))
        declared, weights, bias = trial.affine(subject.model), None, 0.0
        if declared:
            slopes, bias = declared[0][1] - declared[0][0], float(declared[1][1] - declared[1][0])
            weights = torch.cat([-slopes, slopes.new_ones(1)])

        def residuals(z: Tensor) -> Tensor:
            x = z[:, :-1].reshape(-1, *trial.test.shape[1:]).to(trial.test)
            z = torch.cat([x.flatten(1).cpu().double(), z[:, -1:]], 1)  # as the model gets it
            found = z[:, -1] - trial.regress(subject.model, x)
            if weights is None:
                return found
            rounding = 1e-5 * (z.abs() @ weights.abs() + abs(bias))
            # Huge weights that cancel must not excuse an error that matters.
            rounding = rounding.minimum(1e-3 * (found.abs() + shifts.rows[:, -1].std()) + 1e-12)
            if ((found - (z @ weights - bias)).abs() > rounding).any():
                raise ContractError("scores() differs from the weights of affine()")
            return found

        if weights is None:
            return shifts, residuals, None, None
        for axis in (
            math.sqrt(self.budgets[-1]) * shifts.root.T
        ):  # each of them, and not one witness
            residuals(shifts.rows[:SEARCHED] + axis)
        slope = float((weights @ shifts.root).norm())
        risk = WorstRisk.of(residuals(shifts.rows), slope, self.kurtosis, trial.train.alpha)
        return shifts, residuals, weights, risk


def _searched(residuals: Callable[[Tensor], Tensor], rows: Tensor, reach: Tensor) -> Tensor:
    """A bad u in the unit ball: the best of the axes, then steps along differences of the risk."""
    if not (rank := reach.shape[1]) or not reach.any():
        return reach.new_zeros(rank)

    def risks(points: Tensor) -> Tensor:
        moved = rows + (points @ reach.T)[:, None]
        return residuals(moved.flatten(0, 1)).view(len(points), -1).square().mean(1)

    axes = torch.cat([torch.eye(rank), -torch.eye(rank)]).double()
    best = axes[risks(axes).argmax()]
    lengths = torch.tensor([0, 0.1, 0.3, 1, 10]).double()[:, None]
    for _ in range(STEPS):
        ahead, behind = risks(best + 0.1 * axes).view(2, rank)
        tried = best + lengths * normalize(ahead - behind, dim=0, eps=1e-300)
        tried = tried / tried.norm(dim=1, keepdim=True).clamp(min=1)
        best = tried[risks(tried).argmax()]
    return best
