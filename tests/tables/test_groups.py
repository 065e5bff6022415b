import numpy as np
import pytest

from kacim.tables.groups import id_keys, linked_rows


def naive_first_rows(keys):
    """Give both rows of each linked pair the lower of their numbers, until nothing changes."""
    first_rows = list(range(len(keys)))
    for _ in keys:
        for row, row_keys in enumerate(keys):
            for other, other_keys in enumerate(keys):
                if set(row_keys) & set(other_keys):
                    first_rows[row] = min(first_rows[row], first_rows[other])
    return first_rows


@pytest.mark.parametrize("seed", range(10))
def test_each_row_gets_the_first_row_of_its_chain(seed):
    rng = np.random.default_rng(seed)
    columns = [[rng.integers(15) if rng.random() < 0.6 else None for _ in range(20)] for _ in range(3)]
    keys = [[pair for pair in enumerate(row) if pair[1] is not None] for row in zip(*columns, strict=True)]
    assert linked_rows(columns, 20).tolist() == naive_first_rows(keys)


def test_an_id_links_rows_only_within_its_own_column():
    assert linked_rows(map(id_keys, [["1", "2"], ["2", "1"]]), 2).tolist() == [0, 1]


def test_a_missing_id_links_nothing():
    assert linked_rows(map(id_keys, [["", "", "nan", "nan", "a", "a"]]), 6).tolist() == [0, 1, 2, 3, 4, 4]


def test_without_columns_each_row_is_a_group():
    assert linked_rows(map(id_keys, []), 3).tolist() == [0, 1, 2]
