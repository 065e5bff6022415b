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
    # The graph has an edge from each row to itself, and to the first row that holds each of its keys.
    targets = np.concatenate([np.arange(rows), *map(first_alike, columns)])
    sources = np.arange(len(targets)) % rows
    _, components = connected_components(coo_array((np.ones(len(targets)), (sources, targets))), directed=False)
    return first_alike(components)
