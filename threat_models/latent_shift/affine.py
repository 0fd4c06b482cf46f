"""The bracket on real features: safe margins, and one shared affine shift as witness."""

from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from harness import (
    Assessment,
    Bound,
    InputError,
    Latest,
    Match,
    Splits,
    Subject,
    clopper_pearson,
    lower_bound,
    strongest_witness,
    uses_of,
)
from harness.threat_models.latent_shift.frame import LatentFrame, Subspace, transport
from harness.threat_models.latent_shift.margins import Margins, Shift
from harness.threat_models.latent_shift.shifts import LinearHead, Shifts

MOST_INPUTS = 8192
MOST_MATCHED = 512  # directions: each resample of a target takes their cube

_frames = Latest[LatentFrame]()  # all jobs on one data set have the same


class Affine(Shifts, kind="affine"):
    """Bounded affine maps of the whitened features."""

    unlisted = ("units",)

    kappa: float = Field(0.25, ge=0, le=1e6)
    """Bounds the spectral norm of Δ in the shift z → z + Δz + b, at a budget of 1."""
    rho: float = Field(1.0, ge=0, le=1e6)
    """Bounds the ℓ2 norm of b, in whitened units, at a budget of 1."""
    subspace: Subspace | None = None
    """Where shifts act: along the differences of the training domains' means, the leading principal
    components, or all directions; null is `domains` or, without any, `principal`.
    """
    dimensions: PositiveInt = 8
    """The most directions in the subspace `domains` or `principal`."""
    shrinkage: float = Field(0.1, ge=0, le=1)
    """How far the covariance is moved towards its mean variance before whitening."""
    units: Literal["own", "spread"] = "own"
    """With `spread`, a table's columns are first divided by their standard deviations. An estimator
    still gets the table's own numbers.
    """
    source_share: float = Field(0.1, gt=0, lt=1)
    """The fraction of the training set that is reserved for the certificate, if the test set is a
    new domain.
    """

    def wording(self) -> dict[str, Any]:
        domains = f"up to {self.dimensions} directions in which the training domains' means differ"
        principal = f"the first {self.dimensions} principal components"
        where = {
            "domains": domains,
            "principal": principal,
            "all": "all directions",
            None: f"{domains} (without domains, {principal})",
        }[self.subspace]
        return {
            "statement": "With features z centred and whitened on the training set (shrinkage "
            f"{self.shrinkage:g}), a shift maps the test distribution (or, if that is a new "
            "domain, the training distribution) by z → z + Δz + b and keeps the labels. "
            f"At budget t, ‖Δ‖ ≤ {self.kappa:g} t and ‖b‖ ≤ {self.rho:g} t, "
            f"both within {where}.",
            "formula": "accuracy under z → z + Δz + b ≥ certified, for all ‖Δ‖ ≤ κt and ‖b‖ ≤ ρt",
            "assumptions": [
                "The shift changes no label.",
                "The held-out examples are independent draws, and did not shape the features.",
            ],
            "budget_label": "size of the shift, t",
            "reading": "A certificate is a lower bound on a fixed linear head's accuracy under "
            "every shift in the set, from the held-out examples that none can turn. The witness is "
            "one shift for all of those examples. The worst case is at the largest budget, and "
            "tightness is the certificate's ratio to the witness. A real target domain need not "
            "lie in the set.",
        }

    def say(self, budget: float) -> str:
        if not budget:
            return "nothing changes"
        return (
            f"all examples drift together by {self.rho * budget:.0%} of the data's spread, and "
            f"stretch by {100 * self.kappa * budget:.2g}%"
        )

    def arrange(self, data: Splits) -> Splits:
        """Reserves source examples if the test set is a new domain: shifts start at the source."""
        data = data.reserve(self.source_share) if data.shifted else data.with_independent_test()
        return data.in_spreads() if self.units == "spread" else data

    def check(self, data: Splits, has_features: bool) -> None:
        if not (data.classified and len(data.train)):
            raise InputError("'affine' needs training examples with classes.", "set")
        if self.subspace == "domains" and data.group_sizes().count_nonzero() < 2:
            raise InputError(
                f"{data.title} has no two training domains. Use subspace: principal.", "set"
            )

    def assess(self, subject: Subject, budgets: list[float]) -> Assessment:
        trial, data = subject.trial, subject.data
        held = data.reserved or data.test
        held, _ = held.divide(len(held), "order")
        x = trial.given(held.x)
        figures = [subject.source_accuracy(subject.correct_on_source)] if data.reserved else []
        if obstacle := _obstacle(subject):
            return Assessment(None, [], 0, figures, caveats=[f"No bracket: {obstacle}"])

        frame, head = self._frame(data), LinearHead(subject)
        # A method that adapts is attacked through the head that it fits to these examples.
        guide = head
        if head.adapts:
            guide = LinearHead(Subject(trial, head.facing(lambda: x), data, subject.correct))
        margins = Margins(frame, guide.weight, guide.bias, x, held.y)

        def hits(shift: Shift) -> int:
            shifted = partial(_shifted, frame, shift)
            model = head.facing(partial(shifted, trial.train.x))
            prediction = trial.predict_moved(model, shifted(x), x)
            head.check_affine(shifted(x), prediction)
            return int((prediction == held.y).sum())

        shifts: list[Shift] = []
        bounds = []
        for budget in budgets:
            kappa, rho = self.kappa * budget, self.rho * budget
            found = margins.attack(kappa, rho, shifts[-1:])
            if not found.within(kappa, rho):
                raise ArithmeticError("the worst shift lies outside the declared set")
            given = {"kappa": kappa, "rho": rho, "z": margins.z.clone(), "y": held.y.clone()}
            validate = partial(Shift.validate, margins.z.shape[1], kappa, rho)
            shift, credit = strongest_witness(
                trial, found, budget, given, validate, lambda each: hits(each) / len(held)
            )
            shifts.append(shift)
            safe = None if head.why_uncertified else int(margins.safe(kappa, rho).sum())
            witness = shift.stored() | credit
            bounds.append(_bound(safe, hits(shift), len(held), trial.train.alpha, witness))

        refutations = []
        for budget in [] if head.why_uncertified else budgets:
            kappa, rho = self.kappa * budget, self.rho * budget
            probes = frame.moved(x, margins.own_worst_steps(kappa, rho))
            prediction = trial.predict_moved(subject.model, probes, x)
            head.check_affine(probes, prediction)
            if turned := int((margins.safe(kappa, rho) & (prediction != held.y)).sum()):
                refutations.append(f"At {budget:g}, shifts in the set turn {turned} safe examples.")
        return Assessment(
            None if head.why_uncertified else "probabilistic",
            bounds,
            len(held),
            figures,
            caveats=list(filter(None, [head.why_uncertified])),
            refutations=refutations,
            terms=[margins.safe(self.kappa * budgets[-1], self.rho * budgets[-1])],
        )

    def match(self, subject: Subject) -> Match | None:
        data, alpha = subject.data, subject.trial.train.alpha
        if _obstacle(subject) or (frame := self._frame(data)).reads.shape[1] > MOST_MATCHED:
            return None
        assert data.reserved
        x, head = subject.trial.given(data.reserved.x), LinearHead(subject)
        margins = Margins(frame, head.weight, head.bias, x, data.reserved.y)
        target = frame.coordinates(subject.trial.test)

        def needed(rows: Tensor, source: Tensor) -> float:
            matrix, offset = transport(margins.z[source], target[rows])
            sizes = float(torch.linalg.matrix_norm(matrix, 2)), float(offset.norm())
            limits = zip(sizes, (self.kappa, self.rho), strict=True)
            return max((size / limit for size, limit in limits if limit), default=0)

        def certified(budget: float) -> float | None:
            safe = int(margins.safe(self.kappa * budget, self.rho * budget).sum())
            return None if head.why_uncertified else float(lower_bound(safe, len(x), alpha))

        def left_out(rows: Tensor) -> str:
            share = frame.share_seen(x, subject.trial.test[rows])
            return f"The subspace holds {share:.0%} of the squared shift in the mean."

        return Match(needed, certified, subject.correct, left_out)

    def _frame(self, data: Splits) -> LatentFrame:
        several = data.group_sizes().count_nonzero() > 1
        settings = (
            self.subspace or ("domains" if several else "principal"),
            self.dimensions,
            self.shrinkage,
        )
        group = None if data.train.group is None else data.train.group.tolist()
        return _frames.get(
            partial(LatentFrame.of, data.train, *settings), data.train.x, group, *settings
        )


def _obstacle(subject: Subject) -> str:
    if subject.trial.skips_features or "raw_inputs" in uses_of(subject.trial.method):
        return "the set shifts fixed features, and this method makes its own."
    if subject.data.cells and subject.data.cells.is_text:
        return "the set shifts numbers, and this model reads text."
    if subject.trial.test[0].numel() > MOST_INPUTS:
        return f"over {MOST_INPUTS:,} inputs are too many to whiten."
    return ""


def _shifted(frame: LatentFrame, shift: Shift, x: Tensor) -> Tensor:
    return frame.moved(x, shift.steps(frame.coordinates(x)))


def _bound(safe: int | None, hits: int, count: int, alpha: float, witness: dict[str, Any]) -> Bound:
    """Bounds the population's safe share by Clopper-Pearson: safety depends on one example."""
    certified = None if safe is None else float(lower_bound(np.array(safe), count, alpha))
    on_sample = None if safe is None else safe / count
    interval = clopper_pearson(hits, count)
    return Bound(certified, hits / count, interval, witness, 0, on_sample)
