"""A table for a spreadsheet, a program or a paper, in pieces from which a page picks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from harness.leaderboard.escaping import csv_line, latex_text
from harness.leaderboard.table import Column, Line, Table, with_spread
from harness.results.cells import Cell

HEADER = ""  # in place of a line's name
ARROWS = {True: r" $\uparrow$", False: r" $\downarrow$", None: ""}
WRAPPED = r">{\raggedright\arraybackslash}p{5cm}"
LONG = 30  # characters, past which a column of text is wrapped


@dataclass(frozen=True)
class Download:
    table: Table

    @cached_property
    def csv(self) -> dict[str, list[str]]:
        """By line, and then by place. A place may hold several cells."""
        places = self.table.places.values()
        header = [csv_line(_data(Line("", {}), columns)) for columns in places]
        return {HEADER: header} | {
            line.name: [csv_line(_data(line, columns).values()) for columns in places]
            for line in self.table.lines
        }

    @cached_property
    def latex(self) -> dict[str, list[str]]:
        best = {column: self.table.best(column) for column in self.table.columns}
        header = [_heading(columns[0]) if columns else "" for columns in self._printed]
        return {HEADER: header} | {
            line.name: [_latex(line, columns, best) for columns in self._printed]
            for line in self.table.lines
        }

    @cached_property
    def align(self) -> list[str]:
        """Empty for a place that LaTeX leaves out."""

        def side(column: Column) -> str:
            texts = (line[column] for line in self.table.lines)
            long = any(isinstance(text, str) and len(text) > LONG for text in texts)
            return WRAPPED if long else "l" if column in self.table.text_columns else "r"

        return [side(columns[0]) if columns else "" for columns in self._printed]

    @cached_property
    def _printed(self) -> list[list[Column]]:
        return [[c for c in columns if c.printed] for columns in self.table.places.values()]

    @property
    def frame(self) -> list[str]:
        """The LaTeX before, between and after the alignment, the header and the rows."""
        return [
            "% Needs \\usepackage{array,booktabs,graphicx}\n"
            f"\\begin{{table}}\n\\centering\n\\caption{{{latex_text(self.table.caption)}}}\n"
            "\\resizebox{\\ifdim\\width>\\linewidth\\linewidth\\else\\width\\fi}{!}{%\n"
            "\\begin{tabular}{",
            "}\n\\toprule\n",
            "\\midrule\n",
            "\\bottomrule\n\\end{tabular}}\n\\end{table}\n",
        ]

    def as_csv(self) -> str:
        return "".join(",".join(cells) + "\n" for cells in self.csv.values())

    def as_records(self) -> list[dict[str, Any]]:
        """What the CSV has, by its header."""
        return [_data(line, self.table.columns) for line in self.table.lines]

    def as_texts(self) -> list[dict[str, str]]:
        shown = [column for column in self.table.columns if column.in_data]
        return [{c.heading: with_spread(line[c]) for c in shown} for line in self.table.lines]

    def as_latex(self) -> str:
        header, *rows = (
            " & ".join(cell for cell, kept in zip(cells, self.align, strict=True) if kept)
            + " \\\\\n"
            for cells in self.latex.values()
        )
        parts = ["".join(self.align), header, "".join(rows), ""]
        return "".join(a + b for a, b in zip(self.frame, parts, strict=True))

    def for_script(self) -> dict[str, Any]:
        pieces = {name: getattr(self, name) for name in ("csv", "latex", "align", "frame")}
        beside = [line.name for line in self.table.lines if not line.row]
        return pieces | {"columns": list(self.table.places), "beside": beside}


def _data(line: Line, columns: Sequence[Column]) -> dict[str, str | float | None]:
    """Plain numbers, with a key each for the ends of an interval and for a spread."""
    values: dict[str, str | float | None] = {}
    for column in (column for column in columns if column.in_data):
        cell = own if isinstance(own := line[column], Cell) else Cell(None)
        numbers = {"": cell.value}
        if column.has_intervals:
            numbers |= zip((": low", ": high"), cell.interval or (None, None), strict=True)
        if column.spread:
            numbers[f": {column.spread}"] = cell.spread
        values |= {column.heading + end: _plain(cell, number) for end, number in numbers.items()}
        if isinstance(own, str):
            values[column.heading] = own
    return values


def _plain(cell: Cell, number: float | None) -> float | None:
    if number is None:
        return None
    number = float(f"{cell.in_unit(number):.10g}")
    return int(number) if number.is_integer() else number


def _heading(column: Column) -> str:
    arrow = ARROWS[column.higher_is_better]
    if column.budget is not None:
        return f"{column.budget:,g}{arrow}"
    if not (column.unit or arrow):
        return latex_text(column.name)
    unit = rf"\\({latex_text(column.unit)})" if column.unit else ""
    return rf"\shortstack[r]{{{latex_text(column.name)}{unit}{arrow}}}"


def _latex(line: Line, columns: Sequence[Column], best: dict[Column, str | None]) -> str:
    """The first column in full, and then those others that have a value."""
    if not columns:
        return ""
    first = line[columns[0]]
    text = latex_text(first) if isinstance(first, str) else _number(first, first.value)
    if line.row and line.row.rank and str(first) == best[columns[0]]:
        text = f"\\textbf{{{text}}}"
    if isinstance(first, Cell):
        small = [] if first.spread is None else [f"$\\pm$ {_number(first, first.spread)}"]
        ends = ", ".join(_number(first, end) for end in first.interval or ())
        small += [f"{{[}}{ends}]"] if ends else []
        text += f" {{\\scriptsize {' '.join(small)}}}" if small else ""
    added = [c.printed.format(line[c]) for c in columns[1:] if line.has(c)]
    beside, *below = "".join(added).split("\n")
    text = f"{text} {latex_text(beside)}".strip()
    under = latex_text(" ".join(below))
    return rf"\shortstack[r]{{{text}\\\textit{{\scriptsize {under}}}}}" if under else text


def _number(cell: Cell, number: float | None) -> str:
    text = "–" if number is None else cell.show(number)
    return latex_text(f"−{text[1:]}" if text.startswith("-") else text)
