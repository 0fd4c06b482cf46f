"""Building the site for a board of 100 rows and of 1,000: the quickstart's records, repeated."""

from dataclasses import replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from common import timed

from harness.leaderboard.site import build_site
from harness.results.store import Results, open_store, store_for

REPEATS = 3


def repeated(results: Results, rows: int) -> Results:
    records = []
    for number in range(rows):
        record = results.records[number % len(results.records)]
        params = record.params | {"copy": number}
        changes = {"key": f"copy{number}", "params": params, "written": params}
        records.append(record.model_copy(update=changes))
    board = results.board.model_copy(update={"jobs": [record.key for record in records]})
    return replace(results, board=board, records=records)


def main() -> None:
    results = open_store(store_for(Path(__file__).parents[1] / "published", "quickstart"))
    seconds = {}
    for rows in (100, 1000):
        times = []
        for _ in range(REPEATS):
            with TemporaryDirectory() as folder:
                times.append(timed(build_site, [repeated(results, rows)], Path(folder))[0])
                size = (Path(folder) / "boards" / "quickstart.html").stat().st_size
        seconds[rows] = median(times)
        print(f"{rows:,} rows: {seconds[rows]:.2f} s, a page of {size / 1e6:.2f} MB (target: 2)")
    print(f"Ten times the rows take {seconds[1000] / seconds[100]:.1f} times as long (linear: 10)")


if __name__ == "__main__":
    main()
