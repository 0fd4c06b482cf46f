"""Whole witnesses, as a site offers them and `harness replay` reads them."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from harness.errors import InputError, first_line
from harness.results.publishing import without_folders
from harness.results.records import Record


class StoredWitness(BaseModel):
    """One witness, with the job whose model it beats."""

    board: str
    method: str
    params: dict[str, Any]  # those that the suite set
    seed: int | None
    data: str  # a hash
    index: int | None = None  # of the test example that it is against, if there is one
    budget: int | float | None = None  # or else its budget, and the metric under it
    attacked: float | None = None
    witness: dict[str, Any]


def witnesses_of(board: str, record: Record, texts: dict[int, str]) -> Iterator[StoredWitness]:
    """Those that its page shows come first, and so does the largest budget."""
    job = {"board": board, "method": record.method, "params": without_folders(record.written)}
    job |= {"seed": record.seed, "data": record.provenance.get("data", "")}
    for point in (point for point in reversed(record.summary.points) if point.witness):
        yield StoredWitness(**job, **point.model_dump(include={"budget", "attacked", "witness"}))
    for index in dict.fromkeys([*(each.index for each in record.summary.exhibits), *texts]):
        if index in texts:
            yield StoredWitness(**job, index=index, witness=json.loads(texts[index]))


def drawn(record: Record, texts: dict[int, str]) -> dict[int, str]:
    """The few that its page shows."""
    shown = {each.index for each in record.summary.exhibits}
    return {index: text for index, text in texts.items() if index in shown}


def read_witnesses(path: Path) -> list[StoredWitness]:
    try:
        return list(map(StoredWitness.model_validate, json.loads(path.read_bytes())))
    except (OSError, RecursionError, TypeError, ValidationError, ValueError) as error:
        raise InputError(
            f"{path} is not a file of witnesses from a row's page ({first_line(error)})."
        ) from error
