from dataclasses import replace
from functools import partial
from typing import Any, Literal, Self

import pandas as pd
import torch
from pydantic import Field, NonNegativeInt, model_validator
from torch import Tensor, nn

from harness import Assessment, Backbone, Figure, InputError, ProcedureThreat, Splits, Trial
from harness.threat_models.opposing_signals.descent import Descent
from harness.threat_models.opposing_signals.display import charts, exhibit
from harness.threat_models.opposing_signals.landscape import Landscape
from harness.threat_models.opposing_signals.planted import PlantedOutliers
from harness.threat_models.opposing_signals.trajectory import Trajectory, train

MOST_LOSSES = 5 * 10**7  # steps times examples


class OpposingSignals(ProcedureThreat, kind="opposing_signals"):
    """A diagnostic, with no adversary and no certificate. Under full-batch descent, it finds the
    two groups of training examples whose losses swing most against each other.
    """

    title = "Opposing signals"
    metric = "training loss"
    unit = "number"
    higher_is_better = False
    budget_label = ""
    ranked_by = ""
    formula = "Z[t, i] = (l_i(t+1) − 2 l_i(t) + l_i(t−1)) / 2"
    reading = (
        "A report, with no ranking. Groups A and B are the two ends of Z's top singular vector, so "
        "some pair is always found. The control trains again from the same weights, without the "
        "planted feature or else without both groups, and finds its own pair. Where it swings and "
        "sharpens alike, the groups are not the cause. Late sharpness is the median over the last "
        "two thirds, amplitude is Z's deviation in the groups, and correlation is that of their "
        "changes from step to step. Precision is the groups' share that was planted, 0.1 by "
        "chance. The threshold 2 / lr is for plain gradient descent alone."
    )
    takes = Descent

    budgets: list[Any] = Field([], max_length=0)
    """Stays empty: this diagnostic has no adversary."""
    network: Backbone
    """The network to train, which gets a fresh last layer."""
    loss: Literal["squared", "cross_entropy"] = "squared"
    """Half the squared error to one-hot labels (±1 for two classes), or cross-entropy."""
    steps: int = Field(1500, ge=4)
    """Steps of full-batch training."""
    burn_in: NonNegativeInt = 100
    """How many of the first steps are left out when the groups are sought."""
    share: float = Field(0.05, gt=0, le=0.25)
    """The fraction of the training examples in each of the two groups."""
    probes: int = Field(31, ge=2, le=1000)
    """At how many evenly spaced steps sharpness (the Hessian's top eigenvalue) is measured."""

    @model_validator(mode="after")
    def _leaves_steps(self) -> Self:
        if self.steps < self.burn_in + 4:
            raise InputError(f"the first {self.burn_in} steps are a 'burn_in'. Take more.", "steps")
        return self

    @classmethod
    def check_suites(cls) -> list[dict[str, Any]]:
        threat: dict[str, Any] = {"kind": cls.kind, "network": {"kind": "mlp", "hidden": [8]}}
        threat |= {"steps": 40, "burn_in": 10, "probes": 3}
        return [{"dataset": {"kind": "planted_outliers", "n": 100}, "threat_model": threat}]

    def check(self, data: Splits, has_features: bool) -> None:
        if not data.classified or len(data.train) < 4:
            raise InputError("it needs four or more training examples with classes.")
        if self.steps * len(data.train) > MOST_LOSSES:
            raise InputError(
                f"it keeps every example's loss at every step, {MOST_LOSSES:,} at most. Take fewer "
                "'steps', or a 'subsample' of the data set."
            )
        if has_features and isinstance(data.generator, PlantedOutliers):
            raise InputError("the control needs the planted inputs as they are. Remove 'features'.")

    def assess(self, trial: Trial, data: Splits) -> Assessment:
        descent, x, y = trial.method, trial.train.x.float(), trial.train.y
        assert isinstance(descent, Descent)
        network = self._network(trial)

        def trained(x: Tensor, y: Tensor) -> Trajectory:
            landscape = Landscape(network, x, partial(self._losses, y))
            logged = train(descent, landscape, self.steps, self.probes)
            return Trajectory(*logged, self.burn_in, self.share)

        run = trained(x, y)
        group = torch.zeros(len(y), dtype=torch.long)
        group[run.groups[0]], group[run.groups[1]] = 1, 2
        planted = data.generator if isinstance(data.generator, PlantedOutliers) else None
        kept = (group == 0).to(x.device)
        control = trained(planted.without_feature(x), y) if planted else trained(x[kept], y[kept])

        is_planted = data.train.index < planted.planted if planted else None
        own, controls = (_figures(each, is_planted) for each in (run, control))
        figures = [Figure(name="2 / lr", unit="number", value=descent.edge())]
        for figure, other in zip(own, controls, strict=True):
            figures += [figure, other.model_copy(update={"name": f"{other.name}, control"})]
        table = {"index": data.train.index.numpy(), "class": data.train.y.numpy()}
        table |= {"amplitude": run.swings.std(0).numpy(), "last loss": run.losses[-1].numpy()}
        return Assessment(
            figures=figures,
            reports=charts(run, control, descent.edge()),
            exhibits=[
                exhibit(f"Group {name}", data.train[rows], x[rows], data.class_names)
                for name, rows in zip("AB", run.groups, strict=True)
            ],
            table=pd.DataFrame(table | {"group": [("", "A", "B")[g] for g in group.tolist()]}),
        )

    def _network(self, trial: Trial) -> nn.Module:
        """Builds the network. With two classes and the squared loss, it has one output for +-1."""
        train = trial.train
        trunk = self.network.load(replace(train, x=train.x.float()))
        width = trunk(train.x[:1].float()).shape[1]
        single = train.n_classes == 2 and self.loss == "squared"
        head = nn.Linear(width, 1 if single else train.n_classes)
        return nn.Sequential(trunk, head.to(train.x.device))

    def _losses(self, y: Tensor, outputs: Tensor) -> Tensor:
        if self.loss == "cross_entropy":
            return nn.functional.cross_entropy(outputs, y, reduction="none")
        classes = outputs.shape[1]
        wanted = (2 * y - 1)[:, None] if classes == 1 else nn.functional.one_hot(y, classes)
        return (outputs - wanted).square().sum(1) / 2


def _figures(trajectory: Trajectory, is_planted: Tensor | None) -> list[Figure]:
    found = torch.cat(trajectory.groups)
    numbers = {
        "Last loss": float(trajectory.losses[-1].mean()),
        "Late sharpness": trajectory.late_sharpness,
        "Steps where the loss rose": trajectory.rises,
        "Amplitude": trajectory.amplitude(found),
        "Correlation": trajectory.correlation,
    }
    if is_planted is not None:
        numbers["Amplitude on the planted"] = trajectory.amplitude(is_planted)
        numbers["Precision"] = float(is_planted[found].double().mean())
    return [Figure(name=name, unit="number", value=value) for name, value in numbers.items()]
