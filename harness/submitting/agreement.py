"""Compares a submitted result with a recomputed one."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binom

from harness.audit.verdict import FALSE_ACCUSATION
from harness.results.records import Summary

# The chance that one test rejects an honest job from other hardware. A row has up to nine tests.
UNLIKELY = FALSE_ACCUSATION / 10
# Relative tolerance of a radius: deterministic, sampled on the same hardware, and on other.
EXACT, SAME, NEAR = 1e-4, 0.01, 0.05
FEW = 0.05  # the share of examples whose result may change on other hardware
# One example that changes cluster moves the radii of all the others, in one direction. So whole
# radii may drift by these shares: on the same features, and on features that differ.
DRIFT, FEATURES_DRIFT = 0.001, 0.02
LARGE_COUNT = 10  # from which one more is not much


@dataclass(frozen=True)
class Likeness:
    """What a submitted job and its recomputation have in common."""

    features: bool  # to the last bit
    hardware: bool
    whole: bool = False  # the radii are counts

    @property
    def identical(self) -> bool:
        return self.features and self.hardware

    def tolerance(self, sampled: bool) -> float:
        if sampled:
            return SAME if self.identical else NEAR
        if not self.features:
            return FEATURES_DRIFT
        return DRIFT if self.whole and not self.hardware else EXACT


def differences(
    claimed: Summary, found: Summary, tolerance: Callable[[float], float], reports: bool = True
) -> list[str]:
    """Lists where two summaries differ in what a board shows. Numbers get a tolerance."""
    unshown: dict[str, Any] = {"exhibits": True, "examples": True, "diagnostics": True}
    unshown |= {end: {"__all__": {"witness"}} for end in ("points", "curve")}
    unshown |= {} if reports else {"reports": True}
    ours, theirs = (dict(_leaves(each.model_dump(exclude=unshown))) for each in (claimed, found))
    if ours.keys() != theirs.keys():
        return [f"its {min(ours.keys() ^ theirs.keys())} is missing or out of place"]

    def agree(own: object, value: object) -> bool:
        if isinstance(own, int | float) and isinstance(value, int | float):
            return abs(own - value) <= tolerance(value)
        return own == value

    return [
        f"{name} is {_shown(ours[name])}, but {_shown(value)}"
        for name, value in theirs.items()
        if not agree(ours[name], value)
    ]


def _leaves(value: Any, name: str = "") -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, f"{name} {key}".strip())
    elif isinstance(value, list | tuple):
        for place, item in enumerate(value, start=1):
            label = item.get("name", item.get("budget", "")) if isinstance(item, dict) else ""
            suffix = f" ({label})" if label != "" else ""
            yield from _leaves(item, f"{name} {place}{suffix}")
    else:
        yield name, value


def _shown(value: object) -> str:
    return (
        f"{value:.6g}" if isinstance(value, float) else "absent" if value is None else repr(value)
    )


def overclaim(claimed: pd.DataFrame, found: pd.DataFrame, like: Likeness, sampled: bool) -> str:
    """Says how the claimed radii exceed the recomputed ones on the same examples, if they do."""
    # A wrong answer or an abstention counts as less than any radius.
    right = [(t["prediction"].to_numpy() == t["label"].to_numpy()) for t in (claimed, found)]
    radii = [t["certified_radius"].fillna(0).to_numpy(float) for t in (claimed, found)]
    ours, theirs = (np.where(own, radius, -1e-6) for own, radius in zip(right, radii, strict=True))
    margin = like.tolerance(sampled) * np.abs(theirs) + 1e-9
    excess = np.where(np.abs(ours - theirs) > margin, ours - theirs, 0)
    higher, lower = int((excess > 0).sum()), int((excess < 0).sum())
    if like.identical or (like.features and not sampled):
        wrong = higher > (0 if like.identical else FEW * len(ours))
    else:
        # Two honest runs are alike, so each difference is as likely as its negative. Hence the
        # sign test, and Hoeffding's bound on their sum.
        far = (excess > np.abs(theirs).mean() / 2).mean() > 2 * FEW
        large = excess.sum() > math.sqrt(2 * math.log(1 / UNLIKELY) * np.square(excess).sum())
        wrong = bool(far or large or binom.sf(higher - 1, higher + lower, 0.5) < UNLIKELY)
        if not sampled:  # radii that are lowered where it costs nothing must not pay for others
            # At each claimed radius: how many more examples are certified than may be.
            allowed = theirs + margin + like.whole * (theirs >= LARGE_COUNT)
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
    if binom.sf(len(beaten) - 1, found["searched"].sum(), alpha) >= UNLIKELY:
        return ""
    worst = beaten[(radius - cost)[beaten].argmax()]
    return (
        f"witnesses lie within {len(beaten)} of its submitted radii. Test example "
        f"{found['index'].iloc[worst]} has a radius of {radius[worst]:g}, and a witness at "
        f"{cost[worst]:g}"
    )
