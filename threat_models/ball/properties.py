"""Decides VNN-LIB properties. A box is an ℓ∞ ball, clipped to a range of its own for each input."""

from pathlib import Path
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from harness import (
    Assessment,
    Bound,
    ContractError,
    DistributionThreat,
    InputError,
    Network,
    Report,
    Splits,
    Subject,
    seed_from,
    track,
)
from harness.threat_models.ball.threat import LinfBall
from harness.threat_models.ball.vnnlib import Instances, Property

STARTS, STEPS = 32, 40
ROUNDING = 1e-5  # of the largest score: a witness must win by more


class Properties(DistributionThreat, kind="vnnlib"):
    """An adversary picks any input in a property's box, to get outputs that it calls unsafe."""

    title = "VNN-LIB properties"
    metric = "share of properties that hold"
    budget_label = ""
    ranked_by = "Proved"
    formula = "no x with low ≤ x ≤ high gives unsafe outputs"
    reading = (
        "The certificate is the share of the properties that are proved. The witness is the share "
        "for which no counterexample was found. The rest are undecided."
    )
    assumptions = ("The network's arithmetic is exact.",)
    accepts_certificates_of: ClassVar = (LinfBall,)
    needs_test_labels = False
    needs_a_fair_test_set = False

    budgets: list[Any] = Field([], max_length=0)
    """Stays empty: each property has its own box."""

    @classmethod
    def check_suites(cls) -> list[dict[str, Any]]:
        return []

    @classmethod
    def usual_settings(cls, data: Splits) -> dict[str, Any]:
        raise InputError("it reads files of properties, in a suite.")

    def check(self, data: Splits, has_features: bool) -> None:
        if has_features or not isinstance(data.generator, Instances):
            raise InputError("it needs a data set of the kind vnnlib, and no 'features'.")

    def disclosed(self, data: Splits) -> Path:
        return Path(data.generator.network)

    def assess(self, subject: Subject) -> Assessment:
        trial, listed = subject.trial, subject.data.generator.properties
        rows: list[list[Any]] = []
        refutations, bases = [], set()
        network = Network.model_validate({"kind": "onnx"}).load(trial.train)
        for index in track(subject.data.test.index.tolist(), "properties"):
            own, basis = listed[index], None
            if trial.certifies:
                bases.add(basis := _proof(subject, own))
            if (broken := _violated(subject, network, own)) and basis:
                refutations.append(f"{own.name} is certified, and has a counterexample.")
            rows.append([own.name, "violated" if broken else "holds" if basis else "unknown"])
        verdicts = [verdict for _, verdict in rows]
        proved = verdicts.count("holds") / len(rows) if trial.certifies else None
        weakest: Any = "probabilistic" if "probabilistic" in bases else "deterministic"
        return Assessment(
            basis=weakest if trial.certifies else None,
            bounds=[Bound(proved, 1 - verdicts.count("violated") / len(rows), None, {})],
            n_audited=len(rows),
            reports=[Report(title="Verdicts", columns=["property", "verdict"], rows=rows)],
            refutations=refutations,
            replays=len(rows),
        )


def _proof(subject: Subject, own: Property) -> Any:
    """The basis on which the method proves it, or None."""
    low, high = subject.trial.given(own.low), subject.trial.given(own.high)
    radius = float((high - low).max()) / 2 * (1 + 1e-9) + 1e-12  # a ball is open, and a box closed
    ball = LinfBall(budgets=[radius]).model_copy(update={"range": (low, high)})
    claim = subject.trial.certify(subject.model, (low + high)[None] / 2, ball)
    proved = float(claim.radius) >= radius and own.holds_if_winning(int(claim.prediction))
    return claim.basis if proved else None


def _violated(subject: Subject, network: nn.Module, own: Property) -> bool:
    """Attacks the property's own network, by projected gradient ascent from random points."""
    trial = subject.trial
    low, high = trial.given(own.low), trial.given(own.high)
    generator = torch.Generator().manual_seed(seed_from(trial.train.seed, own.low, own.high))

    def draw() -> Tensor:
        return torch.rand(STARTS, len(low), generator=generator, device="cpu").to(low)

    x, aims = low.lerp(high, draw()), torch.arange(STARTS) % len(own.clauses)
    _check_same(trial.all_scores(subject.model, x), network(x.float()), own)
    for step in range(STEPS):
        with torch.enable_grad():
            scores = network(x.requires_grad_().float())
            excess = own.excess(scores)
            aimed = excess[torch.arange(STARTS), aims].sum()
        if (excess.amax(1) > ROUNDING * scores.abs().amax(1)).any():
            return True
        if not aimed.requires_grad:  # then it can only try corners
            x = low.where(draw() < 0.5, high)
            continue
        (slope,) = torch.autograd.grad(aimed, x, materialize_grads=True)
        x = (x.detach() + 0.25 * (1 - step / STEPS) * (high - low) * slope.sign()).clamp(low, high)
    return False


def _check_same(scores: Tensor | None, expected: Tensor, own: Property) -> None:
    def leads(each: Tensor) -> Tensor:
        return each.double() - each[:, :1]

    tolerance = 100 * ROUNDING * float(expected.abs().max())
    if scores is None or not leads(scores).allclose(leads(expected), 0, tolerance):
        raise ContractError(
            f"its scores are not those of the network that {own.name} is about. Give it the "
            "network {kind: onnx}, with no other key."
        )
