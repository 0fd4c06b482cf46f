"""Tables for a spreadsheet and for a paper, in pieces from which the page picks what it shows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from harness.leaderboard.cells import Cell, report_cells, worded_columns
from harness.leaderboard.columns import Column, budget_columns, figure_columns
from harness.leaderboard.escaping import csv_line, latex_text
from harness.leaderboard.row import Row
from harness.results.records import Board, Entry, Report

HEADER = ""  # in place of a row's id
WITH_ERROR = re.compile(r"(-?\d+\.\d+) ± (\d+\.\d+)")
ARROWS = {True: r" $\uparrow$", False: r" $\downarrow$", None: ""}
WRAPPED = r">{\raggedright\arraybackslash}p{5cm}"
LONG = 30  # characters, past which a column of text is wrapped


@dataclass(frozen=True)
class Download:
    """`csv` and `latex` hold each row's text by column. A CSV column may be several cells."""

    columns: list[str]
    csv: dict[str, list[str]]
    latex: dict[str, list[str]]
    align: list[str]  # empty for a column that LaTeX leaves out
    caption: str

    @property
    def frame(self) -> list[str]:
        """The LaTeX before, between and after the alignment, the header and the rows."""
        return [
            "% Needs \\usepackage{array,booktabs,graphicx}\n"
            f"\\begin{{table}}\n\\centering\n\\caption{{{latex_text(self.caption)}}}\n"
            "\\resizebox{\\ifdim\\width>\\linewidth\\linewidth\\else\\width\\fi}{!}{%\n"
            "\\begin{tabular}{",
            "}\n\\toprule\n",
            "\\midrule\n",
            "\\bottomrule\n\\end{tabular}}\n\\end{table}\n",
        ]

    def as_csv(self) -> str:
        return "".join(",".join(cells) + "\n" for cells in self.csv.values())

    def as_latex(self) -> str:
        header, *rows = (
            " & ".join(cell for cell, kept in zip(cells, self.align, strict=True) if kept)
            + " \\\\\n"
            for cells in self.latex.values()
        )
        parts = ["".join(self.align), header, "".join(rows), ""]
        return "".join(a + b for a, b in zip(self.frame, parts, strict=True))

    def for_script(self) -> dict[str, Any]:
        return vars(self) | {"frame": self.frame}


def ranking_download(board: Board, rows: dict[str, Row]) -> Download:
    """The rows of one data set, by their ids."""
    listed = list(rows.values())
    columns = figure_columns(listed, board.threat) + budget_columns(board.threat)
    best = [column.best(listed) for column in columns]
    ends = ("", ": low", ": high", ": sd over seeds")
    header = [
        *(["rank", "tied with"], ["method", "from"], ["settings"]),
        *([column.heading + end for end in ends] for column in columns),
        *(["audited", "refutable overclaim (%)"], ["seconds"], ["status", "badges", "unranked"]),
    ]
    headings = list(map(_heading, columns))
    csv = {HEADER: list(map(csv_line, header))}
    latex = {HEADER: ["Rank", "Method", "Settings", *headings, "Audited", "", ""]}
    for name, row in rows.items():
        cells = [column.cell(row) for column in columns]
        csv[name] = list(map(csv_line, _numbers(row, cells)))
        latex[name] = [
            latex_text(f"{row.rank or '–'}" + (f" (≈{row.tied_with})" if row.tied_with else "")),
            latex_text(row.first.method + (f" ({row.caveat})" if row.caveat else "")),
            latex_text(row.details),
            *(
                _printed(c, bool(row.rank) and str(c) == b)
                for c, b in zip(cells, best, strict=True)
            ),
            *(f"{row.n_audited:,}", "", ""),
        ]
    settings = WRAPPED if any(len(row.details) > LONG for row in listed) else "l"
    return Download(
        ["rank", "method", "settings", *(c.name for c in columns), "audited", "time", "status"],
        csv,
        latex,
        ["l", "l", settings, *"r" * len(columns), "r", "", ""],
        _caption(board, listed),
    )


def _heading(column: Column) -> str:
    if column.budget is not None:
        return f"{column.budget:,g}{ARROWS[column.higher_is_better]}"
    unit = rf"\\({latex_text(column.unit)})" if column.unit else ""
    return rf"\shortstack[r]{{{latex_text(column.name)}{unit}{ARROWS[column.higher_is_better]}}}"


def _numbers(row: Row, cells: Sequence[Cell]) -> list[list[Entry]]:
    def spelled_out(cell: Cell) -> list[Entry]:
        values = (cell.value, *(cell.interval or (None, None)), cell.spread)
        return [_in_unit(value, cell.unit) for value in values]

    return [
        [row.rank, row.tied_with],
        [row.first.method, row.origin.name if row.origin else None],
        [row.all_settings],
        *map(spelled_out, cells),
        [row.n_audited, _in_unit(row.detectable_share, "share")],
        [round(row.seconds, 2)],
        [row.status, "; ".join(row.badges), row.unranked.reason if row.unranked else None],
    ]


def _in_unit(value: Entry, unit: str | None) -> Entry:
    if not isinstance(value, int | float):
        return value
    number = float(f"{100 * value if unit == 'share' else value:.10g}")
    return int(number) if number.is_integer() else number


def _printed(cell: Cell, bold: bool) -> str:
    text = _number(str(cell))
    small = [] if cell.spread is None else [f"± {cell.show(cell.spread)}"]
    small += [f"[{', '.join(map(cell.show, cell.interval))}]"] if cell.interval else []
    return (f"\\textbf{{{text}}}" if bold else text) + (
        f" {{\\scriptsize {_number(' '.join(small))}}}" if small else ""
    )


def _number(text: str) -> str:
    return latex_text(re.sub(r"(?<![\w])-(?=\d)", "−", text))


def _caption(board: Board, rows: Sequence[Row]) -> str:
    threat, seeds = board.threat, len(board.seeds)
    unit = " (%)" if threat.unit == "share" else ""
    sentences = [
        f"{threat.title} on {board.dataset}"
        + (f", {board.n:,} test examples." if board.n else "."),
        f"Features: {', '.join(board.features)}." if board.features else "",
        f"Numbered columns give the certified {threat.metric}{unit} by {threat.budget_label}."
        if threat.budgets and threat.ranked_by
        else "",
        "Bold is the best of the board's ranked rows. Brackets hold 95% intervals."
        if threat.ranked_by
        else "",
        f"Values are means over {seeds} seeds, ± their standard deviation." if seeds > 1 else "",
        "≈ names the best rank that a row cannot be told apart from."
        if any(row.tied_with for row in rows)
        else "",
    ]
    return " ".join(filter(None, sentences))


def report_download(report: Report) -> Download:
    header, printed = report_cells(report)
    words = worded_columns(printed)
    by_column = [[row[place] for row in report.rows] for place in range(len(header))]
    split = [any(WITH_ERROR.fullmatch(str(entry)) for entry in column) for column in by_column]

    def plain(entry: Entry, place: int) -> list[Entry]:
        """A mean and its error, which a report writes as one text, become two numbers."""
        if found := WITH_ERROR.fullmatch(str(entry)):
            return list(map(float, found.groups()))
        value = None if entry == "–" else _in_unit(entry, report.units.get(report.columns[place]))
        return [value, None] if split[place] else [value]

    def align(place: int) -> str:
        long = any(len(row[place]) > LONG for row in printed)
        return WRAPPED if long else "l" if place in words else "r"

    names = [[name, f"{name}: ±"][: 1 + two] for name, two in zip(header, split, strict=True)]
    csv, latex = {HEADER: list(map(csv_line, names))}, {HEADER: list(map(latex_text, header))}
    for number, (row, texts) in enumerate(zip(report.rows, printed, strict=True)):
        csv[f"r{number}"] = [csv_line(plain(entry, place)) for place, entry in enumerate(row)]
        latex[f"r{number}"] = [
            (latex_text if place in words else _number)(text) for place, text in enumerate(texts)
        ]
    caption = f"{report.title}. {report.caption}".strip()
    return Download(header, csv, latex, list(map(align, range(len(header)))), caption)
