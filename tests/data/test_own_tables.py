"""The user's own table, read as it is: its groups, its paths, its numbered splits, and as a DataFrame."""

from pathlib import Path

import pytest
from samples import class_folders, write_image, write_table

from kacim.config import load_settings
from kacim.data.catalog import inspect_data


def inspect(data, **settings):
    return inspect_data(load_settings(data=data, **settings))


def small_table(path="t.csv", rows=6, first_seed=0, **columns):
    """A table of images of the classes a and b beside it, with further columns: each a function of the row."""
    path = Path(path)
    cells = []
    for row in range(rows):
        write_image(path.parent / f"{row}.png", first_seed + row)
        cells.append([f"{row}.png", "ab"[row % 2], *(cell_of(row) for cell_of in columns.values())])
    return write_table(path, [["path", "label", *columns], *cells])


def test_groups_can_be_turned_off():
    table = small_table(group=lambda row: row // 3)
    write_table(Path("more.csv"), [["id", "patient"], *([row, "p"] for row in range(6))])
    assert inspect(table).description.groups == 2
    assert inspect(table, metadata="more.csv").description.groups == 1

    catalog = inspect(table, metadata="more.csv", group_column="none")
    assert catalog.description.groups == 6
    assert "groups from no column" in catalog.how


@pytest.mark.parametrize("folder_labels", [False, True])
def test_turning_groups_off_needs_no_table(folder_labels):
    folder = class_folders(Path("set"), {"a": 2, "b": 2})
    assert inspect(folder, group_column="none", folder_labels=folder_labels).description.groups == 4
