"""The format of `report.json`. Every share is from 0 to 1, and a missing figure is null."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from harness.results.cells import Interval

REPORT_VERSION = 1


class Share(BaseModel):
    value: float | None = None
    interval: Interval | None = None  # 95%
    n: int | None = None  # examples


class Subgroup(Share):
    name: str | None = None
    certified: float | None = None


class Budget(BaseModel):
    """The two ends at one size of attack, on the same examples."""

    budget: float | None = None
    meaning: str = ""
    attacked: float | None = None
    attacked_interval: Interval | None = None
    certified: float | None = None
    certified_interval: Interval | None = None


class Bracketed(Budget):
    """A model under a threat. Its own keys repeat those of its largest budget."""

    clean: Share = Share()
    budgets: list[Budget] = []


class Option(Bracketed):
    """Another model, which the harness builds from the user's."""

    method: str
    about: str


class Threat(Bracketed):
    title: str = ""
    status: Literal["ok", "refuted", "failed", "off", "not applicable"] = "ok"
    message: str = ""
    wrapper: str | None = None  # the method that `--wrappers` adds
    options: list[Option] = []
    weakest: list[str] = []  # where the examples that fall first are in the user's files


class ColumnMove(BaseModel):
    distance: float
    change: str


class GroupMove(BaseModel):
    source: float
    target: float


class NewData(Share):
    name: str | None = None
    certified: float | None = None
    assumption: str | None = None
    separation: float | None = None
    too_far: bool | None = None
    distance: float | None = None  # of the column that moved most
    message: str = ""
    columns: dict[str, ColumnMove] = {}
    groups: dict[str, GroupMove] = {}


class Checked(BaseModel):
    text: str
    holds: bool
    found: Any = None


class Answer(BaseModel):
    version: int = REPORT_VERSION
    model: str | None = None
    data: str | None = None
    alpha: float | None = None  # the chance that one certificate is wrong
    accuracy: Share = Share()
    grouped_by: str = ""  # a table's columns
    worst_group: Subgroup = Subgroup()
    groups: dict[str, Subgroup] = {}
    worst_class: Subgroup = Subgroup()
    classes: dict[str, Subgroup] = {}
    target: NewData = NewData()
    worst_threat: str | None = None
    threats: dict[str, Threat] = {}
    requirements: list[Checked] = []
    failures: list[str] = []  # any of them fails the command
    notes: list[str] = []
    errors: list[str] = Field([], exclude=True)  # in full, for the terminal alone
    summary: list[str] = Field([], exclude=True)
    advice: list[str] = Field([], exclude=True)
