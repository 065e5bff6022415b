import numpy as np
import pytest

from kacim.tables.groups import connected_rows, linked_groups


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
    keys = [rng.integers(25, size=rng.integers(3)).tolist() for _ in range(20)]
    assert connected_rows(keys).tolist() == naive_first_rows(keys)


def test_an_id_links_rows_only_within_its_own_column():
    assert linked_groups([["1", "2"], ["2", "1"]], 2) == [0, 1]


def test_a_missing_id_links_nothing():
    assert linked_groups([["", "", "nan", "nan", "a", "a"]], 6) == [0, 1, 2, 3, 4, 4]


def test_without_columns_each_row_is_a_group():
    assert linked_groups([], 3) == [0, 1, 2]
