"""The user's own table, read as it is: its groups, its paths, its numbered splits, and as a DataFrame."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import TINY, class_folders, write_image, write_table

import kacim
from kacim.cli.main import main
from kacim.config import load_settings
from kacim.data.catalog import inspect_data
from kacim.data.sources.reading import read_manifest
from kacim.data.splits import make_split
from kacim.plumbing.errors import UserError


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
    table = small_table(lesion=lambda row: row // 3)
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


PATCH = "patches/patient_{patient}/patch_{patient}_x_{x_coord}.png"


def patches():
    """A table like Camelyon17's, in which no column holds the path. Patients' numbers have leading zeros."""
    rows = [[row, f"{row // 4:03}", 64 * (row % 4), row % 2] for row in range(12)]
    for row, patient, x_coord, _ in rows:
        write_image(Path("set", PATCH.format(patient=patient, x_coord=x_coord)), row)
    return write_table(Path("set/metadata.csv"), [["", "patient", "x_coord", "tumor"], *rows])


@pytest.mark.parametrize("source", ["set/metadata.csv", "set"])
def test_a_pattern_puts_paths_together_from_cells_as_they_are_written(source):
    patches()
    with pytest.raises(UserError, match="--path-column a pattern"):
        inspect(source, label_column="tumor")

    catalog = inspect(source, label_column="tumor", path_column=PATCH)
    assert (catalog.description.images, catalog.description.groups) == (12, 3)
    assert catalog.labels[catalog.paths.index("patches/patient_002/patch_002_x_64.png")] == 1
    assert f"images from {PATCH!r}" in catalog.how


def test_a_pattern_names_a_folder_of_images(capsys):
    rows = [[100 + study // 2, 500 + study, study % 2] for study in range(4)]
    for subject, study, _ in rows:
        for view in range(2):
            write_image(Path(f"files/p{subject}/s{study}/{study}-{view}.png"), 2 * study + view)
    write_table(Path("labels.csv"), [["subject_id", "study_id", "Edema"], *rows])
    command = ["data", "labels.csv", "--label-column", "Edema", "--group-column", "subject_id", "--json"]

    assert main([*command, "--path-column", "study_id"]) == 2
    refusal = " ".join(capsys.readouterr().err.split())
    assert "a pattern" in refusal and "files/p100/s500/500-0.png" in refusal

    assert main([*command, "--path-column", "s{study_id}"]) == 0
    shown = json.loads(capsys.readouterr().out)
    assert (shown["images"], shown["groups"]) == (8, 2)


def test_a_pattern_serves_metadata_and_predictions_too():
    table = patches()
    sites = [[f"{row // 4:03}", 64 * (row % 4), "AB"[row // 6]] for row in range(12)]
    write_table(Path("more.csv"), [["patient", "x_coord", "site"], *sites])
    catalog = inspect(table, label_column="tumor", path_column=PATCH, metadata="more.csv", attributes=["site"])
    assert sorted(catalog.columns["site"]) == list("AAAAAABBBBBB")

    images = read_manifest(str(table), load_settings(path_column=PATCH), to_predict=True).entries
    assert list(images[0].cells) == ["patient", "x_coord"]
    assert [image.file.is_file() for image in images] == [True] * 12


def test_mistakes_in_a_pattern_or_its_cells_are_named():
    table = small_table(**{"no.": lambda row: "" if row == 3 else row, "{odd}": lambda row: f"{row}.png"})
    with pytest.raises(UserError, match=r"no column 'no'.*'no\.'"):
        inspect(table, path_column="{no}.png")
    skipped = inspect(table, path_column="{no.}.png", skip_bad=True).description.skipped
    assert skipped == {"t.csv, row 5": "names no image"}
    assert inspect(table, path_column="{odd}").description.images == 6


@pytest.mark.parametrize("numbers", [(0, 1, 2), ("0.0", "1.0", "2.0")])
@pytest.mark.parametrize("in_metadata", [False, True])
def test_sides_numbered_0_1_and_2_are_train_validation_and_test(numbers, in_metadata):
    def side_of_row(row):
        return numbers[max(0, row // 4 - 1)]

    settings = {"data": "set", "split_column": "split"}
    if in_metadata:
        small_table("set/t.csv", rows=16)
        rows = [[row, side_of_row(row)] for row in range(16)]
        settings["metadata"] = write_table(Path("more.csv"), [["id", "split"], *rows])
    else:
        small_table("set/t.csv", rows=16, split=side_of_row)
    catalog = inspect(**settings)
    split = make_split(catalog, load_settings(**settings), 0)

    sides = [
        {int(Path(catalog.paths[row]).stem) for row in rows} for rows in (split.train, split.validation, split.test)
    ]
    assert sides == [set(range(8)), set(range(8, 12)), set(range(12, 16))]
    assert any("0 is read as train, 1 as validation and 2 as test" in note for note in catalog.description.notes)


@pytest.mark.parametrize("numbers", [(0, 1), (0, 2), (1, 2, 3), (0, 1, 2, 3), (-1, 0, 1), (0, 1, "test")])
def test_other_numbers_are_no_sides(numbers):
    table = small_table(split=lambda row: numbers[row % len(numbers)])
    with pytest.raises(UserError, match=r"split.*--leave-out"):
        inspect(table, split_column="split")


def test_an_image_with_no_number_has_no_side():
    table = small_table(rows=7, split=lambda row: "" if row == 6 else row // 2)
    assert list(inspect(table, split_column="split", skip_bad=True).description.skipped) == ["6.png"]


@pytest.mark.parametrize("training", ["table", "folders", "folders and another table"])
def test_an_attribute_may_be_in_the_test_table_alone(training):
    source = small_table("train/t.csv") if training == "table" else class_folders(Path("train"), {"a": 3, "b": 3})
    if training == "folders and another table":
        write_table(Path("train/authors.csv"), [["author", "year"], ["someone", 2020]])
    test_table = small_table(
        "test/t.csv", rows=8, first_seed=50, site=lambda row: "AB"[row // 4], age=lambda row: row // 2
    )

    catalog = inspect(source, test_data=test_table, attributes=["site", "age"])
    sites = dict(zip(catalog.paths, catalog.columns["site"], strict=True))
    assert [sites.pop(f"test/t.csv/{row}.png") for row in range(8)] == list("AAAABBBB")
    assert list(sites.values()) == [""] * 6
    assert set(catalog.attributes) == {"site", "age"}


def test_a_column_that_training_needs_or_neither_table_has_is_refused():
    training = small_table("train/t.csv", sex=lambda row: "FM"[row // 3])
    test_table = small_table("test/t.csv", first_seed=50, site=lambda row: "AB"[row // 3])
    with pytest.raises(UserError, match=r"has no column 'site' in train/t\.csv"):
        inspect(training, test_data=test_table, attributes=["site"], nuisance="site")
    with pytest.raises(UserError, match=r"no column 'sit' in test/t\.csv.*mean 'site'"):
        inspect(training, test_data=test_table, attributes=["sit"])
    with pytest.raises(UserError, match=r"no column 'sex' in test/t\.csv"):
        inspect(training, test_data=test_table, attributes=["sex"])


def content(catalog):
    """All that a catalog says of its images, apart from their names."""
    return catalog.fingerprint(range(len(catalog.paths)), catalog.columns), catalog.description.classes


@pytest.mark.parametrize("seed", range(5))
def test_a_frame_is_read_as_its_csv_would_be(seed):
    random = np.random.default_rng(seed)
    labels = [[0, 1], [False, True], [0.0, 1.0], ["no", "yes"], pd.Categorical(["b", "a"])][seed]
    frame = pd.DataFrame(
        {
            "path": [write_image(Path(f"images/{row}.png"), row) for row in range(20)],
            "label": pd.Series(labels).take(np.arange(20) % 2).array,
            "patient": random.choice([1, 2, 3, 4, 5, np.nan], 20),
            "age": random.uniform(20, 80, 20),
        }
    ).sample(frac=1, random_state=seed)
    frame.to_csv("t.csv", index=False)
    expected = content(inspect("t.csv", attributes=["age"]))

    assert content(inspect(frame, attributes=["age"])) == expected
    assert content(inspect(frame.set_index("path"), attributes=["age"])) == expected
    labelled, described = frame[["path", "label"]], frame.drop(columns="label")
    assert content(inspect(labelled, metadata=described, attributes=["age"])) == expected


def test_a_frames_paths_start_at_the_image_root_or_else_in_the_working_folder():
    frame = pd.read_csv(small_table("train/t.csv"))
    test_frame = pd.read_csv(small_table("test/t.csv", rows=4, first_seed=50))
    expected = content(inspect("train/t.csv", test_data="test/t.csv"))
    assert content(inspect(frame, image_root="train", test_data=test_frame, test_image_root="test")) == expected
    assert (
        content(inspect(frame, image_root="train", test_data=test_frame.assign(path="test/" + test_frame.path)))
        == expected
    )
    with pytest.raises(UserError, match="DataFrame `data` has no column 'dx'"):
        inspect(frame, label_column="dx")


def test_settings_keep_a_copy_of_a_frame_that_another_process_can_read():
    frame = pd.read_csv(small_table())
    settings = load_settings(data=frame)
    frame["label"] = "a"
    assert inspect_data(pickle.loads(pickle.dumps(settings))).description.classes == {"a": 3, "b": 3}


@pytest.mark.slow
def test_a_frame_and_its_csv_share_a_results_folder(lesions):
    settings = TINY | {"runs": 1, "epochs": 1, "image_root": lesions.parent, "attributes": "none"}
    from_frame = kacim.run_study(data=pd.read_csv(lesions), **settings)
    assert from_frame.path.name.startswith("dataframe-")

    predictions = from_frame.path / "runs/baseline-seed0/predictions.csv"
    written_at = predictions.stat().st_mtime_ns
    kacim.run_study(data=lesions, out=from_frame.path, **settings)
    assert predictions.stat().st_mtime_ns == written_at


def test_a_data_module_records_no_cell_of_its_frame(lesions):
    frame = pd.read_csv(lesions)
    module = kacim.ImageDataModule(frame, image_root=lesions.parent, image_size=8)
    assert len(module.catalog.paths) == len(frame)
    assert module.hparams["data"] == "DataFrame"
    with pytest.raises(UserError, match="Pass it again"):
        kacim.ImageDataModule(**module.hparams).setup()


def test_a_data_module_takes_frames_for_its_test_set_and_metadata_too(lesions):
    frame = pd.read_csv(lesions)
    labelled = frame[["path", "label"]]
    frames = {"data": labelled[:40], "test_data": labelled[40:], "metadata": frame}
    module = kacim.ImageDataModule(**frames, image_root=lesions.parent, image_size=8)
    assert len(module.split.test) == len(frame) - 40
    assert module.catalog.description.groups == frame["group"].nunique()
    assert [module.hparams[name] for name in frames] == ["DataFrame"] * 3
