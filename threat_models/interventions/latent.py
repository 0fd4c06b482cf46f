"""The bracket over balls of environments: exact for a linear rule, else probabilistic."""

from dataclasses import replace

import numpy as np

from harness import (
    FALSE_ACCUSATION,
    Assessment,
    Bound,
    Figure,
    Subject,
    clopper_pearson,
    lower_bound,
    upper_bound,
)
from harness.threat_models.interventions.adversary import Intervener
from harness.threat_models.interventions.ball import EnvironmentBall, Intervention
from harness.threat_models.interventions.exact import LinearRule

SHORTFALL = "Short of the invariant"
FAR = 1e6  # times the largest radius: a break-even radius beyond it is rounding


def assess_balls(subject: Subject, balls: list[EnvironmentBall], draws: int) -> Assessment:
    adversary = Intervener(subject)
    world = adversary.world
    declared = subject.trial.affine(subject.model) if world.linear else None
    leak = penalty = None
    if declared:
        weight, bias = (both[1] - both[0] for both in declared)
        rule = LinearRule.on_inputs(world, weight, float(bias))
        bounds = [_replayed(adversary, ball, *rule.worst(ball), draws) for ball in balls]
        if not any(bound.beaten() for bound in bounds):
            adversary.check_weights(balls[-1], declared, draws)
        found = Assessment("deterministic", bounds, draws)
        leak, penalty = rule.leak, rule.irm_penalty()
        if (radius := rule.break_even(balls[-1].centre)) and radius < FAR * world.typical_norm:
            found.bounds[-1].witness["break-even radius"] = radius
    else:
        found = _any_predictor(adversary, balls, draws)
        penalty = adversary.irm_penalty(draws)

    optimum, _ = LinearRule(world, world.invariant_weights, world.log_odds).worst(balls[-1])
    certified = found.bounds[-1].certified
    shortfall = None if certified is None else optimum - certified
    sampled = "" if penalty is None or declared else "sampled"  # then about 0.2 / draws too high
    figures = [
        Figure(name="IRM penalty", unit="number", value=_finite(penalty), note=sampled),
        Figure(name="Leak", unit="ratio", value=leak),
        Figure(name=SHORTFALL, unit="share", value=shortfall),
    ]
    return replace(found, figures=figures)


def _any_predictor(adversary: Intervener, balls: list[EnvironmentBall], draws: int) -> Assessment:
    shifts: list[Intervention] = []
    pairs = []
    for ball in balls:
        shift, credit = adversary.with_attacks(ball, adversary.search(ball, shifts[-1:]))
        shifts.append(shift)
        pairs.append((ball, shift, credit))
    low, high = balls[0].scales
    if low < high:
        caveat = "No certificate: only a linear predictor has one over a range of deviations."
        bounds = [_replayed(adversary, ball, None, s, draws, **credit) for ball, s, credit in pairs]
        return Assessment(None, bounds, draws, caveats=[caveat])

    # One bound at the centre serves every radius, so that they all hold together.
    hits = np.array(adversary.hits(balls[0], Intervention(balls[0].centre.mean, low), draws))
    alpha = adversary.trial.train.alpha
    centre, surely = (
        float(lower_bound(hits, draws, a)) for a in (alpha, min(alpha, FALSE_ACCUSATION))
    )
    bounds = []
    for ball, shift, credit in pairs:
        certified = ball.accuracy_anywhere(centre)
        bound = _replayed(adversary, ball, certified, shift, draws, **credit)
        slack = bound.slack + certified - ball.accuracy_anywhere(surely)
        bounds.append(replace(bound, slack=slack))
    return Assessment("probabilistic", bounds, draws)


def _replayed(
    adversary: Intervener,
    ball: EnvironmentBall,
    certified: float | None,
    shift: Intervention,
    draws: int,
    **credit: str,
) -> Bound:
    hits = adversary.hits(ball, shift, draws)
    slack = float(upper_bound(np.array(hits), draws, FALSE_ACCUSATION)) - hits / draws
    witness = {"radius": ball.radius, "mean": shift.mean.tolist(), "scale": shift.scale}
    return Bound(certified, hits / draws, clopper_pearson(hits, draws), witness | credit, slack)


def _finite(value: float | None) -> float | None:
    return value if value is not None and np.isfinite(value) else None
