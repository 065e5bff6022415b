import shutil
from pathlib import Path

import pytest
from samples import class_folders, write_image, write_table

from kacim.config import load_settings
from kacim.data.catalog import inspect_data
from kacim.plumbing.errors import UserError

DIAGNOSES = ["nv", "nv", "nv", "bkl", "df", "vasc", "mel", "mel", "bcc", "akiec"]
HAM_ROWS = [["lesion_id", "image_id", "dx"]] + [[f"HAM_{max(i, 1)}", f"ISIC_{i}", dx] for i, dx in enumerate(DIAGNOSES)]


def inspect(data, **settings):
    return inspect_data(load_settings(data=str(data), **settings))


def ham10000(root, layout):
    parts = [root / f"HAM10000_images_part_{part}" for part in (1, 2)]
    for number in range(len(DIAGNOSES)):
        write_image(parts[number % 2] / f"ISIC_{number}.jpg", number)
    if layout.startswith("kaggle"):
        write_table(root / "HAM10000_metadata.csv", HAM_ROWS)
        write_table(root / "hmnist_8_8_L.csv", [["pixel0", "label"], [1, 2]])
        for part in parts:
            shutil.copytree(part, part.with_name(part.name.lower()), dirs_exist_ok=True)
    else:
        write_table(root / "HAM10000_metadata.tab", HAM_ROWS, "\t")
        for part in parts:
            shutil.make_archive(part, "zip", part)
            shutil.rmtree(part)
    return shutil.make_archive(root, "zip", root) if layout.endswith("zip") else root


@pytest.mark.parametrize("layout", ["dataverse", "dataverse-zip", "kaggle", "kaggle-zip"])
def test_ham10000_as_it_is_delivered(tmp_path, layout):
    source = ham10000(tmp_path / "set", layout)
    found = inspect(source).description
    assert (found.images, found.groups, found.classes) == (10, 9, {"benign": 6, "malignant": 4})
    assert found.positive == "malignant"
    assert inspect(source, task="multiclass").description.classes == {dx: DIAGNOSES.count(dx) for dx in DIAGNOSES}
    assert inspect(source, positive=["MEL"]).description.classes == {"not mel": 8, "mel": 2}


def test_class_folders_are_pooled_and_litter_is_ignored(tmp_path):
    class_folders(tmp_path / "set/train", {"benign": 3, "malignant": 2})
    class_folders(tmp_path / "set/Test", {"Benign": 1, "malignant": 1}, first_seed=50)
    for litter in ("train/benign/.hidden.png", "train/.ipynb_checkpoints/a.png", "__MACOSX/train/a.png"):
        write_image(tmp_path / "set" / litter, 99)
    (tmp_path / "set/train/benign/Thumbs.db").write_text("litter")
    for source in ("set", shutil.make_archive("packed", "gztar", ".", "set")):
        found = inspect(source).description
        assert (found.classes, found.groups) == ({"benign": 4, "malignant": 3}, 7)
        assert any("no groups" in note for note in found.notes)


def test_bare_ids_keep_their_zeros_and_one_hot_columns_are_labels(tmp_path):
    for seed, name in enumerate(["007", "07", "7"]):
        write_image(tmp_path / f"images/{name}.PNG", seed)
    rows = [["image", "MEL", "NV"], ["007", "1.0", "0.0"], ["07", "0", "1"], ["7", "0", "1"]]
    catalog = inspect(write_table(tmp_path / "tables/t.csv", rows), image_root="images")
    names = list(catalog.description.classes)
    found = {path: names[label] for path, label in zip(catalog.paths, catalog.labels, strict=True)}
    assert found == {"007.PNG": "MEL", "07.PNG": "NV", "7.PNG": "NV"}


def test_identical_images_join_their_groups(tmp_path):
    for name, seed in {"a": 0, "b": 1, "c": 1, "d": 2, "e": 3}.items():
        write_image(tmp_path / f"{name}.png", seed)
    rows = [["file", "class", "patient"], ["a", 0, "p"], ["b", 0, "p"], ["c", 0, "q"], ["d", 1, "q"], ["e", 1, ""]]
    catalog = inspect(write_table(tmp_path / "t.tsv", rows, "\t"))
    groups = dict(zip(catalog.paths, catalog.groups, strict=True))
    assert groups["a.png"] == groups["d.png"] != groups["e.png"]


def test_bad_images_are_all_named_or_skipped_and_recorded(tmp_path):
    class_folders(tmp_path, {"no": 2, "yes": 2})
    Path("no/1.png").write_text("broken")
    paths = ["no/0.png", "no/1.png", "no/gone.png", "yes\\0.png", "yes/1.png"]
    table = write_table(tmp_path / "t.csv", [["path", "label"], *([path, path[:2]] for path in paths)])
    with pytest.raises(UserError, match=r"(?s)--skip-bad.*no/1.png: not a.*no/gone.png: missing \(t.csv, row 4\)"):
        inspect(table)
    found = inspect(table, skip_bad=True).description
    assert (found.images, list(found.skipped)) == (3, ["no/1.png", "no/gone.png"])


def test_the_fingerprint_follows_content_and_not_names(tmp_path):
    def fingerprint():
        return inspect(tmp_path / "set").fingerprint(range(4))

    class_folders(tmp_path / "set", {"a": 2, "b": 2})
    before = fingerprint()
    Path("set/a/0.png").rename("set/a/renamed.png")
    assert fingerprint() == before
    Path("set/a/renamed.png").rename("set/b/moved.png")
    assert fingerprint() != before


@pytest.mark.parametrize(
    ("counts", "settings", "cause"),
    [
        ({"a": 2}, {}, "single class"),
        ({"a": 1, "b": 1, "c": 1}, {"task": "binary"}, "ambiguous"),
        ({"cat": 1, "dog": 1}, {"positive": "dgo"}, "Did you mean 'dog'"),
        ({"a": 1, "b": 1}, {"positive": ["a", "b"]}, "single class"),
        ({}, {}, "does not exist"),
    ],
)
def test_errors_name_the_cause(tmp_path, counts, settings, cause):
    with pytest.raises(UserError, match=cause):
        inspect(class_folders(tmp_path / "set", counts), **settings)


@pytest.mark.slow
def test_the_demo_has_groups_and_unequal_classes():
    found = inspect("demo").description
    assert found.demo and found.groups < found.images
    assert found.classes["benign"] > 1.5 * found.classes["malignant"]
