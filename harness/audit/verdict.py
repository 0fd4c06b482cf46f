"""The one place where a certificate and the attack on it become a status."""

from collections.abc import Callable

from harness.audit.assessment import Assessment
from harness.results.records import Status, Verdict

FALSE_ACCUSATION = 1e-6  # the most that a sound certificate risks being refuted by chance


def decide(found: Assessment, higher_is_better: bool, explain: Callable[[int], str]) -> Verdict:
    """The status of a job. `explain` words the crossing of the bound at a position."""
    crossed = [i for i, bound in enumerate(found.bounds) if bound.beaten(higher_is_better)]
    refutations = [*found.refutations, *map(explain, crossed[-1:])]
    status: Status = "ok"
    if refutations:
        status = "assumption_violated" if found.basis == "conditional" else "refuted"
    unaudited = found.unaudited
    if found.basis and not (unaudited or found.n_audited):
        unaudited = "Not audited: no witness could be replayed."
    shares = [share for b in found.bounds if (share := b.detectable(higher_is_better)) is not None]
    return Verdict(
        status=status,
        message=" ".join(refutations[-1:] or filter(None, [unaudited, *found.caveats])),
        basis=found.basis,
        refits=len(found.bounds) if found.replays is None else found.replays,
        unaudited="" if refutations else unaudited,
        detectable=None if refutations or unaudited else min(shares, default=None),
    )
