"""What a suite may say about a table, and which of those keys go together."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator

from harness.contracts.kinds import Declared, NamedKeys
from harness.data.dataset import DataPath, Dataset
from harness.data.sheet import is_parquet, plain
from harness.data.texts import MAX_BYTES
from harness.errors import InputError

SPLIT_KEYS = "test", "test_group", "test_where", "test_share"
CSV_KEYS = "columns", "separator", "skip_rows"
FILE = "file"  # the column that says which of several files a row is from


def _texts(own: object) -> list[str]:
    """YAML reads -9 as a number."""
    return [str(getattr(m, "text", m)) for m in (own if isinstance(own, list) else [own])]


def _by_column(markers: object) -> object:
    named = markers if isinstance(markers, dict) else {"*": markers}
    return {str(name): _texts(own) for name, own in named.items()}


Names = Annotated[
    list[str],
    BeforeValidator(
        lambda v: _texts(v) if isinstance(v, str | int | float | list) else v or [],
        json_schema_input_type=str | int | list[str | int],
    ),
]
Markers = Annotated[dict[str, list[str]], BeforeValidator(_by_column, json_schema_input_type=Any)]
Separator = Annotated[str, Field(min_length=1, max_length=1)]


class File(Declared):
    """One of a table's files, with what sets it apart from the others."""

    path: DataPath
    """The CSV or Parquet file, beside the suite or in HARNESS_DATA_DIR."""
    member: str | None = None
    """The file to read, if `path` is a zip archive of several."""
    separator: Separator | None = None
    """The character between this file's cells; null is the table's."""
    missing: Markers = Field({})
    """Values that mark a missing cell in this file, in addition to the table's."""


OnlyPath = BeforeValidator(
    lambda v: v if isinstance(v, dict) else {"path": v}, json_schema_input_type=str | File
)


class TableKeys(Dataset):
    path: DataPath | None = None
    """The CSV or Parquet file, beside the suite or in HARNESS_DATA_DIR; give this or `paths`."""
    paths: Annotated[dict[str, Annotated[File, OnlyPath]], NamedKeys] = Field({})
    """A file for each group, by the group's name, in place of `path`."""
    member: Annotated[str | dict[str, str] | None, NamedKeys] = None
    """If `path` is a zip archive of several files: the one to read, or one for each group, by the
    group's name.
    """
    name: str | None = None
    """What boards call it; null is the name of its file."""
    test: DataPath | None = None
    """A second file that holds the test rows, in place of `test_share`."""
    unlabelled: DataPath | None = None
    """A file of new rows, with the same inputs, for `unlabeled_target`. No label is read."""
    test_group: Names = Field([])
    """A group or a list of groups to hold out as the test set, in place of `test_share`."""
    test_where: Markers = Field({})
    """Holds out the rows with these values, by column, whatever their groups."""
    test_share: float = Field(0.25, gt=0, lt=1)
    """The random fraction of the rows that is tested on, the same in every run."""
    label: str | None = None
    """The column whose values are the classes; only `causal_parents` does without."""
    continuous: bool = False
    """Reads the label as a number to predict, and not as a class."""
    together: str | None = None
    """A column such as a patient's number. Rows that share a value are never on both sides of a
    split, and a bound on a distribution counts only one of them.
    """
    text: str | None = None
    """A column of free text, which is then the only input, beside any listed `inputs`."""
    max_bytes: PositiveInt = MAX_BYTES
    """Texts are cut to so many bytes of UTF-8."""
    group: Names = Field([])
    """The columns whose combinations of values are the groups; the label may be one."""
    inputs: Names | None = Field(None, min_length=1)
    """The input columns; null is all that no other key names."""
    drop: Names = Field([])
    """Columns to leave out of the inputs."""
    categorical: Names = Field([])
    """Columns to encode one-hot although they hold numbers."""
    standardise: bool = True
    """Scales numeric columns, and a continuous label, to mean 0 and standard deviation 1 on the
    training rows.
    """
    columns: list[str] = Field([])
    """The names of the columns, for a file that has no header."""
    skip_rows: NonNegativeInt = 0
    """How many lines to skip at the top of a CSV file, such as a title."""
    missing: Markers = Field({})
    """Values that mark a missing cell: one, a list, or a mapping by column (`"*"` for all). An
    empty cell, NA and the like always do, in a column of numbers.
    """
    separator: Separator = ","
    """The character between a CSV file's cells; a space stands for any run of spaces."""
    decimal: Literal[".", ","] = "."
    """The decimal mark of the numbers in the file."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not (self.path or self.paths):
            raise InputError("the key 'path' is missing. Add it.")
        given = [key for key in self.model_fields_set if getattr(self, key)]
        for keys in (("path", "paths"), ("member", "paths"), SPLIT_KEYS):
            if len(both := [key for key in keys if key in given]) > 1:
                raise InputError(f"both '{both[0]}' and '{both[1]}' are given. Keep one.", both[1])
        if self.by_group and self.test:
            raise InputError(
                "list the test file under 'paths', and name it as 'test_group'.", "test"
            )
        if self.label and plain(self.label) in map(plain, self.inputs or ()):
            raise InputError(f"the label '{self.label}' cannot also be an input.", "inputs")
        if self.text and plain(self.text) == plain(self.label):
            raise InputError("the 'text' cannot be the label.", "text")
        if self.inputs and self.drop:
            raise InputError("both 'inputs' and 'drop' are given. Keep one.", "drop")
        paths = [self.path, self.test, self.unlabelled, *(own.path for own in self.paths.values())]
        for some, applies, when in (
            (CSV_KEYS, not all(map(is_parquet, filter(None, paths))), "to a CSV file"),
            (("max_bytes",), self.text, "to a 'text'"),
            ((*SPLIT_KEYS, "continuous", "together", "unlabelled"), self.label, "with a 'label'"),
        ):
            for key in (key for key in some if key in given and not applies):
                raise InputError(f"'{key}' applies only {when}. Remove it.", key)
        return self

    @property
    def by_group(self) -> dict[str, File]:
        """Its files, if each is a group."""
        if self.path and isinstance(self.member, dict):
            inside = self.member.items()
            return {name: File.model_construct(path=self.path, member=own) for name, own in inside}
        return self.paths

    @property
    def group_columns(self) -> list[str]:
        return self.group or ([FILE] if self.by_group else [])

    def title(self) -> str:
        whole = self.name or (self.path.name if self.path else ", ".join(self.paths))
        held = [f"{name} {', '.join(values)}" for name, values in self.test_where.items()]
        held += [f"{len(self.test_group)} groups"] if self.test_group[2:] else self.test_group
        return f"{whole}: the rest → {', '.join(held)}" if held else whole
