"""Tests radii along a path to another class, with no knowledge of where the true boundary lies.

At one point a sound method is wrong, in its class or its radius, in at most a share alpha of its
runs. So a class that it gives clearly more often is the true one, and a radius that it reaches
clearly more often holds. If such radii join up two different classes, the method is unsound.
"""

import time

import numpy as np
import torch
from scipy.special import bdtrc

from harness.audit.per_example.attack_path import LARGE_ALPHA, AttackPath, PathAnswers
from harness.audit.verdict import FALSE_ACCUSATION
from harness.contracts.method import ABSTAIN
from harness.contracts.trial import ContractError

RISK = FALSE_ACCUSATION / 15  # for each of five tests, on each of three paths
SMALL_ALPHA = 1e-10
TAIL_ALPHA = 1e-5  # a bound can be right in the bulk of its distribution and wrong in the tail
SECONDS = 4.0  # of processor time, for the runs on one path
FEWEST_RUNS, MOST_RUNS = 8, 400
FEWEST_AT_THE_BOUNDARY = 100  # runs on two points, however slow the method or the machine
INSIDE = 0.96  # the share of the largest radius at which two points are put from the boundary


def check_exact(path: AttackPath) -> None:
    """Holds a certificate to the deterministic rule: within its radius, predict() never differs."""
    points, found = path.points, path.answers(path.points, 0, SMALL_ALPHA, predict=True)
    assert found.predicted is not None
    for point, own, radius in zip(
        points, found.certified.tolist(), found.radius.tolist(), strict=True
    ):
        for other, answer in zip(points, found.predicted.tolist(), strict=True):
            distance, reach = abs(other - point), path.reach(point, radius)
            inside = distance <= reach if path.whole else distance < reach
            if inside and own not in (ABSTAIN, answer):
                label = path.threat.describe().budget_label
                said = "abstains" if answer == ABSTAIN else f"gives class {answer}"
                raise ContractError(
                    f"an input is certified as class {own} up to {radius:.4g} "
                    f"({label}), but at {distance:.4g} predict() {said}"
                )


def calibrate(path: AttackPath) -> None:
    """Raises ContractError if a probabilistic certificate breaks a rule or misses too often."""
    points = path.points
    started = time.process_time()
    loose = [path.answers(points, ("strict", run), LARGE_ALPHA) for run in range(2)]
    # The number of runs is fixed before any that count, so that it cannot depend on their results.
    affordable = 2 * SECONDS / (time.process_time() - started + 1e-9)
    count = int(np.clip(affordable, FEWEST_RUNS, MOST_RUNS))
    strict = [
        path.answers(points, ("strict", run), SMALL_ALPHA, predict=True)
        for run in range(max(count // 20, 4))
    ]
    _check_abstains(strict)
    uses_alpha = not all(map(PathAnswers.same_claims, loose, strict))
    uses_draws = not all(strict[0].same_claims(run) for run in strict) or _varies(path)
    if not uses_draws and _predict_samples(path):  # a closed form, with a prediction that samples
        _check_misses(path, points, strict, SMALL_ALPHA)
        return
    if not (uses_alpha or uses_draws):
        try:
            check_exact(path)
        except ContractError as error:
            raise ContractError(
                f"it depends on neither train.alpha nor train.noise_seed, so it is held to the "
                f"deterministic rule: {error}"
            ) from None
        return
    if not uses_alpha and _ignores_alpha(path):
        raise ContractError(
            f"broken contract: it ignores train.alpha. Its radii vary with the draws, yet are the "
            f"same at alpha = {LARGE_ALPHA} as at {SMALL_ALPHA}"
        )
    _check_misses(path, points, strict, SMALL_ALPHA)
    if not uses_draws:
        # Draws that are all but unanimous give one radius, whatever their seed.
        if len(loose[0].radius[loose[0].radius >= 0].unique()) > 1:
            raise ContractError(
                "broken contract: its draws ignore train.noise_seed, so an audit cannot repeat "
                "them afresh. Draw from train.noise(example), or seed with train.noise_seed"
            )
        return
    for alpha in (LARGE_ALPHA if count >= 100 else 0.1 if count >= 25 else 0.02, TAIL_ALPHA):
        runs = [path.answers(points, run, alpha) for run in range(count)]
        _check_misses(path, points, runs, alpha)
    _check_largest_radius(path, max(float(run.radius.max()) for run in runs), count)


def _check_largest_radius(path: AttackPath, radius: float, count: int) -> None:
    """Spends many runs on the two points from which the largest radius just crosses the boundary.

    A bound that is too narrow when nearly all votes agree misses there, and hardly anywhere else.
    """
    radius = max(radius, path.whole)  # a radius of 1 may be rare, and false
    if not 0 < radius < np.inf:
        return
    middle = sum(path.boundary) / 2 - path.whole / 2
    inside = INSIDE * radius
    points = path.nearest([middle - inside + path.whole, middle + inside])
    runs, planned, missed = list[PathAnswers](), 5 * MOST_RUNS, False
    # One miss proves nothing, but earns all the planned runs. Too many so far stay too many.
    while len(runs) < planned and (missed or len(runs) < max(5 * count, FEWEST_AT_THE_BOUNDARY)):
        runs += [path.answers(points, ("largest", len(runs) + n), TAIL_ALPHA) for n in range(5)]
        missed = len(_joined_classes(path, points, runs, 1)) > 1
        if missed:
            _check_misses(path, points, runs, TAIL_ALPHA, planned)


def _check_abstains(strict: list[PathAnswers]) -> None:
    predicted = torch.stack([run.predicted for run in strict if run.predicted is not None])
    if any(len(set(column) - {ABSTAIN}) > 1 for column in predicted.T.tolist()):
        raise ContractError(
            f"broken contract: predict() guesses where it should abstain. At alpha = {SMALL_ALPHA} "
            "one input got two classes on different draws. Give ABSTAIN unless a test at level "
            "train.alpha tells the top class from the next"
        )


def _varies(path: AttackPath) -> bool:
    """Whether other draws ever change a claim. Radii move in steps, so many levels are tried."""
    return any(
        not PathAnswers.same_claims(
            *(path.answers(path.points, (run, alpha), alpha) for run in "ab")
        )
        for alpha in np.geomspace(LARGE_ALPHA, SMALL_ALPHA, 20).tolist()
    )


def _predict_samples(path: AttackPath) -> bool:
    """Whether other draws ever change a prediction."""
    for alpha in (LARGE_ALPHA, 0.01, SMALL_ALPHA):
        first, *others = (path.answers(path.points, run, alpha, True).predicted for run in range(4))
        if any(
            first is not None and other is not None and not first.equal(other) for other in others
        ):
            return True
    return False


def _ignores_alpha(path: AttackPath) -> bool:
    return all(
        PathAnswers.same_claims(
            *(path.answers(path.points, run, a) for a in (LARGE_ALPHA, SMALL_ALPHA))
        )
        for run in range(20)
    )


def _check_misses(
    path: AttackPath, points: list[float], runs: list[PathAnswers], alpha: float, planned: int = 0
) -> None:
    # At no point does a sound method miss `needed` times in the planned runs, but for RISK.
    planned = planned or len(runs)
    needed = int((bdtrc(np.arange(planned), planned, alpha) > RISK / len(points)).sum()) + 1
    if needed <= len(runs) and len(joined := _joined_classes(path, points, runs, needed)) > 1:
        raise ContractError(
            f"at alpha = {alpha:g} it is wrong too often. On a path from class {min(joined)} "
            f"to class {max(joined)}, the radii that it reached in at least {needed} of "
            f"{len(runs)} runs leave no room for a boundary"
        )


def _joined_classes(
    path: AttackPath, points: list[float], runs: list[PathAnswers], needed: int
) -> set[int]:
    """Classes that are joined up by radii which `needed` runs reach. Two or more contradict."""
    radii = torch.stack([run.radius for run in runs]).topk(needed, dim=0).values[-1].tolist()
    classes = torch.stack([run.certified for run in runs]).T.tolist()
    spans = [
        (point - path.reach(point, radius), point + path.reach(point, radius), given)
        for point, radius, given in zip(points, radii, classes, strict=True)
        if radius >= 0
    ]
    joined: set[int] = set()
    end = -np.inf
    for low, high, given in sorted(spans):
        sure = {c for c in set(given) - {ABSTAIN} if given.count(c) >= needed}
        joined, end = sure | (joined if low <= end else set()), max(end, high)
        if len(joined) > 1:
            break
    return joined
