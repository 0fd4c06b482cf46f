"""The bracket on the synthetic model: the exact supremum, and its witness sampled afresh."""

import math
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as log_loss

from harness import (
    FALSE_ACCUSATION,
    MOST_DRAWN,
    Assessment,
    Bound,
    ContractError,
    Figure,
    InputError,
    Report,
    Splits,
    Subject,
    seed_from,
)
from harness.threat_models.latent_shift.generator import Domain, LatentModel
from harness.threat_models.latent_shift.shifts import LinearHead, Shifts
from harness.threat_models.latent_shift.supremum import ErrorSet

LIMITS = "Beside the published formula"


class Adjustment(Shifts, kind="adjustment"):
    """The synthetic model's domains whose whitening errs by a bounded amount."""

    kappa: float = Field(0.3, ge=0, le=1e6)
    """Bounds the spectral norm of the whitening error among the directions whose mean did not vary
    in training.
    """
    spill: float = Field(2.0, ge=0, le=1e6)
    """Bounds the spectral norm of the whitening error on the directions whose mean varied."""
    rho: float = Field(1.0, ge=0, le=1e6)
    """Bounds the ℓ2 norm of the test domain's latent mean."""
    draws: int = Field(100_000, ge=100, le=10**7)
    """Examples that are sampled from the worst domain to measure its risk."""

    def wording(self) -> dict[str, Any]:
        return {
            "statement": "A test domain mixes the latents anew, so that the mean training whitener "
            f"errs. Of the directions whose mean was still in training, it may mix {self.kappa:g} "
            "among themselves and the budget, B, into the others; those others may change by "
            f"{self.spill:g}, all in spectral norm. The latent mean lies within {self.rho:g} of 0.",
            "formula": "E (score − true score)² ≤ certified, in every domain (A, b) of the set",
            "assumptions": ["The data comes from the declared generator, which the harness knows."],
            "metric": "excess squared risk",
            "unit": "number",
            "higher_is_better": False,
            "budget_label": "new variation, B",
            "reading": "The risk is the mean squared distance of a score from the true one, "
            "so lower is better. A fixed linear head's certificate is its exact supremum, given "
            "the generator. The witness is a domain, sampled afresh, with a 95% interval. The "
            "worst case is at the largest budget, and tightness is the witness's ratio to it.",
        }

    def check(self, data: Splits, has_features: bool) -> None:
        if not isinstance(data.generator, LatentModel) or has_features:
            raise InputError("'adjustment' needs latent_domains, with no 'features'.", "set")
        if self.draws * len(data.generator.coefficients) > MOST_DRAWN:
            raise InputError("a witness would take over 2 GiB. Lower 'draws'.", "set", "draws")

    def assess(self, subject: Subject, budgets: list[float]) -> Assessment:
        trial, model, regression = subject.trial, subject.data.generator, subject.data.regression
        if (on_test := trial.all_scores(subject.model, trial.test)) is None:
            caveat = "No bracket: the risk is that of scores, and the model gives none."
            return Assessment(caveats=[caveat])
        head = LinearHead(subject)
        beta = torch.linalg.solve(model.whitener, head.weight[1] - head.weight[0])
        bias = float(head.bias[1] - head.bias[0])
        sets = [ErrorSet(model, self.kappa, budget, self.spill, self.rho) for budget in budgets]
        bounds, losses = [], []
        for shifts in sets:
            if (domain := shifts.witness(beta, bias)) not in shifts:
                raise ArithmeticError("the worst domain lies outside the declared set")
            certified = None if head.why_uncertified else shifts.supremum(beta, bias)
            score, truth = self._replayed(head, domain, model)
            bounds.append(_bound(certified, (score - truth).square(), domain))
            losses.append([shifts.new_variation, *_class_losses(certified, score, truth)])
        figures, reports = [], [_limits(sets)]
        if regression:
            error = float((_score(on_test) - subject.data.test.y).square().mean())
            figures = [Figure(name="Target squared error", unit="number", value=error)]
        else:
            reports.append(_class_report(losses))
        basis: Literal["deterministic"] | None = None if head.why_uncertified else "deterministic"
        caveats = list(filter(None, [head.why_uncertified]))
        return Assessment(basis, bounds, self.draws, figures, reports, caveats)

    def _replayed(
        self, head: LinearHead, domain: Domain, model: LatentModel
    ) -> tuple[Tensor, Tensor]:
        """Samples the domain, and returns the model's scores and the true ones."""
        trial = head.trial
        stream = np.random.default_rng(seed_from("witness", trial.train.noise_seed))
        x, latent = domain.draw(self.draws, stream)
        known = trial.train.target_x
        facing = head.facing(lambda: domain.draw(0 if known is None else len(known), stream)[0])
        score = _score(trial.all_scores(facing, trial.given(x)))
        if not head.why_uncertified:
            head.check_affine(x, trial.predict(facing, trial.given(x)))
            weight, bias = head.weight[1] - head.weight[0], head.bias[1] - head.bias[0]
            rounding = 1e-5 * (x.abs() @ head.weight.abs().sum(0) + head.bias.abs().sum())
            if ((score - x @ weight - bias).abs() > rounding).any():
                raise ContractError("scores() differs from the weights of affine()")
        return score, latent @ model.coefficients


def _score(logits: Tensor | None) -> Tensor:
    assert logits is not None
    return (logits[:, 1] - logits[:, 0]).cpu()


def _bound(certified: float | None, errors: Tensor, domain: Domain) -> Bound:
    risk, margin = float(errors.mean()), 1.96 * float(errors.std()) / math.sqrt(len(errors))
    # The mean of n squared Gaussians passes its expectation R by R (2 sqrt(t) + 2 t) with
    # probability at most exp(-n t), whatever their mean (Birgé, 2001).
    t = -math.log(FALSE_ACCUSATION) / len(errors)
    slack = (certified or 0) * 2 * (math.sqrt(t) + t)
    witness = {"mixing": domain.mixing.tolist(), "mean": domain.mean.tolist()}
    return Bound(certified, risk, (max(risk - margin, 0), risk + margin), witness, slack)


def _class_losses(certified: float | None, score: Tensor, truth: Tensor) -> list[float | None]:
    """Returns the bound on the excess log loss and its observed value, then the same for error.

    The log loss has curvature <= 1/4. A wrong sign costs |tanh(truth / 2)| <= |score - truth| / 2.
    """
    chance = truth.sigmoid()
    logistic = float(log_loss(score, chance) - log_loss(truth, chance))
    zero_one = float(((2 * chance - 1).abs() * ((score > 0) != (truth > 0))).mean())
    if certified is None:
        return [None, logistic, None, zero_one]
    return [certified / 8, logistic, min(math.sqrt(certified) / 2, 1), zero_one]


def _class_report(rows: list[list[float | None]]) -> Report:
    return Report(
        title="As a classifier",
        caption="In excess of the Bayes classifier's. A supremum U bounds the logistic risk by "
        "U / 8 and the error by √U / 2, which is sound and loose.",
        columns=["B", "logistic bound", "logistic, witness", "error bound", "error, witness"],
        units={"error bound": "share", "error, witness": "share"},
        rows=[list(row) for row in rows],
    )


def _limits(sets: list[ErrorSet]) -> Report:
    rows: list[list[Any]] = []
    for shifts in sets:
        predictors = (shifts.dare, shifts.minimax(), 0 * shifts.dare, shifts.model.coefficients)
        suprema = (None if beta is None else shifts.supremum(beta) for beta in predictors)
        rows.append([shifts.new_variation, shifts.published(), *suprema])
    return Report(
        title=LIMITS,
        caption="Exact suprema for predictors that know the population. The published formula is "
        "about DARE's regression solution. It is shown where κ² + B² ≤ 1: there it is a bound, "
        "exact at equality, and beyond it is none. It is never below the risk of predicting 0.",
        columns=["B", "published F", "DARE", "minimax", "predicting 0", "true coefficients"],
        rows=rows,
    )
