"""A board, as the templates need it."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import quote

from harness.leaderboard.charts import Key, by_position
from harness.leaderboard.escaping import latex_text
from harness.leaderboard.hosting import Hosting
from harness.leaderboard.overall import Overall, overall, overall_report
from harness.leaderboard.palette import GREY, Palette
from harness.leaderboard.ranking import MOST_OPEN
from harness.leaderboard.section import Section
from harness.results.cells import Cell
from harness.results.records import Board, Chart, Report
from harness.results.row import Row
from harness.results.standings import standings
from harness.results.store import Results
from harness.utils.files import slug


@dataclass(frozen=True)
class Leader:
    row: Row
    figure: Cell
    tied: int  # other rows that cannot be told apart from it
    audited: int


@dataclass
class Page:
    """A board's page, and the folder beside it with its rows' pages and its downloads."""

    board: Board
    sections: list[Section]
    unfinished: int
    files: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, results: Results) -> "Page":
        palette = Palette()
        sections = [Section(part.board, standings(part), palette) for part in results.by_dataset()]
        done = {record.key for record in results.records}
        return cls(results.board, sections, len(set(results.board.jobs) - done))

    @property
    def name(self) -> str:
        return slug(self.board.name)

    @property
    def sweep(self) -> bool:
        return len(self.sections) > MOST_OPEN

    @cached_property
    def rows(self) -> list[Row]:
        return [row for section in self.sections for row in section.rows]

    @property
    def certifying(self) -> int:
        return len({row.first.method for row in self.rows if row.first.role == "certifies"})

    @cached_property
    def marks(self) -> list[str]:
        return sorted({mark for row in self.rows for mark in row.marks})

    @cached_property
    def overall(self) -> list[Overall]:
        return overall([section.rows for section in self.sections])

    @cached_property
    def reports(self) -> list[Report]:
        ranking = overall_report(self.overall, [each.board.dataset for each in self.sections])
        return [*filter(None, [ranking]), *self.board.reports]

    @cached_property
    def leader(self) -> Leader | None:
        """The best ranked row: of several data sets, over all of them."""
        if self.sections[1:]:
            best = next((line for line in self.overall if line.rank), None)
            tied = sum(line.tied_with == 1 for line in self.overall)
            audited = min(row.n_audited for row in best.rows.values()) if best else 0
            return Leader(best.row, best.mean, tied, audited) if best else None
        row = next((row for row in self.rows if row.rank), None)
        tied = sum(row.tied_with == 1 for row in self.rows)
        return Leader(row, row.ranking_figure or Cell(None), tied, row.n_audited) if row else None

    def legend(self, chart: Chart) -> list[Key]:
        """Gives each series its row's colour. If some are of no row, colours go by position."""
        keys = by_position(chart)
        own = [Key(self._colours.get(key.text, GREY), key.text) for key in keys]
        return own if len({key.colour for key in own} - {GREY}) == len(keys) else keys

    @cached_property
    def _colours(self) -> dict[str, str]:
        """By the names that reports give to rows."""
        return {
            name: section.colour(row)
            for section in self.sections[::-1]
            for row in section.rows[::-1]
            for name in (row.first.method, row.first.name)
        }

    @cached_property
    def suite(self) -> str:
        """The name of the bundled suite that gave its first row, if one did, unchanged."""
        commands = (row.first.provenance.get("command", "") for row in self.rows if not row.origin)
        found = re.fullmatch(r"harness run (\w+)( --only \d+)?", next(filter(None, commands), ""))
        return found[1] if found else ""

    @property
    def shares_its_suite(self) -> bool:
        return self.board.name.endswith(f"-{self.board.threat.config.get('kind')}")

    def bibtex(self, hosting: Hosting) -> str:
        made = [row.first.provenance for row in self.rows if "finished" in row.first.provenance]
        commits = ", ".join(sorted({each.get("commit", "unknown") for each in made}))
        fields = {
            "author": " and ".join(hosting.authors),
            "title": f"{self.board.name}: a harness leaderboard ({self.board.threat.title})",
            "year": max((each["finished"][:4] for each in made), default=""),
            "note": f"Computed with harness at commit {commits}" if commits else "",
        }
        lines = [f"  {key} = {{{latex_text(text)}}},\n" for key, text in fields.items() if text]
        if hosting.address:
            address = quote(f"{hosting.address.rstrip('/')}/boards/{self.name}.html", "/:%~")
            lines.append(f"  url = {{{address}}},\n")
        return f"@misc{{harness-{self.name},\n{''.join(lines)}}}"

    def offer(self, name: str, content: str) -> str:
        """Adds a file to the folder, and gives its address from the board's page."""
        self.files[name] = content
        return f"{self.name}/{name}"
