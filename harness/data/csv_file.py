"""Reads a CSV file with Arrow, as stripped text that is indexed by line."""

import codecs
import re
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute, csv

from harness.errors import InputError, first_line

QUOTED, LINE_END = rb'"(?:[^"]++|"")*+"', rb"(?:\r\n|\r|\n|\Z)"

Ragged = dict[int, int]  # by line: the number of cells, where that is not the table's


def read_csv(
    path: Path, content: bytes, separator: str, skip: int, width: int = 0
) -> tuple[pd.DataFrame, Ragged]:
    """The rows after `skip` lines that are not blank. By default the first sets the `width`."""
    content, mark = _with_plain_separator(content.removeprefix(codecs.BOM_UTF8), separator)
    blank = rb'[ \t"%b]*+(?:\r\n|\r|\n)' % re.escape(mark)
    start = _end_of(rb"(?:[^\r\n]*+%b){%d}(?:%b)*+" % (LINE_END, skip, blank), content)
    above, content = _count_lines(content[:start]), content[start:]
    if not content or content.isspace():
        raise InputError(f"{path} is empty.")
    if (stray := _stray_quote(content, mark)) is not None:
        line = above + _count_lines(content[:stray]) + 1
        raise InputError(f"{path}:{line} is not CSV: check its quotes, and the 'separator'.")
    try:
        if not (is_ascii := content.isascii()):
            content.decode()
        columns, skipped = _parse(
            content if content.endswith(b"\n") else content + b"\n", mark, width
        )
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error
    except pa.ArrowInvalid as error:
        raise InputError(f"{path} is not CSV ({first_line(error)}).") from error

    heights = np.ones(len(columns[0]) + len(skipped), int)  # of each row, in lines
    kept = np.delete(np.arange(len(heights)), [row.number - 1 for row in skipped])
    for row in skipped:
        heights[row.number - 1] += _count_lines(row.text.encode())
    reach = _count_lines(content[: content.rfind(b'"') + 1])  # only a quoted cell has line breaks
    for column in columns if reach else ():
        breaks = compute.count_substring_regex(column[: reach + 1], r"\r\n|\r|\n").to_numpy()
        heights[kept[: len(breaks)]] += breaks
    lines = above + heights.cumsum()

    if not is_ascii or any(space in content for space in {b" ", b"\t"} - {mark}):
        columns = list(map(compute.utf8_trim_whitespace, columns))
    texts = dict(enumerate(map(pd.arrays.ArrowStringArray, columns)))
    cells = pd.DataFrame(texts, lines[kept], copy=False)
    empty = cells[cells[0] == ""].eq("").all(axis=1)
    filled = (row for row in skipped if row.text.strip(f' \t"{mark.decode()}'))
    ragged = {int(lines[row.number - 1]): row.actual_columns for row in filled}
    return cells.drop(empty.index[empty]) if empty.any() else cells, ragged


def _parse(
    content: bytes, mark: bytes, width: int
) -> tuple[list[pa.ChunkedArray], list[csv.InvalidRow]]:
    """The columns, and the rows that were skipped for having another number of cells."""
    first_row = _end_of(rb'(?:[^"\r\n]++|%b|")*+' % QUOTED, content)
    names = [f"f{place}" for place in range(width or content.count(mark, 0, first_row) + 1)]
    types = dict.fromkeys(names, pa.large_string())
    converting = csv.ConvertOptions(check_utf8=False, column_types=types)
    reading = csv.ReadOptions(column_names=names[:width], autogenerate_column_names=not width)
    parsing = csv.ParseOptions(delimiter=mark.decode(), ignore_empty_lines=False)
    parsing.newlines_in_values = content.find(b'"', first_row) >= 0 or b"\n" in content[:first_row]
    with suppress(pa.ArrowInvalid):
        return csv.read_csv(pa.BufferReader(content), reading, parsing, converting).columns, []
    skipped: list[csv.InvalidRow] = []

    def pass_over(row: csv.InvalidRow) -> str:
        skipped.append(row)
        return "skip"

    # Only one thread can number the rows. A cell may hold a whole document, and so span blocks.
    reading.use_threads, reading.block_size = False, min(len(content), 2**30)
    parsing.invalid_row_handler = pass_over
    return csv.read_csv(pa.BufferReader(content), reading, parsing, converting).columns, skipped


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
