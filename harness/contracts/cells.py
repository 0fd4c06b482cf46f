"""A table as pandas reads it, for a model that was fitted on such a frame.

Threat models see only numbers. Each row of those stands for one row of the frame, and an attacked
row is that row with its numbers moved.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.utils.cache import digest
from harness.utils.row_hashes import hash_rows

SEARCHED = 10_000  # rows, for the nearest to an input that belongs to none

_clean: ContextVar[Tensor | None] = ContextVar("clean input", default=None)


@contextmanager
def around(x: Tensor) -> Iterator[None]:
    """Says that the inputs which a model gets meanwhile are this one, moved, or these, row for row.

    The outermost call wins.
    """
    token = _clean.set(x if (outer := _clean.get()) is None else outer)
    try:
        yield
    finally:
        _clean.reset(token)


@dataclass(frozen=True, eq=False)
class Cells:
    frame: pd.DataFrame  # of all splits, without the `withheld` columns
    x: Tensor  # its rows as numbers, which differ wherever the cells do
    units: Tensor  # for each input: how far its cell moves when it moves by 1
    columns: Sequence[str]  # those that the data set has as its inputs
    is_text: bool  # the only such column is free text
    withheld: Mapping[str, str]  # columns that no model may read, each with the reason
    # From each of these rows on, the types in their own file: a gap in another may widen one.
    file_types: Mapping[int, Mapping[Any, Any]]

    @cached_property
    def digest(self) -> str:
        values = pd.util.hash_pandas_object(self.frame, index=False).to_numpy().view(np.int64)
        types = [*self.frame.dtypes.items(), *self.file_types.items()]
        return digest(torch.tensor(values), list(map(repr, types)), list(self.columns))

    def located(self, x: Tensor) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """For each input, its row of the frame, and how far each of its numbers has moved."""
        x, clean = x.detach().cpu().double(), _clean.get()
        rows = self._rows(x if clean is None else clean.cpu().double().view(-1, x.shape[1]))
        rows = np.broadcast_to(rows, len(x)).copy()
        return rows, ((x - self.x[rows]) * self.units).numpy()

    def _rows(self, x: Tensor) -> NDArray[np.int64]:
        rows = np.array([self._by_hash.get(own, -1) for own in hash_rows(x).tolist()], np.int64)
        if len(lost := np.flatnonzero(rows < 0)):
            step = -(-len(self.x) // SEARCHED)
            parts = (torch.cdist(part, self.x[::step]).argmin(1) for part in x[lost].split(1000))
            rows[lost] = step * torch.cat(list(parts)).numpy()
        return rows

    @cached_property
    def _by_hash(self) -> dict[int, int]:
        return {own: row for row, own in enumerate(hash_rows(self.x).tolist())}
