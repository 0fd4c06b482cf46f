"""Environment complexity: how many training environments a method needs, measured over a sweep."""

import json
import math
from collections import defaultdict
from typing import Any

from harness import Chart, Report, Row, Series, format_settings
from harness.threat_models.interventions.latent import SHORTFALL

WITHIN = 0.01  # of the invariant predictor's certificate
RELIABLY = 0.9  # of the worlds
ENOUGH_WORLDS = 20

Successes = dict[int, int]  # worlds, by the number of environments


def complexity(successes: Successes, worlds: int) -> int | None:
    """Returns the fewest environments from which every larger number succeeds, or None."""
    least = None
    for environments in sorted(successes, reverse=True):
        if successes[environments] < RELIABLY * worlds:
            break
        least = environments
    return least


def complexity_reports(sections: list[list[Row]]) -> list[Report]:
    """Builds a report for each setting of what is swept besides `environments` and `d_e`."""
    sweeps: dict[str, dict[str, dict[int, Successes]]] = defaultdict(lambda: defaultdict(dict))
    worlds = 0
    for row in (row for rows in sections for row in rows):
        # With a seed of its own, a data set is one world however many seeds the suite has.
        if "environments" in row.swept and row.dataset["seed"] is None:
            rest = {k: v for k, v in row.dataset.items() if k not in ("environments", "d_e")}
            successes = sweeps[json.dumps(rest)][row.first.name].setdefault(row.dataset["d_e"], {})
            successes[row.dataset["environments"]] = _successes(row)
            worlds = len(row.board.seeds)
    configs = [set(map(json.dumps, json.loads(rest).items())) for rest in sweeps]
    return [
        _report(rows, worlds, _sweep_settings(json.loads(rest), set.intersection(*configs)))
        for rest, rows in sweeps.items()
    ]


def _sweep_settings(config: dict[str, object], shared: set[str]) -> str:
    """Lists the settings that distinguish a sweep, and those that a complexity must state."""
    stated = ("mode", "n") if config["mode"] == "sample" else ("mode",)
    own = {k: v for k, v in config.items() if k in stated or json.dumps((k, v)) not in shared}
    return format_settings(own)


def _successes(row: Row) -> int:
    return sum(
        figure.name == SHORTFALL and figure.value is not None and figure.value <= WITHIN
        for record in row.records
        if record.verdict.status == "ok"
        for figure in record.summary.figures
    )


def _report(rows: dict[str, dict[int, Successes]], worlds: int, terms: str) -> Report:
    dimensions = sorted({d for by_dimension in rows.values() for d in by_dimension})
    table: list[list[Any]] = []
    series = []
    for name, tried in rows.items():
        found = {d: complexity(tried[d], worlds) for d in sorted(tried)}
        cells = {d: least or f"> {max(tried[d])}" for d, least in found.items()}
        table.append([name, *map(cells.get, dimensions)])
        heights = [least or max(tried[d]) for d, least in found.items()]
        never = [d for d, least in found.items() if least is None]
        series.append(Series(name=name, x=list(found), y=heights, censored=never))
    for name, guide in (("d_e", float), ("log₂ d_e + 1", lambda d: math.log2(d) + 1)):
        series.append(Series(name=name, x=dimensions, y=list(map(guide, dimensions)), guide=True))
    few = (
        f" That is fewer than the {ENOUGH_WORLDS} that it takes." if worlds < ENOUGH_WORLDS else ""
    )
    return Report(
        title=f"Environment complexity ({terms})",
        caption=(
            "The fewest training environments, of those tried, from which the certificate at the "
            f"largest budget stays within {WITHIN} of the invariant predictor's in {RELIABLY:.0%} "
            f"of {worlds} worlds.{few} '>' and an arrow mean never reached."
        ),
        columns=["method", *(f"d_e = {d}" for d in dimensions)],
        rows=table,
        chart=Chart(
            x_label="environmental dimensions, d_e",
            y_label="environments needed",
            logarithmic=True,
            series=series,
        ),
    )
