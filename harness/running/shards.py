"""The finished shards of jobs that have no record yet: `shards/KEY.START-STOP.parquet`."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from harness.running.tasks import Outcome
from harness.utils.cache import Stored
from harness.utils.files import replacing


@dataclass(frozen=True)
class Shards:
    folder: Path

    def save(self, key: str, shard: Outcome) -> None:
        assert shard.rows is not None
        table = shard.rows.copy(deep=False)
        table.attrs = {"stored": shard.stored, "seconds": shard.seconds, "machine": shard.machine}
        name = f"{key}.{table.index[0]}-{table.index[-1] + 1}.parquet"
        with replacing(self.folder / name) as draft:
            table.to_parquet(draft)

    def load(self, key: str) -> list[Outcome]:
        shards = []
        for path in self._paths(key):
            # A damaged one is made again, and another run may just have cleared them.
            with suppress(OSError, TypeError, ValueError):
                table = pd.read_parquet(path)
                notes, table.attrs = {str(name): v for name, v in table.attrs.items()}, {}
                shards.append(Outcome(rows=table, **notes))
        return shards

    def clear(self, key: str) -> None:
        for path in self._paths(key):
            path.unlink(missing_ok=True)

    def _paths(self, key: str) -> list[Path]:
        return sorted(self.folder.glob(f"{key}.*.parquet"))


def of_fit(shards: Iterable[Outcome], stored: Stored) -> list[Outcome]:
    """A network that was trained again may have other weights, and a row is about one model."""
    return [shard for shard in shards if shard.stored == stored]


def covered(shards: Iterable[Outcome]) -> set[int]:
    return {row for shard in shards if shard.rows is not None for row in shard.rows.index}


def joined(shards: Iterable[Outcome]) -> pd.DataFrame:
    """Those of runs with different shard sizes overlap, and agree where they do."""
    table = pd.concat(shard.rows for shard in shards if shard.rows is not None)
    return table[~table.index.duplicated()].sort_index()
