"""Merges results folders. Rows share a board only if they were measured on the same terms."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.leaderboard.verified import Verified, seal
from harness.results.publishing import published_record
from harness.results.ranking import grid_keys
from harness.results.records import Record, Summary, row_identity
from harness.results.store import (
    MANIFEST as MANIFEST,
    Origin,
    Results,
    open_results,
    open_store,
    store_for,
)
from harness.utils.files import published_folder


def merge(folders: Sequence[Path], verified: Verified) -> list[Results]:
    """Merges folders. Rows name their origin, except in a first folder that is no submission."""
    origins: dict[Path, Origin | None] = {}
    for position, folder in enumerate(dict.fromkeys(folder.resolve() for folder in folders)):
        taken = {origin.name for origin in origins.values() if origin} | {f.name for f in origins}
        base = folder.name
        names = (base, f"{folder.parent.name}/{base}", f"{base} {position + 1}")
        sent = (folder / MANIFEST).exists()
        check = verified.get(seal(folder)) if sent else None
        origin = Origin(next(name for name in names if name not in taken), check or "self-reported")
        origins[folder] = origin if position or sent else None

    boards: list[Results] = []
    submitted: dict[int, list[Results]] = defaultdict(list)  # by the place of their board
    # A board takes its text from its first folder, so unchecked folders come last.
    unchecked = {f for f, origin in origins.items() if origin and origin.check == "self-reported"}
    for folder in sorted(origins, key=unchecked.__contains__):
        for results in open_results(folder):
            if own := origins[folder]:
                results = replace(results, origins={r.key: own for r in results.records})
            place = _add(boards, results, own.name if own else folder.name)
            submitted[place] += [results] if (folder / MANIFEST).exists() else []
    return [_with_shared_grids(board, submitted[place]) for place, board in enumerate(boards)]


def _with_shared_grids(joined: Results, submissions: list[Results]) -> Results:
    """Settings of one method are a grid, also if each came in a submission of its own."""
    keys = set(joined.grids)
    for own, *parts in zip(*(each.by_dataset() for each in (joined, *submissions)), strict=True):
        records = [record for part in parts for record in part.records]
        gridded = grid_keys(records)
        keys |= {
            r.key for r in own.records if r.key in joined.origins and joined.place(r)[1] in gridded
        }
    return replace(joined, grids=frozenset(keys))


def among_published(own: Results) -> Results:
    """Adds the rows of the project's board of this name, if it has the same terms and data.

    A row that was run here takes the place of the published one.
    """
    store = store_for(published_folder(), own.board.name)
    if store.board() is None:
        return own
    published = open_store(store)
    if own.board.terms() != published.board.terms() or not _same_data(published, own):
        return own
    rerun = {name for record in own.records for name in _identities(record)}
    records = [record for record in published.records if rerun.isdisjoint(_identities(record))]
    origins = dict.fromkeys((record.key for record in records), Origin("published", "published"))
    guest = replace(published, records=records, origins=origins)
    return _joined(own, guest, len(own.records))


def _identities(record: Record) -> tuple[str, str]:
    """By all its settings, and by the written ones, as defaults may differ between versions."""
    return record.identity, row_identity(record.method, record.written)


def _add(boards: list[Results], results: Results, origin: str) -> int:
    """Returns the place of their board."""
    for place, host in enumerate(boards):
        if host.board.terms() == results.board.terms() and _same_data(host, results):
            boards[place] = _joined(host, results, len(host.records))
            return place
    board = results.board
    if any(host.board.name == board.name for host in boards):
        note = "Measured on other terms than the board of this name, and so ranked apart."
        changes = {"name": f"{board.name} ({origin})", "notes": [note, *board.notes]}
        board = board.model_copy(update=changes)
    if any(own.check == "self-reported" for own in results.origins.values()):
        note = f"All that this page says, its tables too, is as {origin} reported it."
        board = board.model_copy(update={"notes": [note, *board.notes]})
    boards.append(replace(results, board=board))
    return len(boards) - 1


def _same_data(host: Results, guest: Results) -> bool:
    ours, theirs = (
        {r.provenance.get("data") for r in each.records} - {None} for each in (host, guest)
    )
    return not ours or theirs <= ours


def _repeats(record: Record, known: Record | None) -> bool:
    # A packed record of format 1 has only an estimate of its utility.
    compared: dict[str, Any] = {"method": True, "params": True}
    compared["summary"] = Summary.model_fields.keys() - {"utility"}
    ours, theirs = (
        each and published_record(each).model_dump(include=compared) for each in (record, known)
    )
    return ours == theirs


def _joined(host: Results, guest: Results, tag: int) -> Results:
    """Adds the guest's records. Their keys get the tag, since an author could copy any key."""
    known = {record.key.partition("_")[0]: record for record in host.records}
    fresh = [r for r in guest.records if not _repeats(r, known.get(r.key))]
    keys = {record.key: f"{record.key}_{tag}" for record in fresh}

    def extended(ours: list[str], theirs: list[str]) -> list[str]:
        return list(dict.fromkeys([*ours, *(keys[key] for key in theirs if key in keys)]))

    board, other = host.board, guest.board
    note = "The tables over all data sets leave out the rows of other folders."
    notes = [note] if board.reports and fresh else []
    changes = {
        "jobs": extended(board.jobs, other.jobs),
        "imported": extended(board.imported, other.imported),
        "variants": [
            ours.model_copy(update={"jobs": extended(ours.jobs, theirs.jobs)})
            for ours, theirs in zip(board.variants, other.variants, strict=True)
        ],
        "notes": list(dict.fromkeys([*board.notes, *notes])),
    }
    records = [*host.records, *(r.model_copy(update={"key": keys[r.key]}) for r in fresh)]
    origins = host.origins | {new: guest.origins[old] for old, new in keys.items()}
    elsewhere = host.elsewhere | {keys[r.key]: guest.place(r) for r in fresh}
    joined = Results(
        board.model_copy(update=changes), records, host.store, origins, host.grids, elsewhere
    )
    return replace(joined, out_of_date=host.out_of_date)
