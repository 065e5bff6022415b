"""Joining a second table to the images."""

from pathlib import Path

import pytest
from samples import write_image, write_table

from kacim.config import load_settings
from kacim.data.catalog import inspect_data


def inspect(data, **settings):
    return inspect_data(load_settings(data=str(data), **settings))


@pytest.mark.parametrize("suffix", [".jfif", ".jpe", ".JPG"])
def test_a_bare_id_joins_an_image_of_any_suffix(suffix):
    for number in range(4):
        write_image(Path(f"photos/{'ab'[number % 2]}/{number}{suffix}"), number)
    write_table(Path("more.csv"), [["id", "patient"], [0, "p"], [1, "p"], [2, "q"], [3, "q"]])
    assert inspect("photos", metadata="more.csv").description.groups == 2
