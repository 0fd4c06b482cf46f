"""UCI Adult, from the files as they are published."""

import io
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import pandas as pd
from pydantic import Field

from harness.contracts.splits import Splits
from harness.data.dataset import DataPath, Dataset, in_data_dir
from harness.data.frames import Frames
from harness.data.sheet import Sheet
from harness.data.table import Tabular
from harness.data.table_keys import Names
from harness.errors import InputError


class Adult(Dataset, kind="adult"):
    """UCI Adult: does a person earn over $50,000? 48,842 census rows (Becker and Kohavi, 1996)."""

    path: DataPath | None = None
    """The folder with adult.data and adult.test; null is HARNESS_DATA_DIR/adult."""
    group: Names = Field(["sex", "income"])
    """The columns whose combinations of values are the groups; they are not inputs."""
    drop: Names = Field(["fnlwgt"])
    """Columns to leave out; fnlwgt is a survey weight, which says nothing of the person."""
    standardise: bool = True
    """Scales numeric columns to mean 0 and standard deviation 1 on the training rows."""

    def read(self) -> Splits:
        return replace(self._files().read(), maybe_seen=False)

    def frames(self) -> Frames:
        """As `read_csv(..., skipinitialspace=True)` gives them, under the published names."""
        files = self._files()
        sheets = files.sheets()
        texts = (io.StringIO(sheet.cells.to_csv(index=False)) for sheet in sheets)
        train, test = map(pd.read_csv, texts)
        columns = files.input_columns(sheets[0])
        return Frames(train, train if self.holdout else test, columns, {"income": "is the label."})

    def _files(self) -> "AdultFiles":
        folder = self.path or in_data_dir(Path("adult"))
        unknowns = ["workclass", "occupation", "native-country"]  # where ? is a value
        keys = {"group": self.group, "drop": self.drop, "categorical": unknowns}
        return AdultFiles(path=folder, label="income", standardise=self.standardise, **keys)


class AdultFiles(Tabular):
    header: ClassVar[list[str]] = [
        *("age", "workclass", "fnlwgt", "education", "education-num", "marital-status"),
        *("occupation", "relationship", "race", "sex", "capital-gain", "capital-loss"),
        *("hours-per-week", "native-country", "income"),
    ]

    def title(self) -> str:
        return "Adult"

    def sheets(self) -> list[Sheet]:
        assert self.path
        sheets = []
        for path in (self.path / "adult.data", self.path / "adult.test"):
            if not path.is_file():
                raise InputError(
                    f"there is no file {path}. Put adult.data and adult.test, from the UCI Machine "
                    "Learning Repository, in HARNESS_DATA_DIR/adult, or set 'path' to their folder."
                )
            # The test file starts with a remark, and its labels end in a full stop.
            sheet = Sheet.read(path, ",", self.header, skip=path.read_bytes().startswith(b"|"))
            sheet.cells["income"] = sheet.cells["income"].str.removesuffix(".")
            sheets.append(sheet)
        return sheets
