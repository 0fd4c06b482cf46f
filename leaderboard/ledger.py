"""What `harness verify` has checked. The board's keeper holds it, so that no submitter can."""

import hashlib
import json
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from harness.errors import InputError, first_line
from harness.files import write_text
from harness.records import Board, Record
from harness.store import Check

LEDGER = Path("verified.json")

Ledger = dict[str, Check]


def seal(board: Board, record: Record) -> str:
    """It changes with any number of the record, and with the terms that it is shown under."""
    content = [board.terms(), record.model_dump(mode="json", exclude_defaults=True)]
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def read_ledger(path: Path) -> Ledger:
    try:
        return TypeAdapter(Ledger).validate_json(path.read_bytes()) if path.exists() else {}
    except (OSError, ValidationError) as error:
        raise InputError(f"{path} is no ledger ({first_line(error)}). Restore it.") from error


def enter(path: Path, seals: list[str], check: Check) -> None:
    ledger = read_ledger(path)
    ledger |= {seal: check for seal in seals if ledger.get(seal) != "recomputed"}
    write_text(path, json.dumps(ledger, indent=1, sort_keys=True) + "\n")
