"""Checks that a record's audit could have failed, and that its examples bear out what it says."""

import json
import math
from collections.abc import Iterator
from dataclasses import replace

import pandas as pd
import torch

from harness.audit.assessment import Bound
from harness.audit.per_distribution import DistributionThreat
from harness.audit.per_example.attacks import Finding
from harness.audit.per_example.auditor import audited_positions
from harness.audit.per_example.caveats import why_unaudited
from harness.audit.per_example.threat import RadiusThreat
from harness.contracts.method import ABSTAIN
from harness.contracts.threat import AuditLimits
from harness.data import Splits
from harness.results.records import Record
from harness.suite.entries import Suite

ROUNDING = 1e-5
NO_CONTROLS = (
    "Not audited: too few attacks changed its answer, and the version that made it ran no controls."
)


def from_first_release(record: Record) -> bool:
    """Whether it was made before audits had a seed and controls."""
    return "seed" not in record.audit


def no_audit_is_possible(record: Record, data: Splits) -> bool:
    """Only target labels can test a conditional bound. Without them, no row on the board is."""
    return record.verdict.basis == "conditional" and not data.labelled


def audit_faults(record: Record, table: pd.DataFrame, data: Splits, suite: Suite) -> Iterator[str]:
    verdict, summary, threat = record.verdict, record.summary, suite.threat_model
    if no_audit_is_possible(record, data):
        said = verdict.unaudited or from_first_release(record)
        if summary.n_audited or verdict.detectable is not None or not said:
            yield "it says that it was audited, but the board has no target labels."
        return
    unaudited = verdict.unaudited
    if isinstance(threat, RadiusThreat):
        limits = AuditLimits(**record.audit)
        audited = table.iloc[audited_positions(limits, len(table))]
        if table["searched"].sum() > audited["searched"].sum():
            yield "it was audited on other examples than the board's."
            return
        stored = _why_unaudited(table, audited, limits)
        if "finding" in table and bool(stored) != bool(unaudited):
            yield "its 'unaudited' is not what its own examples give."
        unaudited = unaudited or stored
    certifies = verdict.basis or any(point.certified is not None for point in summary.points)
    if certifies and (unaudited or not summary.n_audited):
        cause = unaudited or "No example was searched."
        yield f"it claims a certificate, and its audit could not have failed. {cause}"
    elif verdict.detectable is not None:
        least, exact = _detectable(record, table, data, suite)
        most = least if exact else math.inf
        if not least * (1 - ROUNDING) - ROUNDING <= verdict.detectable <= most + ROUNDING:
            yield f"its 'detectable' is {verdict.detectable:.6g}, but its examples say {least:.6g}."


def _findings(table: pd.DataFrame) -> list[Finding]:
    """The stored findings, with the claims of the columns that the board reads."""
    return [
        replace(
            Finding(**json.loads(row["finding"])),
            prediction=row["prediction"],
            radius=row["certified_radius"],
        )
        for row in table[table["finding"].notna()].to_dict("records")
    ]


def _why_unaudited(table: pd.DataFrame, audited: pd.DataFrame, limits: AuditLimits) -> str:
    answered = audited[audited["prediction"] != ABSTAIN]
    if "finding" not in table:  # format 1, in which only witnesses show that replays had an effect
        moved = answered["attacked_radius"].notna().sum()
        return "" if 2 * moved >= max(len(answered), 1) else NO_CONTROLS
    if audited["finding"].isna().any():
        raise ValueError("an audited example has no finding")
    return why_unaudited(_findings(audited), torch.tensor(table["prediction"].array), limits)


def _detectable(
    record: Record, table: pd.DataFrame, data: Splits, suite: Suite
) -> tuple[float, bool]:
    """The least that `detectable` can be, and whether it is exactly that.

    The audit's allowance for chance and rounding raises it, and is not always stored.
    """
    threat, exact = suite.threat_model, False
    bounds = [Bound(p.certified_audited, p.attacked, None, {}) for p in record.summary.points]
    if isinstance(threat, RadiusThreat):
        claimed = [f for f in _findings(table) if f.radius >= 0] if "finding" in table else []
        bounds = [Bound(f.radius, min(f.cost, f.control_cost), None, {}) for f in claimed]
        exact = threat.whole_budgets and record.verdict.basis == "deterministic"
    elif isinstance(threat, DistributionThreat) and data.labelled and not data.regression:
        correct = torch.tensor((table["prediction"] == table["label"]).to_numpy())
        if "test_labels" not in record.uses and (
            found := threat.counted(data, correct, suite.alpha)
        ):
            bounds, exact = found.bounds, True
    shares = (bound.detectable(threat.describe().higher_is_better) for bound in bounds)
    return min((share for share in shares if share is not None), default=math.inf), exact
