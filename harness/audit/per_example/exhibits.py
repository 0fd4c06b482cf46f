"""A few witnesses, for a person to look at: counterexamples first, then the cheapest."""

from collections.abc import Callable, Sequence
from typing import Any

from harness.audit.per_example.attacks import Finding
from harness.data import Splits
from harness.results.records import Exhibit

SHOWN = 3


def caption(finding: Finding, data: Splits, budget_label: str) -> str:
    assert finding.outcome is not None
    names = [*data.class_names, "no answer"]  # ABSTAIN is -1
    claim = (
        f"was certified up to {finding.radius:.4g}" if finding.radius >= 0 else "has no certificate"
    )
    verb = "leaves" if finding.outcome == finding.prediction else "makes"
    return (
        f"The prediction '{names[finding.prediction]}' {claim}. This witness, at "
        f"{finding.cost:.4g} ({budget_label}), {verb} it '{names[finding.outcome]}'."
    )


def exhibits(
    findings: Sequence[Finding],
    refuting: Sequence[Finding],
    data: Splits,
    budget_label: str,
    content: Callable[[dict[str, Any], int, Splits], Exhibit],
) -> list[Exhibit]:
    def shown(finding: Finding, refutes: bool) -> Exhibit:
        assert finding.witness is not None
        index = int(data.test.index[finding.position])
        return content(finding.witness, finding.position, data).model_copy(
            update={
                "title": f"Test example {index}",
                "caption": f"{caption(finding, data, budget_label)} Attack: {finding.attack}.",
                "refutes": refutes,
                "index": index,
            }
        )

    if refuting:  # the last is the worst, which the row's message names
        return [shown(finding, True) for finding in refuting[::-1][:SHOWN]]
    right = [f for f in findings if f.witness and f.prediction == data.test.y[f.position]]
    right.sort(key=lambda finding: (finding.cost, finding.position))
    # The cheapest, the median and the most expensive.
    places = sorted({(len(right) - 1) * step // (SHOWN - 1) for step in range(SHOWN)})
    return [shown(right[place], False) for place in places] if right else []
