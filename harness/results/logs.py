"""The field's certification logs: tab-separated `idx label predict radius correct time`."""

import csv
import math
import re
from pathlib import Path

import pandas as pd

from harness.errors import InputError, first_line, require_file

NEEDED = ("idx", "label", "predict", "radius", "correct")
FLAG = "stopped_early"  # our own further column, on logs whose radii stop at declared ones
ABSTAINED = -1
HEADER = re.compile(r"(?=.*\bidx\b).*\blabel\b", re.IGNORECASE)


def read_log(path: Path) -> pd.DataFrame:
    """Reads a log as index, label, prediction, certified_radius, seconds and stopped_early."""
    require_file(path, "")
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = list(file)
        # The header is the first line that names idx and label. It also shows the separator.
        start = next((n for n, line in enumerate(text) if HEADER.match(line)), 0)
        between = re.search(r"[\t,;|]", text[start]) if text else None
        reader = csv.reader(
            text[start:], delimiter=between[0] if between else " ", skipinitialspace=not between
        )
        lines = [[cell.strip() for cell in line] for line in reader]
    except (OSError, UnicodeError, csv.Error) as error:
        raise InputError(f"{path} cannot be read as UTF-8 text ({first_line(error)}).") from error
    filled = [(number, line) for number, line in enumerate(lines, start=start + 1) if any(line)]
    header = [name.lower() for name in filled[0][1]] if filled else []
    if missing := [name for name in NEEDED if name not in header]:
        kind = "a log of predictions" if missing == ["radius"] else "no certification log"
        raise InputError(
            f"{path} is {kind}: it has no column '{missing[0]}'. "
            f"Its header must name {', '.join(NEEDED)}."
        )
    if not filled[1:]:
        raise InputError(f"{path} has a header and no rows: its run wrote nothing.")
    rows = {}
    for number, line in filled[1:]:
        try:
            if len(line) != len(header):
                raise ValueError(f"{len(line)} cells for {len(header)} columns; is it cut off?")
            row = _row(dict(zip(header, line, strict=True)))
            if row["index"] in rows:
                raise ValueError(f"idx {row['index']} is there twice; are these two runs?")
        except (OverflowError, ValueError) as error:
            raise InputError(f"{path}:{number}: {first_line(error)}") from error
        rows[row["index"]] = row
    return pd.DataFrame([rows[index] for index in sorted(rows)])


def _row(cells: dict[str, str]) -> dict[str, float]:
    index, label, prediction, correct = (_whole(cells, n) for n in NEEDED if n != "radius")
    radius = _number(cells, "radius")
    if not (0 <= index < 2**62 and 0 <= label < 2**62 and ABSTAINED <= prediction < 2**62):
        raise ValueError("idx, label and predict count from 0, and an abstention is -1.")
    if not 0 <= radius < math.inf:
        raise ValueError(f"{radius} is no radius.")
    if correct != (prediction == label):
        raise ValueError(f"correct is {correct}, but label is {label} and predict {prediction}.")
    time = cells.get("time") or "0"
    seconds = (
        pd.Timedelta(time).total_seconds()
        if ":" in time
        else _number(cells | {"time": time}, "time")
    )
    if not 0 <= seconds < 1e12:
        raise ValueError(f"{time} is no time.")
    return {
        "index": index,
        "label": label,
        "prediction": prediction,
        "certified_radius": math.nan if prediction == ABSTAINED else radius,
        "seconds": seconds,
        FLAG: FLAG in cells and bool(_whole(cells, FLAG)),
    }


def _number(cells: dict[str, str], name: str) -> float:
    text = cells[name]
    try:
        return float({"true": "1", "false": "0"}.get(text.lower(), text))
    except ValueError:
        raise ValueError(f"column '{name}' holds '{text:.40}', which is no plain number.") from None


def _whole(cells: dict[str, str], name: str) -> int:
    if not (value := _number(cells, name)).is_integer():
        raise ValueError(f"column '{name}' holds '{cells[name]:.40}', which is no whole number.")
    return int(value)


def labels_of(log: pd.DataFrame) -> dict[int, int]:
    """Maps each official index to its label."""
    return dict(zip(log["index"].tolist(), log["label"].tolist(), strict=True))


def check_labels(logged: dict[int, int], path: Path, labels: dict[int, int], dataset: str) -> None:
    """Checks that the indices and labels of the log at `path` are among these test examples."""
    for index, label in logged.items():
        if index not in labels:
            raise InputError(
                f"{path} has idx {index}, which is no test example of {dataset}. "
                "Is it of another split or data set?"
            )
        if labels[index] != label:
            raise InputError(
                f"{path} gives idx {index} the label {label}, but in {dataset} it has "
                f"{labels[index]}. The log is of another split, data set or order."
            )


def log_text(table: pd.DataFrame, seconds: float, stopped_early: bool) -> str:
    """Formats a log. Radii keep all digits, since rounding could claim more than was certified."""
    log = pd.DataFrame(
        {
            "idx": table["index"],
            "label": table["label"],
            "predict": table["prediction"],
            "radius": table["certified_radius"].fillna(0),
            "correct": (table["label"] == table["prediction"]).astype(int),
            "time": table["seconds"] if "seconds" in table else round(seconds / len(table), 6),
        }
        | ({FLAG: 1} if stopped_early else {})
    )
    return log.to_csv(sep="\t", index=False, lineterminator="\n")
