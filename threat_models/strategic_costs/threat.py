import math
from typing import Annotated, Any, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from harness import (
    Assessment,
    Bound,
    Chart,
    ContractError,
    DistributionThreat,
    InputError,
    Report,
    Series,
    Splits,
    Subject,
    Utility,
)
from harness.threat_models.strategic_costs.costs import Costs
from harness.threat_models.strategic_costs.worst_case import (
    cost_with_gain,
    errors,
    margin,
    worst_gain,
)

Size = Annotated[float, Field(ge=1e-12, le=1e12, strict=True)]
Width = Annotated[float, Field(ge=0, le=1, strict=True)]

MOST_SHOWN = 8  # inputs, in a witness or a message
CHART_POINTS = 201
ROUNDING = 1e-6  # of a score, as a share of its terms
MOST_TIPPED = 0.001  # of the agents; a larger share could matter beside the margin


class StrategicCosts(DistributionThreat, kind="strategic_costs"):
    """Everyone wants to be put in the second class. An agent who knows the linear classifier
    changes their inputs if that gets them accepted and is worth its cost; their label stays.
    """

    title = "Strategic costs"
    metric = "error"
    higher_is_better = False
    budget_label = "width of the cost set"
    formula = "P(f(best response to f at cost c) ≠ y) ≤ certified, for every c in the set"
    assumptions = (
        "All agents share one cost. They know the classifier, which is deployed once.",
        "Inputs move freely, even to values that nobody has.",
        "Test examples are independent draws, from before anyone moved.",
    )
    reading = (
        "The worst error on the test examples is found exactly, and a certificate adds the DKW "
        "margin for the population; it needs no interval. The witness is a cost, under which the "
        "agents are moved and classified again. Tightness is the ratio of the two. "
        "Clean accuracy is with nobody moving."
    )

    budgets: list[Width] = Field([0, 0.25, 0.5, 0.75, 1], min_length=1)
    """Widths of the set of costs: 1 is the declared ranges, and 0 their geometric means."""
    costs: dict[str | int, tuple[Size, Size]] = Field({})
    """The [least, most] cost c_j of changing each input, by its name or position."""
    others: tuple[Size, Size] | None = None
    """The [least, most] cost of every input that is not listed; with null, those cannot change."""
    utility: Size = 1.0
    """What acceptance is worth: an agent makes a change d if sqrt(Σ c_j d_j²) is at most this."""
    accepted: str | None = None
    """The name of the second class, which agents want, as a check on the classes' order; needed
    unless that is 1, +1 or `accepted`.
    """

    @model_validator(mode="after")
    def _ranges(self) -> Self:
        if not (self.costs or self.others):
            raise InputError("say what can be gamed, as in costs: {age: [1, 4]} or others: [1, 4].")
        for name, (low, high) in [*self.costs.items(), ("others", self.others or (1, 1))]:
            if low > high:
                message = f"the cost of '{name}' is written [least, most]. Swap the two."
                raise InputError(message, "costs" if name in self.costs else "others")
        return self

    def wording(self) -> dict[str, Any]:
        ranges = {f"input {name}": ends for name, ends in self.costs.items()}
        ranges |= {"any other" if self.costs else "any input": self.others} if self.others else {}
        listed = ", ".join(
            f"{low:g} to {high:g} for {name}" for name, (low, high) in ranges.items()
        )
        wanted = f" Accepted means “{self.accepted}”." if self.accepted else ""
        return {
            "statement": f"{self.summary()}{wanted} A change d is worth it if √(Σ c_j d_j²) ≤ "
            f"{self.utility:g}. At width 1, c_j is from {listed}"
            f"{'' if self.others else ', and no other input can change'}. Towards width 0 each "
            "range shrinks to its geometric mean."
        }

    @classmethod
    def check_suites(cls) -> list[dict[str, Any]]:
        threat = {"kind": cls.kind, "costs": {"0": [0.25, 25], "1": [4, 6.25]}}
        return [{"dataset": {"kind": "two_gaussians", "n": 200}, "threat_model": threat}]

    def check(self, data: Splits, has_features: bool) -> None:
        if len(data.class_names) != 2:
            raise InputError(
                f"agents are rejected or accepted, and {data.title} has {len(data.class_names)} "
                "classes. Choose two with 'classes', the accepted one last."
            )
        first, second = data.class_names
        if second not in ([self.accepted] if self.accepted else ["1", "+1", "accepted"]):
            raise InputError(
                f"agents want the second class. If that is '{second}', say accepted: '{second}'. "
                f"If it is '{first}', also give the data set classes: ['{second}', '{first}'].",
                "accepted",
            )
        if has_features:
            raise InputError("costs are those of the data set's own inputs. Remove 'features'.")
        self.disclosed(data)

    def disclosed(self, data: Splits) -> Costs:
        names = _names(data)
        ranges = torch.tensor(self.others or (math.inf,) * 2, dtype=torch.float64)
        ranges = ranges.repeat(len(names), 1)
        places = {name.casefold(): place for place, name in enumerate(names)}
        for name, ends in self.costs.items():
            if (place := places.pop(str(name).casefold(), None)) is None:
                whole = [name for name in names if "=" not in name]
                raise InputError(
                    f"'{name}' is listed twice, or is no input of {data.title}. Its numbers are: "
                    f"{', '.join(whole[:100])}{', …' if whole[100:] else ''}.",
                    "costs",
                )
            ranges[place] = ranges.new_tensor(ends)
        return Costs(ranges[:, 0], ranges[:, 1], self.utility)

    def assess(self, subject: Subject) -> Assessment:
        trial, data = subject.trial, subject.data
        if not (affine := trial.affine(subject.model)):
            return Assessment(
                caveats=["No bracket: it declares no linear weights for agents to respond to."]
            )
        weight, bias = (both[1] - both[0] for both in affine)
        # Sum row by row: a matrix product may round equal rows to different scores.
        terms = trial.test.flatten(1).double().cpu() * weight
        scores, size = terms.sum(1) + bias, terms.abs().sum(1).max() + bias.abs()
        wanted, whole, count = data.test.y == 1, self.disclosed(data), len(scores)
        excess, half_width = margin(count, trial.train.alpha), margin(count, 0.025)

        misjudged: list[Tensor] = []  # under each witness

        def bound(costs: Costs) -> Bound:
            least, most = (costs.gain(weight, cost) for cost in (costs.high, costs.low))
            gain, _ = worst_gain(scores, wanted, least, most)
            # Agents who end exactly on the boundary at an extreme cost may fall on either side.
            room = ROUNDING * (size + most)
            _, worst = worst_gain(scores, wanted, least - room, most + room)
            cost = cost_with_gain(costs, weight, gain)
            wrong, tipped = _replayed(subject, affine, costs, cost, scores)
            error = float(wrong.double().mean())
            misjudged.append(wrong)
            gamed = cost.isfinite().nonzero()[:MOST_SHOWN, 0].tolist()
            named = {_names(data)[j]: float(cost[j]) for j in gamed}
            witness = {"gain": float(gain), "cost": named}
            interval = max(error - half_width, 0), min(error + half_width, 1)
            return Bound(min(worst + excess, 1), error, interval, witness, tipped, worst)

        bounds = [bound(whole.narrow(width)) for width in self.budgets]
        return Assessment(
            basis="probabilistic",
            bounds=bounds,
            utility=[_once_moved(bounds[0], wanted)],
            n_audited=count,
            terms=misjudged[-1:],
            reports=[_profile(whole.narrow(self.budgets[-1]), weight, scores, wanted)],
        )


def _once_moved(narrowest: Bound, wanted: Tensor) -> Utility:
    """A classifier that expects agents to move may be useful only once they do."""
    assert narrowest.attacked is not None and narrowest.interval
    (low, high), share = narrowest.interval, float(wanted.double().mean())
    return Utility(
        name="Accuracy once agents move",
        value=1 - narrowest.attacked,
        interval=(1 - high, 1 - low),
        trivial=max(share, 1 - share),
    )


def _names(data: Splits) -> list[str]:
    return data.input_names or list(map(str, range(data.test.x[0].numel())))


def _replayed(
    subject: Subject, affine: tuple[Tensor, Tensor], costs: Costs, cost: Tensor, scores: Tensor
) -> tuple[Tensor, float]:
    """Returns who is misjudged after each agent's best move, and the share decided by rounding."""
    trial, weight = subject.trial, affine[0][1] - affine[0][0]
    move = costs.best_move(weight, cost)
    if not costs.allows(move, cost):
        raise ArithmeticError("the worst cost, or its move, lies outside the declared set")
    x = trial.test
    accepted = torch.zeros(len(x), dtype=torch.bool)
    for tried in (x, x + move.to(x).view_as(x[0])):
        prediction = trial.predict(subject.model, tried)
        trial.check_affine(affine, tried, prediction)
        accepted |= prediction == 1
    # check_affine has already limited these differences to rounding.
    tipped = accepted != (scores + costs.gain(weight, cost) > 0)
    if tipped.double().mean() > MOST_TIPPED:
        raise ContractError(
            f"rounding decides {int(tipped.sum()):,} of its {len(x):,} answers. Compute in "
            "float64, and declare weights that do not cancel."
        )
    return accepted != (subject.data.test.y == 1), float(tipped.double().mean())


def _profile(costs: Costs, weight: Tensor, scores: Tensor, wanted: Tensor) -> Report:
    places = torch.linspace(0, 1, CHART_POINTS, dtype=torch.float64).tolist()
    gains = torch.stack([costs.gain(weight, costs.between(place)) for place in places])
    line = Series(name="test error", x=places, y=(100 * errors(scores, wanted, gains)).tolist())
    return Report(
        title="Error by the true cost",
        caption="Cheap moves let in those who should be rejected. Expensive ones keep out those "
        "whom the classifier expected to move. So the worst cost may lie anywhere between.",
        chart=Chart(x_label="from the least cost to the most", y_label="error (%)", series=[line]),
    )
