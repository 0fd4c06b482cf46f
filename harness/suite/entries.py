"""The keys of a suite, and the data sets and methods that its entries expand to."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from harness.contracts.attack import Attack
from harness.contracts.evaluation import AuditLimits
from harness.contracts.kinds import ByName, Declared, SuitePath
from harness.contracts.method import Method
from harness.contracts.threat import ThreatModel
from harness.data import Dataset
from harness.data.dataset import DataPath
from harness.errors import InputError, located
from harness.features.step import Step, count_fixed
from harness.features.stored import Stored
from harness.suite.file import SuiteFile
from harness.suite.grids import Grid, Gridded, GridPoint, expand
from harness.suite.search import Search, with_draw
from harness.suite.selection import Candidate, Rule, TrainingDomain
from harness.utils import plugins
from harness.utils.code_hash import forget_edited
from harness.utils.reads import set_home

MAX_JOBS = 100_000

OneOrMore = BeforeValidator(
    lambda value: value if isinstance(value, list) else [value],
    json_schema_input_type=Rule | list[Rule],
)
Seed = Annotated[int, Field(ge=0, lt=2**32)]


class Examples(Declared):
    """Which test examples to keep."""

    log: DataPath | None = None
    """A certification log, whose examples are kept; its labels must match the data's."""
    every: int = Field(1, ge=1, le=10**9)
    """Keeps the examples whose official index is a multiple of this."""
    first: int | None = Field(None, ge=1, le=10**9)
    """Then keeps only so many from the start; null keeps all."""
    sample: int | None = Field(None, ge=1, le=10**9)
    """Then keeps so many random ones, as `--limit` does; null keeps all."""


class Plugins(Declared):
    plugins: list[SuitePath] = Field([])
    """Python files or package folders that add kinds; running the suite runs their code."""


class Suite(Plugins):
    """A benchmark: a data set, a threat model and the methods to compare."""

    keys_beside = ("extends",)

    name: str = Field(min_length=1)
    """Names the suite's leaderboard."""
    description: str = ""
    """A sentence that is shown on the leaderboard."""
    notes: list[str] = Field([])
    """Remarks that are shown on the leaderboard."""
    demonstration: bool = False
    """Marks the suite as an illustration and no benchmark, and lists it after the benchmarks."""
    seed: Seed = 0
    """The random seed with which every method runs; give this or `seeds`."""
    seeds: list[Seed] | None = Field(None, min_length=1)
    """Runs every method once for each of these seeds, in place of `seed`."""
    alpha: float = Field(0.001, gt=0, lt=0.5)
    """The probability with which one probabilistic certificate may be wrong."""
    dataset: Any
    """The data set, or a list of them, each of which gets its own ranking."""
    obtain: str = ""
    """Where the data's files come from. The board says so, and so does a run that lacks one."""
    examples: Examples = Examples()
    """Which test examples to keep; by default, all."""
    features: list[Step] = Field([])
    """Feature steps, which are applied to the inputs in order. Only `finetuned` sees labels."""
    threat_model: ThreatModel
    """What the adversary may do; a list gives a leaderboard for each threat model."""
    floor: float | None = Field(None, ge=0, allow_inf_nan=False, strict=True)
    """The worst utility that is ranked, usually a clean accuracy from 0 to 1; null sets none."""
    audit: AuditLimits = AuditLimits()
    """Limits on the attacks that test certified radii."""
    attacks: list[Annotated[Attack, ByName]] = Field([], max_length=8)  # see PREDICTIONS_PER_REFIT
    """Attacks to run after the threat model's built-in one."""
    label_free_groups: bool = False
    """Declares that the data's groups were not made from its labels, so that methods may use them
    under a threat to the training data.
    """
    time_limit: float | None = Field(None, gt=0, allow_inf_nan=False)
    """Seconds after which a job fails, while the others go on; null sets no limit."""
    methods: list[Any] = Field(min_length=1)
    """The methods to compare, each a `kind` with its parameters."""

    @model_validator(mode="after")
    def _one_way_to_seed(self) -> Self:
        if self.seeds and "seed" in self.model_fields_set:
            raise InputError("both 'seed' and 'seeds' are given. Keep one.", "seeds")
        return self

    @model_validator(mode="after")
    def _attacks_suit_the_threat(self) -> Self:
        if self.attacks and not self.threat_model.traits.takes_attacks:
            raise InputError(
                f"{self.threat_model.kind} has no search that an attack could add to.", "attacks"
            )
        for position, attack in enumerate(self.attacks):
            if not isinstance(self.threat_model, attack.against):
                kinds = ", ".join(threat.kind for threat in attack.against) or "nothing"
                message = f"{attack.kind} attacks {kinds}, not {self.threat_model.kind}."
                raise InputError(message, "attacks", position)
        return self

    @model_validator(mode="after")
    def _floor_is_a_share(self) -> Self:
        if self.floor and self.floor > 1 and not self.threat_model.traits.takes:
            raise InputError("the floor is an accuracy from 0 to 1. Write 0.8 for 80%.", "floor")
        return self

    @model_validator(mode="after")
    def _stored_comes_first(self) -> Self:
        for position, step in enumerate(self.features):
            with located("features", position):
                if isinstance(step, Stored) and step.header and position:
                    raise InputError("stored features must be the first step.")
        return self

    @property
    def stored(self) -> Stored | None:
        return next((step for step in self.features if isinstance(step, Stored)), None)

    @property
    def n_extracted(self) -> int:
        """How many feature steps run once, before any job. The others are part of every fit."""
        replayed = self.threat_model.traits.replays_features
        return count_fixed(self.features) if replayed else len(self.features)

    @property
    def all_seeds(self) -> list[int]:
        return list(dict.fromkeys(self.seeds or [self.seed]))


class Options(Gridded):
    """The keys that an entry of `methods` takes beside the method's own parameters."""

    audit: AuditLimits = AuditLimits()
    """Audit limits for this entry; those that it leaves out are the suite's."""
    search: Search | None = None
    """A random search over hyperparameters, of which `select` picks the best trial."""
    select: Annotated[list[Annotated[Rule, ByName]], Field(min_length=1), OneOrMore] = Field(
        [TrainingDomain()]
    )
    """The rule that picks among the trials of the `search` and among checkpoints, or a list of
    rules, each with its own row.
    """


@dataclass(frozen=True)
class DataEntry:
    """One point of a data set's grid."""

    dataset: Dataset
    at: tuple[str | int, ...]  # its entry's path in the suite

    def variants(self) -> list["DataEntry"]:
        with located(*self.at):
            return [DataEntry(dataset, self.at) for dataset in self.dataset.variants()]


@dataclass(frozen=True)
class MethodEntry:
    """One point of a method's grid, which becomes one row of the board."""

    candidates: dict[int, list[Candidate]]  # by seed; without a search there is one
    search: Search | None
    select: Rule | None
    audit: AuditLimits
    position: int  # in the suite's list of methods
    point: GridPoint

    @property
    def method(self) -> Method:
        """The first candidate, for whatever all candidates have in common."""
        return next(iter(self.candidates.values()))[0].method

    def params(self, defaults: bool = True) -> dict[str, Any]:
        """The row's parameters. A searched one is shown as its distribution, not as a draw."""
        params = self.method.params(defaults)
        if not (self.search and self.select):
            return params
        for name in self.search.space:
            *outer, last = name.split(".")
            holder = params
            for step in outer:
                holder = holder[step]
            del holder[last]
        if self.search.space or defaults:  # no suite can write a search of nothing
            params["search"] = self.search.model_dump(mode="json", exclude_none=True)
        return params | {"select": {"kind": self.select.kind, **self.select.params(defaults)}}


def read_suite(file: SuiteFile) -> tuple[Suite, list[DataEntry], list[MethodEntry]]:
    folders = file.folders
    set_home(str(folders[0].absolute()))
    forget_edited()
    plugins.load_installed()
    # First, because the other keys may name kinds that the plugins define.
    listed = Plugins.model_validate({"plugins": file.content.get("plugins", [])}, context=folders)
    for position, path in enumerate(listed.plugins):
        with located("plugins", position):
            plugins.load_file(path)
    if isinstance(file.content.get("threat_model"), list):
        raise InputError("here a suite must have one threat model, and not a list.", "threat_model")
    suite = Suite.model_validate(file.content, context=folders)
    data_grids, method_grids = _data_grids(suite.dataset, folders), {}
    for position, written in enumerate(suite.methods):
        if file.one_of_several and isinstance(written, dict):
            written, kind = dict(written), suite.threat_model.kind
            if kind not in written.pop("under", [kind]):
                continue
        with located("methods", position):
            method_grids[position] = expand(written, Method, Options, folders)
    fits = len(suite.all_seeds) * sum(
        len(grid) * len(options.select) * (options.search.trials if options.search else 1)
        for options, grid in method_grids.values()
    )
    check_size(sum(map(len, data_grids.values())) * fits)
    datasets, entries = list[DataEntry](), list[MethodEntry]()
    for at, grid in data_grids.items():
        with located(*at):
            datasets += [DataEntry(point.build(Dataset), at) for point in grid]
    for position, (options, grid) in method_grids.items():
        with located("methods", position):
            entries += _methods(options, grid, position, suite)
    return suite, datasets, entries


def check_size(jobs: int) -> None:
    if jobs > MAX_JOBS:
        raise InputError(
            f"this suite has {jobs:,} jobs, counting trials of searches. Keep to {MAX_JOBS:,}.",
            "methods",
        )


def _data_grids(written: object, folders: list[Path]) -> dict[tuple[str | int, ...], Grid]:
    places: dict[tuple[str | int, ...], object] = {("dataset",): written}
    if isinstance(written, list) and written:
        places = {("dataset", position): entry for position, entry in enumerate(written)}
    grids = {}
    for at, entry in places.items():
        with located(*at):
            grids[at] = expand(entry, Dataset, Gridded, folders)[1]
    return grids


def _methods(options: Options, points: Grid, position: int, suite: Suite) -> list[MethodEntry]:
    audit = suite.audit.model_copy(update=options.audit.model_dump(exclude_unset=True))
    search = options.search
    if search and suite.threat_model.traits.takes:
        raise InputError(
            f"under {suite.threat_model.kind}, settings cannot be chosen by a 'search': "
            "the result would not allow for the choice. Use a 'grid'.",
            "search",
        )

    def candidates(point: GridPoint, seed: int) -> list[Candidate]:
        drawn = []
        for draw in search.draws(seed) if search else [{}]:
            method = point.build(Method, with_draw(point.keys, draw))
            drawn.append(Candidate(method, {name: _param(method, name) for name in draw}))
        return drawn

    def entries(point: GridPoint) -> Iterator[MethodEntry]:
        drawn = {seed: candidates(point, seed) for seed in suite.all_seeds}
        usual = drawn[suite.all_seeds[0]][0].method.usual_rule()
        rules, declared = options.select, "select" in options.model_fields_set
        if declared and not (search or usual):
            raise InputError("'select' picks among the trials of a 'search'. Add one.", "select")
        if usual and (threat := suite.threat_model).traits.changes_training_data:
            raise InputError(f"{threat.kind} could change which checkpoint wins. Set 'stop_at'.")
        # Checkpoints are chosen as in a search of one trial.
        own = search or (Search.model_construct(trials=1) if usual else None)
        for rule in [Rule.kinds[usual]()] if usual and not declared else rules:
            yield MethodEntry(drawn, own, rule if own else None, audit, position, point)

    return [entry for point in points for entry in entries(point)]


def _param(method: Method, name: str) -> object:
    """The value of a dotted parameter name, with local paths removed."""
    value: Any = method.params()
    for step in name.split("."):
        if step not in value:
            raise InputError(f"'{name}' cannot be searched. Put it in a 'grid'.", "search", name)
        value = value[step]
    return value
