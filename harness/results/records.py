"""The record format, which the site and the exports read. Released formats stay readable."""

import hashlib
import json
import math
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, FiniteFloat

from harness.results.cells import Cell, Interval as Interval, Unit as Unit

FORMAT_VERSION = 3

Status = Literal["ok", "refuted", "assumption_violated", "failed", "imported"]
Basis = Literal["deterministic", "probabilistic", "conditional"]
Role = Literal["certifies", "defends", "baseline"]
Key = Annotated[str, Field(pattern=r"^\w+$")]  # it names a file
Entry = str | int | float | Cell | None  # of a report's table

# What a method or a feature step may declare that it uses, with the badge shown for it.
USES = {
    "raw_inputs": "raw inputs",
    "group_labels": "group labels",
    "outside_data": "outside data",
    "outside_weights": "outside weights, declared free of the training labels",
    "target_inputs": "unlabelled target data",
    "target_training": "features trained on the target",
    "target_labels": "oracle: trained on target labels",
    "validation_data": "fitted on validation data",
    "trusted_labels": "settings chosen on trusted labels",
    "generator": "reference: knows the generator",
    "test_labels": "oracle: chosen on test labels",
    "test_rows": "may have been fitted on the test rows",
}
# Figures that sum up radii. A board is ranked by the first.
MEAN_CERTIFIED, MEDIAN, WORST_CLASS = "Mean certified", "Median radius", "Worst class"
GRID = "grid scored on the test set"  # a badge
NEVER_RANKED = frozenset({"generator", "target_labels", "test_labels", "test_rows"})
TARGET_USES = frozenset({"target_inputs", "target_training", "target_labels"})


class Point(BaseModel):
    """The bracket at one budget. An end that was not measured is None."""

    budget: int | float | None  # None where the shift is observed, and has no size
    certified: float | None = None
    certified_interval: Interval | None = None
    certified_audited: float | None = None  # on the examples behind `attacked`
    attacked: float | None = None
    attacked_interval: Interval | None = None
    tightness: float | None = None
    witness: dict[str, Any] | None = None  # if one shift stands behind `attacked`


class Figure(BaseModel):
    """A number that sums up a row; the threat model says which there are."""

    name: str
    unit: Unit
    value: float | None
    interval: Interval | None = None
    note: str = ""


class Utility(BaseModel):
    """How useful a model is, beside the best answer that is safe because it is useless."""

    name: str
    unit: Unit = "share"
    value: FiniteFloat
    interval: Interval | None = None  # 95%; None if the value is exact
    higher_is_better: bool = True
    trivial: float | None  # that answer's value, if it is known
    trivial_answer: str = "the best constant classifier"

    @property
    def sign(self) -> int:
        return 1 if self.higher_is_better else -1

    @property
    def label(self) -> str:
        """The name, as it is written inside a sentence."""
        return self.name[:1].lower() + self.name[1:]

    def show(self, value: float) -> str:
        return f"{value:z.1%}" if self.unit == "share" else f"{value:z.3g}"


class Coverage(BaseModel):
    """A real target, beside what was certified from the source at the budget that it needs."""

    target: str  # its group, or empty if it is the whole test set
    n: int
    budget: Cell  # its value is None if no budget is enough
    certified: Cell
    observed: Cell
    outcome: Literal["covered", "not covered", "vacuous", "outside the set", "no certificate"]
    left_out: str = ""  # what the best match in the set does not describe


class Series(BaseModel):
    """A line of a chart."""

    name: str
    x: list[float]
    y: list[float]
    censored: list[float] = []  # the x at which y is only known to be exceeded
    guide: bool = False  # drawn for comparison, and not measured


class Chart(BaseModel):
    x_label: str
    y_label: str
    logarithmic: bool = False  # on both axes
    scatter: bool = False  # of shares against shares: the points are not joined
    series: list[Series]


class Report(BaseModel):
    """A table, a chart or both, which the site shows without knowing their subject."""

    title: str
    caption: str = ""
    columns: list[str] = []
    units: dict[str, Unit] = {}  # of the columns that hold fractions
    rows: list[list[Entry]] = []
    chart: Chart | None = None
    data_columns: list[str] = []  # they quote a data set, which is not ours to publish


class Picture(BaseModel):
    label: str
    png: str = Field(pattern=r"^[A-Za-z0-9+/=]*$")  # base64
    of_the_data: bool  # it shows a data set's pixels, which are not ours to publish


class Exhibit(BaseModel):
    """Pictures or a table shown on a row's page, such as one example's witness."""

    title: str = ""
    caption: str = ""
    refutes: bool = False
    index: int | None = None  # of the test example, if this is a witness against one
    pictures: list[Picture] = []
    table: Report | None = None


class Summary(BaseModel):
    n_audited: int = 0
    stopped_early: bool = False  # the bounds are valid, but were taken only as far as the budgets
    figures: list[Figure] = []
    official: list[Figure] = []  # the data set's own metric, if that is not accuracy
    points: list[Point] = []  # at the suite's budgets
    curve: list[Point] = []  # at many, for charts
    reports: list[Report] = []
    radii: list[tuple[float, float]] = []  # (certified, attacked), of correct examples with both
    exhibits: list[Exhibit] = []
    examples: list[Exhibit] = []  # the least robust test examples, and the rows that matter
    diagnostics: dict[str, float] = {}  # reported by the method, and not checked
    attacks: dict[str, int] = {}  # how many of the best witnesses each attack found
    # A row is useful if any of these shows it. The floor and the trade-off chart use the first.
    utility: list[Utility] = []
    # For paired tests of a bound on a distribution: how far each held-out example moves it.
    influences: list[float] = []
    coverage: list[Coverage] = []


class Verdict(BaseModel):
    """The audit's conclusion about a job."""

    status: Status
    message: str = ""
    basis: Basis | None = None
    refits: int = 0
    unaudited: str = ""  # why the audit could not have refuted the certificate, if it could not
    # The smallest overclaim that the audit would have refuted, as a share of the certificate.
    detectable: float | None = None
    failed_attacks: list[str] = []  # the kinds of the suite's attacks that raised an error
    published_as: str = ""  # in place of `message`, if that quotes an exception or a plugin


class Tested(BaseModel, frozen=True):
    """The terms on which a result was measured. Rows are ranked together only if these agree."""

    n: int
    examples: str  # a hash of the test examples' official indices and labels
    alpha: float

    @classmethod
    def on(cls, labels: dict[int, int], alpha: float) -> Self:
        examples = hashlib.sha256(str(sorted(labels.items())).encode()).hexdigest()[:32]
        return cls(n=len(labels), examples=examples, alpha=alpha)


class Selection(BaseModel):
    """The parameters that a search chose, and its trials."""

    chosen: dict[str, Any]
    trials: Report


class Record(BaseModel):
    """One job: a method with its parameters and seed. Its examples lie beside it, as Parquet."""

    format_version: int = FORMAT_VERSION
    key: Key
    method: str
    params: dict[str, Any]
    written: dict[str, Any] = {}  # those of the parameters that the suite set
    seed: int | None  # unknown for an imported result
    about: str
    citation: str
    paper: str = ""  # a web address
    source: str = ""  # a web address, or the module of a built-in method
    role: Role
    claims: dict[str, Role] = {}  # under each threat model that the method declares
    uses: list[str]
    audit: dict[str, int] = {}  # its limits
    verdict: Verdict
    summary: Summary
    selection: Selection | None = None
    seconds: float
    provenance: dict[str, str]
    tested: Tested | None = None  # of an imported result; a job's are its board's
    open_data: bool = False  # its data set is public, and none of the user's own files

    @property
    def identity(self) -> str:
        """What the records of one row share, over seeds and data sets."""
        return row_identity(self.method, self.params)

    @property
    def name(self) -> str:
        return row_name(self.method, self.written)


class Reference(BaseModel):
    """Certified values quoted from a paper, by budget. They are shown, and never ranked."""

    name: str
    citation: str
    values: dict[float, float]


class Wording(BaseModel):
    """What a board says of its threat model, which sets these as class attributes."""

    title: str
    statement: str  # its docstring
    metric: str
    higher_is_better: bool
    budget_label: str
    ranked_by: str  # the name of a figure; empty where rows are reports, and none is ranked
    unit: Unit = "share"  # of the metric
    vacuous_at: float | None = None  # a bound that says nothing; for a share, 0 or 1 by default
    log_budget: bool = False
    reading: str = ""  # how the ends of the bracket and its tightness were found
    formula: str = ""  # what a certificate says, in symbols
    assumptions: list[str] = []
    in_words: list[str] = []  # what each budget allows, for a reader of `harness report`


class ThreatDescription(Wording):
    """A threat model, for readers that do not have its code."""

    config: dict[str, Any]
    budgets: list[int | float]

    @property
    def worst(self) -> float:
        """The bound that says nothing."""
        if self.vacuous_at is not None:
            return self.vacuous_at
        if self.unit == "share":
            return float(not self.higher_is_better)
        return -math.inf if self.higher_is_better else math.inf


class Variant(BaseModel):
    """One of the data sets of a suite that has several."""

    config: dict[str, Any]
    swept: list[str]  # the keys in which it differs from others of its title
    dataset: str
    class_names: list[str]
    n_train: int
    n: int
    n_available: int
    jobs: list[Key]
    trusted_accuracy: float | None = None  # as in Board

    @property
    def label(self) -> str:
        own = format_settings({key: self.config[key] for key in self.swept})
        return f"{self.dataset}, {own}" if own else self.dataset


class Board(BaseModel):
    """A suite as last run: jobs under one threat model, on the same data and test examples.

    If the suite has several data sets, these fields describe the first, and `variants` all.
    """

    format_version: int = FORMAT_VERSION
    name: str
    description: str
    notes: list[str]
    published_as: dict[str, str] = {}  # in place of each note that may name a file or quote a cell
    demonstration: bool = False
    dataset: str
    features: list[str]
    class_names: list[str]
    n_train: int
    n: int
    n_available: int  # test examples before any were left out
    examples: str = ""  # as in Tested
    alpha: float
    seeds: list[int]
    threat: ThreatDescription
    floor: float | None = None  # the worst utility that is ranked; not one of its terms
    jobs: list[Key]  # keys of records, in the suite's order
    imported: list[Key] = []  # keys of records that were not computed here
    references: list[Reference] = []
    # If a row has trusted labels: the test accuracy of ridge regression on those labels alone.
    trusted_accuracy: float | None = None
    variants: list[Variant] = []
    reports: list[Report] = []  # drawn from all of its records

    @property
    def tested(self) -> Tested:
        return Tested(n=self.n, examples=self.examples, alpha=self.alpha)

    @property
    def jobs_by_data(self) -> list[list[str]]:
        return [variant.jobs for variant in self.variants] or [self.jobs]

    def terms(self) -> dict[str, Any]:
        """Returns all that must agree for the rows of two boards to be ranked together."""
        stated = {"name", "dataset", "features", "n_train", "n", "examples", "alpha", "seeds"}
        threat = self.threat.model_dump(
            include={"config", "higher_is_better", "ranked_by", "budgets"}
        )
        variants = [[variant.config, variant.n] for variant in self.variants]
        return self.model_dump(include=stated) | {"threat": threat, "data": variants}

    def same_benchmark(self, other: "Board") -> bool:
        """Tells whether a result that was imported to one board belongs on the other."""
        kinds = {board.threat.config["kind"] for board in (self, other)}
        swept = self.variants or other.variants
        return self.dataset == other.dataset and len(kinds) == 1 and not swept


def format_settings(params: dict[str, Any]) -> str:
    """Parameters in one line."""

    def show(value: object) -> str:
        if isinstance(value, dict):
            inner = format_settings({key: item for key, item in value.items() if key != "kind"})
            return f"{value.get('kind', '')}({inner})" if inner else str(value.get("kind", "()"))
        return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)

    return ", ".join(f"{name}={show(value)}" for name, value in params.items() if value is not None)


def row_name(method: str, shown: dict[str, Any]) -> str:
    return f"{method} {format_settings(shown)}".strip()


def row_identity(method: str, params: dict[str, Any]) -> str:
    return json.dumps({"kind": method, **params}, sort_keys=True)
