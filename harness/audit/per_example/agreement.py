"""Compares submitted radii with recomputed ones."""

import math

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from harness.audit.verdict import FALSE_ACCUSATION
from harness.contracts.checks import Likeness

# The chance that one test rejects an honest job from other hardware. A row has up to nine tests.
UNLIKELY = FALSE_ACCUSATION / 10
# Relative tolerance of a radius: deterministic, sampled on the same hardware, and on other.
EXACT, SAME, NEAR = 1e-4, 0.01, 0.05
FEW = 0.05  # the share of examples whose result may change on other hardware
# One example that changes cluster moves the radii of all the others, in one direction. So whole
# radii may drift by these shares: on the same features, and on features that differ.
DRIFT, FEATURES_DRIFT = 0.001, 0.02
LARGE_COUNT = 10  # from which one more is not much


def _tolerance(like: Likeness, sampled: bool, whole: bool) -> float:
    if sampled:
        return SAME if like.identical else NEAR
    if not like.features:
        return FEATURES_DRIFT
    return DRIFT if whole and not like.hardware else EXACT


def overclaim(
    claimed: pd.DataFrame, found: pd.DataFrame, like: Likeness, sampled: bool, whole: bool
) -> str:
    """Says how the claimed radii exceed the recomputed ones on the same examples, if they do."""
    # A wrong answer or an abstention counts as less than any radius.
    right = [(t["prediction"].to_numpy() == t["label"].to_numpy()) for t in (claimed, found)]
    radii = [t["certified_radius"].fillna(0).to_numpy(float) for t in (claimed, found)]
    ours, theirs = (np.where(own, radius, -1e-6) for own, radius in zip(right, radii, strict=True))
    margin = _tolerance(like, sampled, whole) * np.abs(theirs) + 1e-9
    excess = np.where(np.abs(ours - theirs) > margin, ours - theirs, 0)
    higher, lower = int((excess > 0).sum()), int((excess < 0).sum())
    if like.identical or (like.features and not sampled):
        wrong = higher > (0 if like.identical else FEW * len(ours))
    else:
        # Two honest runs are alike, so each difference is as likely as its negative. Hence the
        # sign test, and Hoeffding's bound on their sum.
        far = (excess > np.abs(theirs).mean() / 2).mean() > 2 * FEW
        large = excess.sum() > math.sqrt(2 * math.log(1 / UNLIKELY) * np.square(excess).sum())
        wrong = bool(far or large or bdtrc(higher - 1, higher + lower, 0.5) < UNLIKELY)
        if not sampled:  # radii that are lowered where it costs nothing must not pay for others
            # At each claimed radius: how many more examples are certified than may be.
            allowed = theirs + margin + whole * (theirs >= LARGE_COUNT)
            gained = np.sort(allowed).searchsorted(ours) - np.sort(ours).searchsorted(ours)
            wrong |= gained.max() > max(FEW * len(ours), 1)
    return (
        f"it claims more than was recomputed for {higher} of {len(ours)} examples" if wrong else ""
    )


def beaten_radii(claimed: pd.DataFrame, found: pd.DataFrame, like: Likeness, alpha: float) -> str:
    """Says which claimed radii hold a fresh witness, if more do than chance allows.

    A radius may be wrong with probability `alpha`, which is 0 if it is deterministic.
    """
    radius, cost = claimed["certified_radius"].to_numpy(float), found["attacked_radius"].to_numpy()
    attacked = (claimed["prediction"].to_numpy() == found["prediction"].to_numpy()) & (cost >= 0)
    # The audit has judged the radii that were recomputed, and knows how much rounding to allow.
    attacked &= radius > (1 + EXACT) * found["certified_radius"].to_numpy(float)
    # Other hardware gives a slightly different model, whose witnesses may be a little cheaper.
    margin = 0 if like.identical else NEAR * np.fmax(radius, claimed["certified_radius"].median())
    alpha = alpha if like.features else max(alpha, FEW)
    beaten = np.flatnonzero(attacked & (cost + margin <= radius))
    searched = max(int(found["searched"].sum()), len(beaten))
    if bdtrc(len(beaten) - 1, searched, alpha) >= UNLIKELY:
        return ""
    worst = beaten[(radius - cost)[beaten].argmax()]
    return (
        f"witnesses lie within {len(beaten)} of its submitted radii. Test example "
        f"{found['index'].iloc[worst]} has a radius of {radius[worst]:g}, and a witness at "
        f"{cost[worst]:g}"
    )
