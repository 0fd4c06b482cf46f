"""Files that hold their own SHA-256, which is computed with zeros in its place."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from harness.utils.files import replacing

BLANK = "harness-sha256:" + 64 * "0"
FILLED = re.compile(rb"harness-sha256:[0-9a-f]{64}")


def write_checked(path: Path, content: bytes) -> None:
    """Writes content that holds BLANK."""
    with replacing(path) as draft:
        draft.write_bytes(_checksum(content).join(content.rsplit(BLANK.encode(), 1)))


def read_checked(path: Path) -> bytes:
    """Raises ValueError if the file has changed. Those of earlier releases have no checksum."""
    content = path.read_bytes()
    if path.suffix == ".json":  # git and editors may change how its lines end
        content = content.replace(b"\r\n", b"\n").rstrip()
    for found in FILLED.findall(content)[-1:]:
        if _checksum(BLANK.encode().join(content.rsplit(found, 1))) != found:
            raise ValueError("it does not match its checksum")
    return content


def write_json(path: Path, text: str) -> None:
    """Writes the JSON text of a mapping."""
    write_checked(path, f'{text[:-1].rstrip()},"checksum":"{BLANK}"}}'.encode())


def write_table(path: Path, table: pd.DataFrame, index: bool = False, **options: Any) -> None:
    columns, file = pa.Table.from_pandas(table, preserve_index=index), pa.BufferOutputStream()
    notes = {"PANDAS_ATTRS": json.dumps(table.attrs), "checksum": BLANK}
    marked = columns.replace_schema_metadata(columns.schema.metadata | notes)
    parquet.write_table(marked, file, **options)
    write_checked(path, file.getvalue().to_pybytes())


def read_table(path: Path) -> pd.DataFrame:
    """Raises OSError or ValueError if the file is missing or damaged."""
    try:
        return pd.read_parquet(pa.BufferReader(read_checked(path)))
    except (KeyError, TypeError, pa.ArrowException) as error:  # from its metadata
        raise ValueError(error) from error


def _checksum(content: bytes) -> bytes:
    return f"harness-sha256:{hashlib.sha256(content).hexdigest()}".encode()
