"""Rows that share any id form one group, as the images of one lesion or of one patient do."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from kacim.tables.spelling import group_key

# Ids with fewer values are more likely to be a trial's arms or sites than its patients.
FEW_GROUPS = 20


def id_keys(cells: Iterable[Any]) -> list[str | None]:
    """Return a column of ids as `linked_rows` takes it: spellings of one id are equal, and a missing one is None."""
    return [group_key(str(cell)) for cell in cells]


def first_alike(keys: Any) -> np.ndarray:
    """Return, for each of n keys, the position of the first that equals it, (n,). A missing key equals no other."""
    codes, _ = pd.factorize(pd.Series(keys))
    _, first_positions, code_indices = np.unique(codes, return_index=True, return_inverse=True)
    return np.where(codes < 0, np.arange(len(codes)), first_positions[code_indices])


def linked_rows(columns: Iterable[Any], rows: int) -> np.ndarray:
    """Return each row's group, (rows,), where rows that share a key in any one of the columns are one group.

    A group is numbered by its first row. A key links rows only within its own column, and a missing key links none.

    >>> linked_rows([["a", "a", "b", "c"], ["p", "q", "q", None]], rows=4).tolist()
    [0, 0, 0, 3]
    """
    # The graph has an edge from each row to the first row that holds each of its keys.
    targets = np.concatenate([np.arange(rows), *map(first_alike, columns)])
    return _components(np.arange(len(targets)) % rows, targets, rows)


def joined_by_pairs(groups: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return `groups`, which are numbered by their first rows, after joining the two rows of each pair, (m, 2)."""
    sources = np.concatenate([np.arange(len(groups)), pairs[:, 0]])
    return _components(sources, np.concatenate([groups, pairs[:, 1]]), len(groups))


def _components(sources: np.ndarray, targets: np.ndarray, rows: int) -> np.ndarray:
    """Return the first row of each row's component, in the graph with these edges."""
    graph = coo_array((np.ones(len(targets)), (sources, targets)), shape=(rows, rows))
    _, components = connected_components(graph, directed=False)
    return first_alike(components)


def members_by_key(keys: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    """Return some `rows` in a part for each of their keys. `keys` has an integer for every row.

    >>> members_by_key(np.array([7, 3, 7, 3]), np.array([0, 1, 2]))
    [array([1]), array([0, 2])]
    """
    ordered = rows[np.argsort(keys[rows], kind="stable")]
    return np.split(ordered, np.flatnonzero(np.diff(keys[ordered])) + 1)
