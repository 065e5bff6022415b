"""Rows that share any id form one group, as the images of one lesion or of one patient do."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from kacim.tables.spelling import group_key


def linked_groups(columns: Sequence[Sequence[Any]], rows: int) -> list[int]:
    """Return each row's group, where rows that share an id in any one of the columns are one group.

    A group is numbered by its first row. An id links rows only within its own column, and a missing id links none,
    so with no columns each of the `rows` is a group of its own.

    >>> linked_groups([["a", "a", "b", "c"], ["p", "q", "q", "r"]], rows=4)
    [0, 0, 0, 3]
    """
    keys_by_row = []
    for row in range(rows):
        keys: list[Hashable] = []
        for position, column in enumerate(columns):
            key = group_key(str(column[row]))
            if key is not None:
                keys.append((position, key))
        keys_by_row.append(keys)
    return list(connected_rows(keys_by_row).tolist())


def connected_rows(keys: Sequence[Sequence[Hashable]]) -> np.ndarray:
    """Return, for each row, the first row that a chain of shared keys links it to. The shape is (rows,).

    `keys[row]` holds that row's keys. A row with no key is linked to no other.
    """
    # The graph has an edge from each row to the first row that holds each of its keys.
    first_row_with: dict[Hashable, int] = {}
    sources = []
    targets = []
    for row, row_keys in enumerate(keys):
        for key in row_keys:
            sources.append(row)
            targets.append(first_row_with.setdefault(key, row))
    edges = np.array([sources, targets], dtype=np.int64)  # (2, edges)
    graph = coo_array((np.ones(len(sources)), (edges[0], edges[1])), shape=(len(keys), len(keys)))

    _, component_of_row = connected_components(graph, directed=False)
    _, first_row_of_component = np.unique(component_of_row, return_index=True)
    return first_row_of_component[component_of_row]
