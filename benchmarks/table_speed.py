"""Loading a CSV file of a million rows, against `pandas.read_csv`."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
from common import timed
from pyarrow import csv

from harness.data.table import Tabular

ROWS, INPUTS, REPEATS = 1_000_000, 20, 3

if __name__ == "__main__":
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(generator.normal(size=(ROWS, INPUTS)).round(4)).add_prefix("x")
    frame = frame.assign(y=(frame.x0 > 0) * 1, g=generator.integers(4, size=ROWS))
    with TemporaryDirectory() as folder:
        csv.write_csv(pa.Table.from_pandas(frame), path := Path(folder, "table.csv"))
        table = Tabular(path=path, label="y", group="g")
        pandas = min(timed(pd.read_csv, path)[0] for _ in range(REPEATS))
        ours = min(timed(table.load)[0] for _ in range(REPEATS))
    print(f"table: {ours:.2f} s; pandas: {pandas:.2f} s; {ours / pandas:.1f} times (target: 2)")
