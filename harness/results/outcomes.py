"""What the site needs of each test example. It holds no label, and so may be published."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from harness.utils.checksums import read_table, write_table

COLUMNS = ["index", "correct", "certified_radius", "attacked_radius", "attack"]


def outcomes_of(examples: pd.DataFrame) -> pd.DataFrame | None:
    """Reduces a job's table, if it is of a classifier on labelled examples."""
    if not {"index", "label", "prediction"} <= set(examples) or examples.empty:
        return None
    table = examples.assign(correct=examples["label"] == examples["prediction"])
    radii = dict.fromkeys(("certified_radius", "attacked_radius"), float)
    return table.reindex(columns=COLUMNS).astype(radii | {"index": "int64", "attack": "string"})


def write_by_key(path: Path, by_key: Mapping[str, pd.DataFrame | None]) -> None:
    """Joins several jobs' tables in one small file, or leaves none if they are all empty."""
    known = {key: table for key, table in by_key.items() if table is not None and len(table)}
    if not known:
        path.unlink(missing_ok=True)
        return
    write_table(
        path,
        pd.concat(known, names=["key"]).reset_index("key"),
        compression="zstd",
        compression_level=15,
        use_dictionary=["key", "certified_radius", "attack"],
        column_encoding={"index": "DELTA_BINARY_PACKED"},
    )


def read_by_key(path: Path) -> dict[str, pd.DataFrame]:
    return {str(key): table.drop(columns="key") for key, table in read_table(path).groupby("key")}
