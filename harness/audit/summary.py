"""The one place where a summary is written: when a job is run, verified or imported."""

import pandas as pd
from torch import Tensor

from harness.contracts.assessment import Assessment, Bound
from harness.contracts.splits import Splits
from harness.contracts.threat import ThreatModel
from harness.results.records import Figure, Point, Summary


def summarise(threat: ThreatModel, found: Assessment, data: Splits) -> Summary:
    """`data` has the inputs as the user gave them, before any feature step."""
    found, higher_is_better = threat.tally(found, data), threat.describe().higher_is_better

    def point(budget: float | None, bound: Bound, witness: bool = False) -> Point:
        return Point(
            budget=budget,
            certified=bound.certified,
            certified_interval=bound.certified_interval,
            certified_audited=None if bound.attacked is None else bound.audited,
            attacked=bound.attacked,
            attacked_interval=bound.interval,
            tightness=bound.tightness(higher_is_better),
            witness=bound.witness if witness and bound.witness else None,
        )

    # An observed shift has no budget, and may have one bound.
    budgets = threat.budgets or [None] * bool(found.bounds)
    bounds = dict(zip(budgets, found.bounds, strict=True))
    curve = found.curve or (bounds if threat.budgets else {})
    return Summary(
        n_audited=found.n_audited,
        stopped_early=found.stopped_early,
        figures=found.figures,
        official=[] if found.table is None else _official_figures(found.table, data),
        points=[point(*each, witness=True) for each in bounds.items()],
        curve=[point(*each) for each in curve.items()],
        reports=found.reports,
        radii=found.radii,
        exhibits=found.exhibits,
        examples=found.examples,
        diagnostics=found.diagnostics,
        attacks=found.attacks,
        utility=found.utility,
        coverage=found.coverage,
        influences=_influences(found.terms),
    )


def _influences(samples: list[Tensor]) -> list[float]:
    """Scaled so that the mean of all has the variance of the sum of the samples' means."""
    count = sum(map(len, samples))
    terms = (sample.double().cpu() for sample in samples if len(sample))
    scaled = [(each - each.mean()) * count / len(each) for each in terms]
    return [float(f"{value:.3g}") for each in scaled for value in each.tolist()]


def _official_figures(table: pd.DataFrame, data: Splits) -> list[Figure]:
    """The figure by which a benchmark's own leaderboard ranks, where that is not accuracy."""
    if not (data.official_metric and "label" in table and len(table) == len(data.test)):
        return []
    (metric, *groups), label, prediction = data.official_metric, table["label"], table["prediction"]
    if metric == "macro_f1":
        from sklearn.metrics import f1_score

        # As WILDS has it: over the classes that the test set has.
        value = f1_score(label, prediction, labels=label.unique(), average="macro", zero_division=0)
        return [Figure(name="Macro F1 (official)", unit="share", value=float(value))]
    assert data.test.group is not None
    by_group = (label == prediction).groupby([data.group_names[g] for g in data.test.group]).mean()
    counted = by_group[by_group.index.isin(groups)]
    worst = float(counted.min()) if len(counted) else None
    return [Figure(name="Worst group (official)", unit="share", value=worst)]
