"""Compares the verdicts of `harness run vnncomp` with those of VNN-COMP 2021.

The competition's are in results_csv/ of https://github.com/stanleybak/vnncomp2021_results. Its
tools disagree on a few instances, so the verdict here is that of most of those that gave one.
"""

import argparse
import sys
from pathlib import Path

import pandas as pd

from harness.results.store import open_results

VERDICTS = {"holds": "holds", "unsat": "holds", "violated": "violated", "sat": "violated"}
INSTANCE = ["network", "property"]


def published(folder: Path) -> pd.Series:
    rows = pd.concat(pd.read_csv(file, header=None) for file in folder.glob("*.csv"))
    names = {key: rows[1 + at].map(lambda path: Path(path).name) for at, key in enumerate(INSTANCE)}
    rows = pd.DataFrame(names | {"published": rows[4].str.strip().str.lower().map(VERDICTS)})
    return rows.dropna().groupby(INSTANCE)["published"].agg(lambda own: own.mode()[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="what `harness run vnncomp` wrote to")
    parser.add_argument("published", type=Path, help="the competition's results_csv")
    given = parser.parse_args()
    [results] = open_results(given.results)
    rows = [
        (part.variant.dataset, name, verdict)
        for part in results.by_dataset()
        for record in part.records
        for name, verdict in record.summary.reports[0].rows
    ]
    # "violated" sorts last, and "unknown" would stand between the two.
    ours = pd.DataFrame(rows, columns=[*INSTANCE, "ours"]).replace("unknown", "")
    ours = ours.groupby(INSTANCE)["ours"].max().replace("", "unknown").to_frame()
    both = ours.join(published(given.published)).fillna("unknown")
    print(pd.crosstab(both["ours"], both["published"], margins=True))
    wrong = both[(both["ours"] != both["published"]) & (both != "unknown").all(axis=1)]
    print(f"{len(wrong)} of {len(both)} verdicts are contradicted", *wrong.index, sep="\n")
    sys.exit(bool(len(wrong)))


if __name__ == "__main__":
    main()
