"""Replays a witness as a record stores it, with the same checks as in the audit."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from harness.audit.per_example.attacks import Finding, bracket
from harness.audit.per_example.auditor import Auditor
from harness.audit.per_example.replay import Replayer
from harness.contracts.cells import around
from harness.contracts.method import ABSTAIN
from harness.contracts.trial import ContractError
from harness.errors import InputError, first_line
from harness.utils.cache import seed_from

# The cheapest witness lies where a model that samples only just stops abstaining.
DRAWS = 10


def replay_stored(
    auditor: Auditor, position: int, stored: dict[str, Any]
) -> tuple[Finding, bool, bool]:
    """What happens, whether the answer changes, and whether the witness is inside the radius."""
    adversary, x = auditor.adversary, auditor.trial.test[position]
    try:
        content = {name: _tensor(v, x) for name, v in stored.items() if name != "prediction"}
        witness = adversary.validate(adversary.restore(content))
    except (ContractError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"this threat model has no such witness ({first_line(error)}).") from error
    place = position % adversary.model.examples_per_call
    claim = auditor.certified_batch(position - place).to_dict("records")[place]
    finding = Finding(position, claim["prediction"], claim["certified_radius"])
    finding.cost = adversary.cost(witness)
    replayer = Replayer(adversary, sampled := claim["basis"] == "probabilistic")
    with around(x):
        for draws in range(DRAWS if sampled else 1):
            finding.outcome = replayer.replay(witness, x, seed_from("replay", draws))
            if finding.outcome != ABSTAIN:
                break
    works = finding.outcome not in (finding.prediction, ABSTAIN if sampled else None)
    return finding, works, bracket(adversary, position, finding.radius, finding.cost).beaten()


def _tensor(values: Any, like: Tensor) -> Tensor:
    tensor = torch.from_numpy(np.array(values)).to(like.device)
    return tensor.to(like.dtype) if tensor.is_floating_point() else tensor
