"""The one place where a certificate and the attack on it become a status."""

from collections.abc import Mapping

from harness.contracts.assessment import Assessment
from harness.contracts.threat import ThreatModel
from harness.results.records import Status, Verdict

FALSE_ACCUSATION = 1e-6  # the most that a sound certificate risks being refuted by chance
MOST_ERRORS = 3  # of attacks, in a message


def decide(threat: ThreatModel, found: Assessment) -> Verdict:
    higher_is_better = threat.describe().higher_is_better
    crossed = [i for i, bound in enumerate(found.bounds) if bound.beaten(higher_is_better)]
    refutations = [*found.refutations, *(threat.explain(found, last) for last in crossed[-1:])]
    status: Status = "ok"
    if refutations:
        status = "assumption_violated" if found.basis == "conditional" else "refuted"
    unaudited = found.unaudited
    if found.basis and not (unaudited or found.n_audited):
        unaudited = "Not audited: no witness could be replayed."
    shares = [bound.detectable(higher_is_better) for bound in threat.ranking_bounds(found)]
    return Verdict(
        status=status,
        message=" ".join(refutations[-1:] or filter(None, [unaudited, *found.caveats])),
        basis=found.basis,
        refits=len(found.bounds) if found.replays is None else found.replays,
        unaudited="" if refutations else unaudited,
        detectable=None
        if refutations or unaudited
        else min((share for share in shares if share is not None), default=None),
    )


def quote_plugins(verdict: Verdict, caveat: str, attack_errors: Mapping[str, str]) -> Verdict:
    """Adds what the model and the attacks said. That may hold anything, so it is not published."""
    said = {caveat: "Its fit did not go as its settings say."} if caveat else {}
    for kind, error in list(attack_errors.items())[:MOST_ERRORS]:
        said[f"The attack {kind} failed: {error}."] = f"The attack {kind} failed."
    changes = {
        "message": " ".join([verdict.message, *said]).strip(),
        "published_as": " ".join([verdict.message, *said.values()]).strip(),
        "failed_attacks": list(attack_errors),
    }
    return verdict.model_copy(update=changes) if said else verdict
