"""What a run stores, and all that the site and the exports read. A released format stays open."""

import hashlib
from typing import Any, Literal, Self

from pydantic import BaseModel

FORMAT_VERSION = 1

Status = Literal["ok", "refuted", "assumption_violated", "failed", "imported"]
Basis = Literal["deterministic", "probabilistic"]
Role = Literal["certifies", "defends", "baseline"]
Interval = tuple[float, float]

# What a method or a feature step may declare that it uses, and the badge that it earns.
USES = {
    "raw_inputs": "raw inputs",
    "group_labels": "group labels",
    "outside_data": "outside data",
}


class Point(BaseModel):
    """The bracket at one budget. An end that was not measured is None."""

    budget: int | float
    certified: float | None = None
    certified_interval: Interval | None = None
    certified_audited: float | None = None  # on the examples behind `attacked`
    attacked: float | None = None
    attacked_interval: Interval | None = None
    tightness: float | None = None


class Figure(BaseModel):
    """A number that sums up a row; the threat model says which there are."""

    name: str
    unit: Literal["share", "budget", "ratio"]
    value: float | None
    interval: Interval | None = None
    note: str = ""


class Summary(BaseModel):
    n_audited: int = 0
    stopped_early: bool = False  # the bounds are valid, but were taken only as far as the budgets
    figures: list[Figure] = []
    points: list[Point] = []  # at the suite's budgets
    curve: list[Point] = []  # at many, for charts


class Verdict(BaseModel):
    """What the audit made of a job."""

    status: Status
    message: str = ""
    basis: Basis | None = None
    refits: int = 0


class Tested(BaseModel, frozen=True):
    """The terms on which a result was measured. Rows are ranked together only if these agree."""

    n: int
    examples: str  # a hash of the test examples' official indices and labels
    alpha: float

    @classmethod
    def on(cls, labels: dict[int, int], alpha: float) -> Self:
        examples = hashlib.sha256(str(sorted(labels.items())).encode()).hexdigest()[:32]
        return cls(n=len(labels), examples=examples, alpha=alpha)


class Record(BaseModel):
    """One job: a method with its parameters and seed. Its examples lie beside it, as Parquet."""

    format_version: int = FORMAT_VERSION
    key: str
    method: str
    params: dict[str, Any]
    written: dict[str, Any] = {}  # those of the parameters that the suite set
    seed: int | None  # unknown for an imported result
    about: str
    citation: str
    role: Role
    uses: list[str]
    verdict: Verdict
    summary: Summary
    seconds: float
    provenance: dict[str, str]
    tested: Tested | None = None  # of an imported result; a job's are its board's


class Reference(BaseModel):
    """Certified values quoted from a paper, by budget. They are shown, and never ranked."""

    name: str
    citation: str
    values: dict[float, float]


class Threat(BaseModel):
    """A threat model, described for readers that do not have its code."""

    config: dict[str, Any]
    title: str
    statement: str
    metric: str
    higher_is_better: bool
    budget_label: str
    budgets: list[int | float]
    ranked_by: str  # the name of a figure


class Board(BaseModel):
    """A suite as last run: jobs on the same data and test examples, under one threat model."""

    format_version: int = FORMAT_VERSION
    name: str
    description: str
    notes: list[str]
    dataset: str
    features: list[str]
    class_names: list[str]
    n_train: int
    n: int
    n_available: int  # test examples before any were left out
    examples: str = ""  # as in Tested
    alpha: float
    seeds: list[int]
    threat: Threat
    jobs: list[str]  # keys of records, in the suite's order
    imported: list[str] = []  # keys of records that were not computed here
    references: list[Reference] = []

    @property
    def tested(self) -> Tested:
        return Tested(n=self.n, examples=self.examples, alpha=self.alpha)

    def same_contest(self, other: "Board") -> bool:
        """Whether a result that was imported to one board belongs on the other."""
        kinds = {board.threat.config["kind"] for board in (self, other)}
        return self.dataset == other.dataset and len(kinds) == 1
