"""Reads a CSV file with Arrow, as stripped text that is indexed by line."""

import codecs
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute, csv

from harness.errors import InputError, first_line

QUOTED, LINE_END = rb'"(?:[^"]++|"")*+"', rb"(?:\r\n|\r|\n|\Z)"
SPACES = set(b" \t\v\f\x1c\x1d\x1e\x1f")  # all that ASCII has within a line
BLOCK = 2**25  # bytes: a cell may hold a whole document

Ragged = dict[int, int]  # by line: the number of cells, where that is not the table's


def read_csv(path: Path, separator: str, skip: int, width: int = 0) -> tuple[pd.DataFrame, Ragged]:
    """The rows after `skip` lines that are not blank. By default the first sets the `width`."""
    content, mark = _with_plain_separator(
        path.read_bytes().removeprefix(codecs.BOM_UTF8), separator
    )
    blank = rb'[ \t"%b]*+(?:\r\n|\r|\n)' % re.escape(mark)
    start = _end_of(rb"(?:[^\r\n]*+%b){%d}(?:%b)*+" % (LINE_END, skip, blank), content)
    above, content = _count_lines(content[:start]), content[start:]
    if not content or content.isspace():
        raise InputError(f"{path} is empty.")
    try:
        ascii_only = len(content.decode()) == len(content)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error
    if (stray := _stray_quote(content, mark)) is not None:
        line = above + _count_lines(content[:stray]) + 1
        raise InputError(
            f"{path}:{line} is not CSV: a quote is misplaced. Check it, and 'separator'."
        )

    skipped: list[csv.InvalidRow] = []

    def pass_over(row: csv.InvalidRow) -> str:
        skipped.append(row)
        return "skip"

    most = width or content.count(mark, 0, _end_of(rb'(?:[^"\r\n]++|%b|")*+' % QUOTED, content)) + 1
    names = [f"f{place}" for place in range(most)]
    try:
        columns = csv.read_csv(
            pa.BufferReader(content if content.endswith(b"\n") else content + b"\n"),
            # With threads, Arrow does not say which rows it skips.
            csv.ReadOptions(
                use_threads=False,
                block_size=BLOCK,
                column_names=names[:width],
                autogenerate_column_names=not width,
            ),
            csv.ParseOptions(
                delimiter=mark.decode(),
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=pass_over,
            ),
            csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(names, pa.large_string())
            ),
        ).columns
    except pa.ArrowInvalid as error:
        raise InputError(f"{path} is not CSV ({first_line(error)}).") from error

    heights = np.ones(len(columns[0]) + len(skipped), int)  # of each row, in lines
    kept = np.delete(np.arange(len(heights)), [row.number - 1 for row in skipped])
    if _count_lines(content) > len(heights) - (not content.endswith((b"\n", b"\r"))):
        heights[kept] += sum(
            compute.count_substring_regex(c, r"\r\n|\r|\n").to_numpy() for c in columns
        )
    lines = above + heights.cumsum()
    if not ascii_only or any(byte in content for byte in SPACES - set(mark)):
        columns = list(map(compute.utf8_trim_whitespace, columns))
    cells = pd.DataFrame(
        dict(enumerate(map(pd.arrays.ArrowStringArray, columns))), lines[kept], copy=False
    )
    empty = cells[cells[0] == ""].eq("").all(axis=1)
    filled = (row for row in skipped if row.text.strip(f' \t"{mark.decode()}'))
    ragged = {int(lines[row.number - 1]): row.actual_columns for row in filled}
    return cells.drop(empty.index[empty]) if empty.any() else cells, ragged


def _with_plain_separator(content: bytes, separator: str) -> tuple[bytes, bytes]:
    """Arrow takes one ASCII character, and no space between that and a quote."""
    mark = separator.encode()
    if separator == " " or len(mark) > 1:
        content = re.sub(rb"(?m)(%b)|^ +| +(?=\r?$)" % QUOTED, rb"\1", content)
        runs = rb"(%b)|%b" % (QUOTED, b" +" if separator == " " else re.escape(mark))
        content, mark = re.sub(runs, lambda found: found[1] or b"\x1f", content), b"\x1f"
    if b" " in content and b' "' in content:
        content = re.sub(rb"(?<![^%b\r\n]) *+(%b)" % (re.escape(mark), QUOTED), rb"\1", content)
    return content, mark


def _stray_quote(content: bytes, mark: bytes) -> int | None:
    """Where a quote opens a cell and does not end it. Arrow would let it swallow the next lines."""
    inside, content = rb"[^%b\r\n]" % re.escape(mark), content[: content.rfind(b'"') + 2]
    end = _end_of(rb'(?:[^"]++|(?<=%b)"|%b(?!%b))*+' % (inside, QUOTED, inside), content)
    return end if end < len(content) else None


def _end_of(pattern: bytes, content: bytes) -> int:
    found = re.match(pattern, content)
    return found.end() if found else 0


def _count_lines(content: bytes) -> int:
    returns = content.count(b"\r") - content.count(b"\r\n") if b"\r" in content else 0
    return content.count(b"\n") + returns
