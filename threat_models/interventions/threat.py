from dataclasses import replace
from typing import Annotated, Any, Self

import torch
from pydantic import BeforeValidator, Field, NonNegativeFloat, model_validator

from harness import (
    Assessment,
    DistributionThreat,
    InputError,
    NamedKeys,
    Report,
    Row,
    Splits,
    Subject,
    blob_suites,
    suggest,
)
from harness.threat_models.interventions.ball import EnvironmentBall
from harness.threat_models.interventions.complexity import complexity_reports
from harness.threat_models.interventions.latent import assess_balls
from harness.threat_models.interventions.listed import assess_listed
from harness.threat_models.interventions.world import Environment, World

Budget = Annotated[float, Field(ge=0, le=1e9, strict=True)]
Deviation = Annotated[float, Field(ge=1e-9, le=1e9, strict=True)]
Range = Annotated[
    tuple[Deviation, Deviation],
    BeforeValidator(
        lambda v: v if isinstance(v, list | tuple) else (v, v),
        json_schema_input_type=float | tuple[float, float],
    ),
]
Strengths = Annotated[dict[str, NonNegativeFloat], Field(min_length=1), NamedKeys]
SOURCE_SHARE = 0.2
BALL_KEYS = ("relative", "around", "deviation", "draws")


class Interventions(DistributionThreat, kind="interventions"):
    """An adversary sets the distribution of the environmental features. The label, and the
    features whose relation to it is invariant, stay as they are.
    """

    title = "Interventions"
    over_groups = True
    takes_attacks = True
    formula = "accuracy in e ≥ certified, for every environment e within the budget"

    budgets: list[Budget] = Field(min_length=1)
    """How far the environmental features' mean may lie from the centre, in ℓ2 distance; with
    `environments`, the largest strengths that are covered.
    """
    environments: Strengths | None = None
    """Observed test groups by name, each with its strength; null uses a ball of `latent_gaussian`
    environments, which the other keys describe.
    """
    relative: bool = False
    """Measures budgets in units of a typical training mean's length."""
    around: int | None = Field(None, ge=0, strict=True)
    """Centres the ball on the training environment of this index; null centres it on 0."""
    deviation: Range | None = None
    """The environmental features' standard deviation, or a [low, high] for the adversary to choose
    from; null is the typical one, or the covariance of the environment `around`.
    """
    draws: int = Field(100_000, ge=100, le=10**8)
    """Examples that are sampled to evaluate an attack, and for a probabilistic bound."""

    @model_validator(mode="after")
    def _one_set(self) -> Self:
        if self.deviation and self.deviation[0] > self.deviation[1]:
            raise InputError("a range is written [low, high]. Swap its ends.", "deviation")
        if self.environments:
            for key in self.model_fields_set.intersection(BALL_KEYS):
                raise InputError(f"'{key}' describes a ball, not listed 'environments'.", key)
            if (weakest := min(self.environments.values())) > min(self.budgets):
                message = f"no environment lies within the least budget. Start at {weakest:g}."
                raise InputError(message, "budgets")
        return self

    def wording(self) -> dict[str, Any]:
        if self.environments:
            listed = ", ".join(f"{name} ({size:g})" for name, size in self.environments.items())
            return {
                "statement": "The test data comes from any listed environment of strength up to "
                f"the budget, and no other is covered: {listed}.",
                "budget_label": "strength",
                "assumptions": ["Test examples are independent draws from their environments."],
                "reading": "A certificate is a lower bound on accuracy in every environment within "
                "the budget, from their counts of test errors; it needs no interval. The witness "
                "is the worst of them on those same examples. The worst case is at the largest "
                "budget, and tightness is its ratio to the witness.",
            }
        centre = (
            "the origin" if self.around is None else f"that of training environment {self.around}"
        )
        unit = ", in units of a typical training mean's length" if self.relative else ""
        if self.deviation:
            spread = "deviation is " + " to ".join(f"{s:g}" for s in dict.fromkeys(self.deviation))
        else:
            spread = "deviation is the typical one" if self.around is None else "covariance stays"
        return {
            "statement": f"{self.summary()} Their mean lies within the radius of {centre}{unit}, "
            f"and their {spread}.",
            "budget_label": "relative radius" if self.relative else "radius",
            "assumptions": ["The data comes from the declared generator, which the harness knows."],
            "reading": "A linear predictor's certificate is exact, given the generator and the "
            "weights that it declares, which are spot-checked; any other's is a sampled bound. "
            "The witness is an environment, sampled afresh, with a 95% "
            "interval. The worst case is at the largest budget, and tightness is its ratio to the "
            "witness. Leak is the share of a linear predictor's weight on environmental features.",
        }

    @classmethod
    def check_suites(cls) -> list[dict[str, Any]]:
        world = {"kind": "latent_gaussian", "d_e": 4, "environments": 3, "n": 300, "n_test": 300}
        ball = {"kind": cls.kind, "relative": True, "budgets": [0, 0.5, 1], "draws": 2000}
        listed = {"kind": cls.kind, "environments": {"a": 0, "b": 1}, "budgets": [0, 1]}
        return [{"dataset": world, "threat_model": ball}, *blob_suites(listed)]

    def check(self, data: Splits, has_features: bool) -> None:
        if self.environments:
            for name in self.environments.keys() - set(data.group_names):
                hint = suggest(name, data.group_names) if data.group_names else "It has none."
                raise InputError(f"{data.title} has no group '{name}'. {hint}", "environments")
        elif not isinstance(world := data.generator, World):
            groups = ", ".join(data.group_names) or "none"
            raise InputError(
                f"only latent_gaussian can be intervened on at will. For {data.title}, list the "
                f"observed 'environments', as {{GROUP: STRENGTH}}. Its groups are: {groups}. "
                "For a continuous label, use shift_interventions."
            )
        elif has_features:
            raise InputError(
                "new environments are drawn as raw inputs, so 'features' cannot apply."
            )
        elif (self.around or 0) >= len(world.environments):
            message = f"the training environments are 0 to {len(world.environments) - 1}."
            raise InputError(message, "around")

    def arrange(self, data: Splits) -> Splits:
        """Reserves examples of the listed environments that are only trained on."""
        data = data.with_independent_test(per_group=True)
        return data.reserve(SOURCE_SHARE, per_group=True) if self._untested(data) else data

    def assess(self, subject: Subject) -> Assessment:
        data, alpha = subject.data, subject.trial.train.alpha
        if not (self.environments and (untested := self._untested(data))):
            counted = self.count(data, subject.correct, alpha)
            return counted or assess_balls(subject, self.balls(data.generator), self.draws)
        assert data.reserved and data.reserved.group is not None and data.test.group is not None
        own = torch.isin(data.reserved.group, torch.tensor(untested))
        group = torch.cat([data.test.group, data.reserved.group[own]])
        correct = torch.cat([subject.correct, subject.correct_on_source[own]])
        found = assess_listed(
            data.group_names, group, correct, alpha, self.environments, self.budgets
        )
        return replace(found, figures=[subject.source_accuracy(subject.correct_on_source)])

    def count(self, data: Splits, correct: torch.Tensor, alpha: float) -> Assessment | None:
        if not self.environments or self._untested(data):
            return None
        group = data.test.group
        assert group is not None
        return assess_listed(
            data.group_names, group, correct, alpha, self.environments, self.budgets
        )

    def _untested(self, data: Splits) -> list[int]:
        listed = (name for name in data.untested_groups() if name in (self.environments or ()))
        return list(map(data.group_names.index, listed))

    def balls(self, world: World) -> list[EnvironmentBall]:
        identity = torch.eye(world.d_e, dtype=torch.float64)
        centre = Environment(0 * identity[0], identity)
        scales = self.deviation or (world.typical_deviation, world.typical_deviation)
        if self.around is not None and self.deviation:
            centre = Environment(world.environments[self.around].mean, identity)
        elif self.around is not None:
            centre, scales = world.environments[self.around], (1, 1)
        unit = world.typical_norm if self.relative else 1
        return [EnvironmentBall(centre, budget * unit, scales) for budget in self.budgets]

    def reports(self, sections: list[list[Row]]) -> list[Report]:
        return [] if self.environments else complexity_reports(sections)
