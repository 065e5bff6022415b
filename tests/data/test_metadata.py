"""Joining a second table to the images."""

from pathlib import Path

import pytest
from samples import write_image, write_table

from kacim.config import load_settings
from kacim.data.catalog import inspect_data
from kacim.plumbing.errors import UserError
from kacim.tables.joins import join
from kacim.tables.reading import read_table


def inspect(data, **settings):
    return inspect_data(load_settings(data=str(data), **settings))


@pytest.mark.parametrize("suffix", [".jfif", ".jpe", ".JPG"])
def test_a_bare_id_joins_an_image_of_any_suffix(suffix):
    for number in range(4):
        write_image(Path(f"photos/{'ab'[number % 2]}/{number}{suffix}"), number)
    write_table(Path("more.csv"), [["id", "patient"], [0, "p"], [1, "p"], [2, "q"], [3, "q"]])
    assert inspect("photos", metadata="more.csv").description.groups == 2


def second_table(*rows):
    return read_table(write_table(Path("more.csv"), rows))


def test_a_join_gives_cells_groups_and_the_images_with_no_row():
    metadata = second_table(["id", "Image", "Site", "patient"], [1, "b.png", "Rome", "p"], [2, "x/a", "Graz", "q"])
    joined = join(["set/x/A.jpg", "c.png", "b.png", "b.png"], metadata, ["site", "patient"])
    assert joined.table.column("site") == ["Graz", "", "Rome", "Rome"]
    assert joined.table.column("patient") == ["q", "", "p", "p"]
    assert (joined.unmatched, joined.key) == (["c.png"], "Image")


def test_a_named_key_is_the_only_one_that_is_tried():
    metadata = second_table(["id", "case", "site"], [1, 2, "Rome"], [2, 3, "Graz"])
    assert join(["1", "2"], metadata, ["site"]).table.column("site") == ["Rome", "Graz"]
    assert join(["1", "2"], metadata, ["site"], keys=["case"]).table.column("site") == ["", "Rome"]


def test_two_rows_for_one_image_must_agree_in_what_is_asked_for():
    metadata = second_table(["id", "site", "age"], [1, "Rome", 30], [1, "rome", 31])
    assert join(["1.png"], metadata, ["site"]).table.column("site") == ["Rome"]
    with pytest.raises(UserError, match="rows 2, 3 all fit"):
        join(["1.png"], metadata, ["age"])


@pytest.mark.parametrize("row_numbers", ["id", "number"])
def test_the_one_column_of_file_names_is_the_key_whatever_its_name(row_numbers):
    names = [f"0000000{number // 2}_00{number % 2}.png" for number in range(8)]
    for number, name in enumerate(names):
        write_image(Path("images_001/images", name), number)
    write_table(Path("labels.csv"), [["image", "label"], *([name, n % 2] for n, name in enumerate(names))])
    rows = [[n, name, n // 2, "MF"[n // 4]] for n, name in enumerate(names)]
    write_table(Path("more.csv"), [[row_numbers, "Image Index", "Patient ID", "Patient Gender"], *rows])

    catalog = inspect("labels.csv", metadata="more.csv", attributes=["Patient Gender"])
    genders = {
        Path(path).name: cell for path, cell in zip(catalog.paths, catalog.columns["Patient Gender"], strict=True)
    }
    assert genders == dict(zip(names, "MMMMFFFF", strict=True))
    assert catalog.description.groups == 4


def test_two_columns_of_file_names_are_not_guessed_between():
    with pytest.raises(UserError, match="no column that names the images"):
        join(["1.png"], second_table(["before", "after"], ["1.png", "2.png"]), [])


def test_a_source_with_no_usable_image_says_so_with_metadata_too():
    write_image(Path("1.png"), 1)
    write_table(Path("labels.csv"), [["id", "label"], [1, "NA"]])
    write_table(Path("more.csv"), [["id", "site"], [1, "Graz"]])
    with pytest.raises(UserError, match=r"(?s)None is left.*has no label"):
        inspect("labels.csv", metadata="more.csv", attributes=["site"])
