"""TableShift's hospital readmission task, from UCI's archive as it is published."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
from pydantic import Field

from harness.contracts.splits import Splits
from harness.data.dataset import DataPath, Dataset, in_data_dir
from harness.data.sheet import Sheet
from harness.data.table import Tabular
from harness.data.table_keys import File, Names

EMERGENCY_ROOM = "7"
COMMONEST = 30  # values of each long list of codes. The rest are one.
LONG_LISTS = "diag_1", "diag_2", "diag_3", "medical_specialty"
CODES = ["admission_type_id", "discharge_disposition_id", "weight", "age", *LONG_LISTS]


class Readmission(Dataset, kind="readmission"):
    """Is a patient with diabetes admitted again? 99,493 stays in 130 hospitals (Strack et al.,
    2014). Those from the emergency room are held out, as in TableShift (Gardner et al., 2023).
    """

    path: DataPath | None = None
    """UCI's zip archive; null is HARNESS_DATA_DIR/diabetes130/dataset_diabetes.zip."""
    group: Names = Field(["gender", "readmitted"])
    """The columns whose combinations of values are the groups; they are not inputs."""
    patients_apart: bool = True
    """Trains on no patient who has a test stay. TableShift does train on them."""

    def read(self) -> Splits:
        stays = Stays(
            path=self.path or in_data_dir(Path("diabetes130/dataset_diabetes.zip")),
            member="diabetic_data.csv",
            label="readmitted",
            group=self.group,
            test_where={"admission_source_id": [EMERGENCY_ROOM]},
            together="patient_nbr" if self.patients_apart else None,
            drop=["encounter_id", "patient_nbr"],
            categorical=[*CODES, "max_glu_serum", "A1Cresult"],
        )
        return replace(stays.read(), maybe_seen=False)


class Stays(Tabular):
    def title(self) -> str:
        return "Readmission: other stays → emergency room"

    def _sheet(self, own: File) -> Sheet:
        sheet = super()._sheet(own)
        # One stay with a known race has no known gender, and would be a group by itself.
        known = (sheet.cells["race"] != "?") & sheet.cells["gender"].isin(["Female", "Male"])
        cells = (sheet := sheet.where(known.to_numpy())).cells
        cells["readmitted"] = (cells["readmitted"] != "NO").map({True: "yes", False: "no"})
        for name in LONG_LISTS:
            codes: pd.Series[str] = cells[name].str.replace(r"\..*", "", regex=True)
            common = codes.value_counts().sort_index().nlargest(COMMONEST).index
            cells[name] = codes.where(codes.isin(common), "other")
        return sheet
