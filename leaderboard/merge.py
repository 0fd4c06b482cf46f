"""Several people's results as one set of boards. Rows join a board only on the same terms."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from harness.leaderboard.ledger import Ledger, seal
from harness.store import Origin, Results, open_results

MANIFEST = "submission.json"


def merged(folders: Sequence[Path], ledger: Ledger) -> list[Results]:
    """The first folder is one's own, unless it is a submission. Other rows say whose they are."""
    boards: list[Results] = []
    names: set[str] = set()
    for position, folder in enumerate(dict.fromkeys(folder.resolve() for folder in folders)):
        name = folder.name if folder.name not in names else f"{folder.parent.name}/{folder.name}"
        names.add(name := name if name not in names else f"{name} {position + 1}")
        for results in open_results(folder):
            if position or (folder / MANIFEST).exists():
                checks = {r.key: ledger.get(seal(results.board, r)) for r in results.records}
                origins = {
                    key: Origin(name, check or "self-reported") for key, check in checks.items()
                }
                results = replace(results, origins=origins)
            _add(boards, results, name)
    return boards


def _add(boards: list[Results], results: Results, origin: str) -> None:
    for place, host in enumerate(boards):
        if host.board.terms() == results.board.terms() and _same_data(host, results):
            boards[place] = _joined(host, results)
            return
    if any(host.board.name == results.board.name for host in boards):
        note = "Measured on other terms than the board of this name, and so ranked apart."
        board = results.board
        changes = {"name": f"{board.name} ({origin})", "notes": [note, *board.notes]}
        results = replace(results, board=board.model_copy(update=changes))
    boards.append(results)


def _same_data(host: Results, guest: Results) -> bool:
    ours, theirs = (
        {r.provenance.get("data") for r in each.records} - {None} for each in (host, guest)
    )
    return not ours or theirs <= ours


def _joined(host: Results, guest: Results) -> Results:
    known = {record.key for record in host.records}
    new = [record for record in guest.records if record.key not in known]
    keys = {record.key for record in new}

    def extended(ours: list[str], theirs: list[str]) -> list[str]:
        return list(dict.fromkeys([*ours, *(key for key in theirs if key in keys)]))

    board, other = host.board, guest.board
    note = "The tables over all data sets leave out the rows of other folders."
    changes = {
        "jobs": extended(board.jobs, other.jobs),
        "imported": extended(board.imported, other.imported),
        "variants": [
            ours.model_copy(update={"jobs": extended(ours.jobs, theirs.jobs)})
            for ours, theirs in zip(board.variants, other.variants, strict=True)
        ],
        "notes": list(dict.fromkeys([*board.notes, *[note] * bool(board.reports and new)])),
    }
    origins = host.origins | {key: guest.origins[key] for key in keys}
    return Results(board.model_copy(update=changes), [*host.records, *new], host.shelf, origins)
