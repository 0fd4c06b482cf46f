"""A true causal graph, from a file."""

from pathlib import Path

import pandas as pd

from harness import InputError, plain


def read_graph(path: Path) -> dict[str, set[str]]:
    """Each variable's parents, from an adjacency matrix in which the row causes the column."""
    try:
        edges = pd.read_csv(path, index_col=0).rename(index=plain, columns=plain)
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read as CSV ({error}).", "graph") from error
    square = sorted(edges.index) == sorted(edges.columns) and edges.index.is_unique
    if not (square and len(edges) and edges.isin([0, 1]).all(axis=None)):
        message = "must be a table of 0 and 1, with the same names down its side and along its top."
        raise InputError(f"{path} {message}", "graph")
    return {str(name): set(edges.index[column == 1]) for name, column in edges.items()}
