"""The ranking on one data set as a table, and what is said beside it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from harness.leaderboard.table import NOTHING, Column, Line, Table
from harness.leaderboard.terms import FIGURES, Meaning
from harness.results.cells import Cell
from harness.results.records import Board, Report, ThreatDescription
from harness.results.row import Row
from harness.utils.files import slug

MOST_OPEN = 6  # with more data sets, a suite shows its reports first and folds its rows
OF_THE_METRIC = ("Certified worst case", "Under its witness")
SEEDS = "sd over seeds"
BASELINE = "Baseline: it reads no training label, and is not ranked"
PUBLISHED = "As published: not recomputed, and not ranked"

RANK, TIE = Column("rank"), Column("tied with", place="rank", printed=" (≈{})")
METHOD, ORIGIN = Column("method"), Column("from", place="method", printed="")
CAVEAT = Column("caveat", place="method", printed=" ({})", in_data=False)
DETAILS, SETTINGS = Column("settings", in_data=False), Column("settings", printed="")
AUDITED = Column("audited")
DETECTABLE = Column("refutable overclaim", "%", place="audited", printed="")
SECONDS = Column("seconds", place="time", printed="")
STATUS, BADGES, UNRANKED = (
    Column(name, place="status", printed="") for name in ("status", "badges", "unranked")
)


@dataclass(frozen=True)
class Ends:
    """The columns of one budget."""

    certified: Column
    certified_audited: Column
    attacked: Column


@dataclass(frozen=True)
class Ranking(Table):
    figures: list[Column]
    budgets: list[Ends]


def row_id(row: Row) -> str:
    """The name of a row's page, which is also its id in the page's script."""
    unique = f"{row.board.dataset} {row.identity} {row.first.tested and row.first.key}"
    return f"{slug(row.first.method)}-{hashlib.sha256(unique.encode()).hexdigest()[:10]}"


def ranking_table(board: Board, rows: Sequence[Row]) -> Ranking:
    figures, budgets = figure_columns(rows, board.threat), _budget_columns(board.threat)
    lines = [_line(row, figures, budgets) for row in rows]

    def beside(name: str, about: str, why: str, cells: Sequence[Cell]) -> None:
        status = "baseline" if why == BASELINE else "published"
        texts = {METHOD: name, DETAILS: about, SETTINGS: about, CAVEAT: status, STATUS: status}
        values = {ends.certified: cell for ends, cell in zip(budgets, cells, strict=True)}
        lines.append(Line(f"beside-{len(lines)}", {**texts, UNRANKED: why, **values}))

    if board.trusted_accuracy is not None:
        cells = [Cell(board.trusted_accuracy)] * len(budgets)
        beside("Trusted labels alone", "ridge regression", BASELINE, cells)
    for paper in (each for each in board.references if each.values.keys() & board.threat.budgets):
        cells = [Cell(paper.values.get(budget), "quoted") for budget in board.threat.budgets]
        beside(paper.name, paper.citation, PUBLISHED, cells)
    columns = [
        *(RANK, TIE, METHOD, CAVEAT, ORIGIN, DETAILS, SETTINGS),
        *figures,
        *(column for ends in budgets for column in vars(ends).values()),
        *(AUDITED, DETECTABLE, SECONDS, STATUS, BADGES, UNRANKED),
    ]
    return Ranking(_caption(board, rows), columns, lines, figures, budgets)


def figure_columns(rows: Sequence[Row], threat: ThreatDescription) -> list[Column]:
    """The ranking figure comes first, so that a phone shows it."""
    units = {name: cell.unit for row in rows for name, cell in row.figures.items()}

    def column(name: str) -> Column:
        higher, text = FIGURES.get(name, Meaning(None, ""))
        words = {"share": "%", "budget": threat.budget_label, "ratio": "ratio"}.get(units[name], "")
        if name in OF_THE_METRIC:
            words = f"{words} {threat.metric}".strip()
        if name in (threat.ranked_by, *OF_THE_METRIC):
            higher = threat.higher_is_better
        return Column(name, words, higher, text, spread=SEEDS, has_intervals=True)

    return list(map(column, sorted(units, key=lambda name: name != threat.ranked_by)))


def _budget_columns(threat: ThreatDescription) -> list[Ends]:
    def ends(budget: float) -> Ends:
        name, unit = f"{threat.metric} at {budget:g}", "%" if threat.unit == "share" else ""
        certified = Column(f"Certified {name}", unit, threat.higher_is_better, "", budget)
        below = replace(certified, place=certified.name, higher_is_better=None, spread=SEEDS)
        return Ends(
            replace(certified, spread=SEEDS, has_intervals=True),
            replace(below, name=f"Certified {name}, on those audited", printed="\n{} /"),
            replace(below, name=f"Attacked {name}", printed="\n{}", has_intervals=True),
        )

    return list(map(ends, threat.budgets))


def _line(row: Row, figures: list[Column], budgets: list[Ends]) -> Line:
    cells: dict[Column, Cell | str] = {
        RANK: Cell(row.rank, "count"),
        TIE: Cell(row.tied_with, "count"),
        METHOD: row.first.method,
        CAVEAT: row.caveat,
        ORIGIN: row.origin.name if row.origin else "",
        DETAILS: row.details,
        SETTINGS: row.all_settings,
        AUDITED: Cell(row.n_audited, "count"),
        DETECTABLE: Cell(row.detectable_share),
        SECONDS: Cell(round(row.seconds, 2), "number"),
        STATUS: row.status,
        BADGES: "; ".join(row.badges),
        UNRANKED: row.unranked.reason if row.unranked else "",
    }
    cells |= {column: row.figures.get(column.name, NOTHING) for column in figures}
    for ends, point in zip(budgets, row.points, strict=False):  # a failed row has none
        cells |= {column: getattr(point, end) for end, column in vars(ends).items()}
    return Line(row_id(row), cells, row)


def _caption(board: Board, rows: Sequence[Row]) -> str:
    threat, seeds = board.threat, len(board.seeds)
    unit = " (%)" if threat.unit == "share" else ""
    sentences = [
        f"{threat.title} on {board.dataset}"
        + (f", {board.n:,} test examples." if board.n else "."),
        f"Features: {', '.join(board.features)}." if board.features else "",
        f"Numbered columns give the certified {threat.metric}{unit} by {threat.budget_label}, and "
        "below it the certified / attacked values on the audited examples."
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


def floor_text(board: Board, rows: Sequence[Row]) -> str:
    """States the board's floor in a sentence, if it has one."""
    if board.floor is None:
        return ""
    if not (utility := next((row.utility for row in rows if row.utility), None)):
        return f"The floor on utility is {board.floor:g}. These rows have no measure of it."
    limit = "at least" if utility.higher_is_better else "at most"
    return (
        f"Floor: to be ranked, a row's {utility.label} must be {limit} {utility.show(board.floor)}."
    )


def side_by_side(rows: Sequence[Row]) -> Report | None:
    """Tabulates the figures of unranked rows, with a column for each row."""
    if not (names := dict.fromkeys(name for row in rows for name in row.figures)):
        return None
    seeds = len(rows[0].board.seeds)
    return Report(
        title="Side by side",
        caption=f"Means over {seeds} seeds, ± their standard deviation." if seeds > 1 else "",
        columns=["", *(row.label for row in rows)],
        rows=[[name, *(row.figures.get(name) for row in rows)] for name in names],
    )
