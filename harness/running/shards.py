"""The finished shards of jobs that have no record yet: `shards/KEY.START-STOP.parquet`."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from harness.contracts.method import ABSTAIN
from harness.running.tasks import Outcome
from harness.utils.checksums import read_table, write_table
from harness.utils.reads import still_holds


@dataclass(frozen=True)
class ShardStore:
    folder: Path

    def save(self, key: str, shard: Outcome) -> None:
        assert shard.rows is not None
        table = shard.rows.copy(deep=False)
        kept = "stored", "read", "answers", "seconds", "machine"
        table.attrs = {key: vars(shard)[key] for key in kept}
        name = f"{key}.{table.index[0]}-{table.index[-1] + 1}.parquet"
        write_table(self.folder / name, table, index=True)

    def load(self, key: str) -> list[Outcome]:
        shards = []
        for path in self._paths(key):
            # Skip a shard that is damaged, or that another run has just deleted.
            with suppress(OSError, TypeError, ValueError):
                table = read_table(path)
                notes, table.attrs = {str(name): v for name, v in table.attrs.items()}, {}
                shards.append(Outcome(rows=table, **notes))
        return [shard for shard in shards if still_holds(shard.read)]

    def clear(self, key: str) -> None:
        for path in self._paths(key):
            path.unlink(missing_ok=True)

    def _paths(self, key: str) -> list[Path]:
        return sorted(self.folder.glob(f"{key}.*.parquet"))


def from_same_fit(shards: Iterable[Outcome], fit: Outcome) -> list[Outcome]:
    """The shards that had this fit's model. A retrained one may have other weights."""

    def agrees(shard: Outcome) -> bool:
        pairs = zip(shard.answers, fit.answers, strict=False)
        return all(one == other or ABSTAIN in (one, other) for one, other in pairs)

    return [shard for shard in shards if shard.stored == fit.stored and agrees(shard)]


def covered(shards: Iterable[Outcome]) -> set[int]:
    return {row for shard in shards if shard.rows is not None for row in shard.rows.index}


def joined(shards: Iterable[Outcome]) -> pd.DataFrame:
    """Joins shards into one table. Runs with different shard sizes may repeat some rows."""
    table = pd.concat(shard.rows for shard in shards if shard.rows is not None)
    return table[~table.index.duplicated()].sort_index()
