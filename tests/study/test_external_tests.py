"""A fixed test set from another source: its columns, its labels, and its place in a folder's identity."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest
from samples import TINY, class_folders, tiny_settings, with_columns, write_image, write_table

import kacim
from kacim.config.fields import Spec
from kacim.config.settings import SPECS, DataSettings
from kacim.data.catalog import inspect_data, load_data
from kacim.data.classes import Classes
from kacim.plumbing import checksums
from kacim.plumbing.errors import UserError
from kacim.results.migrations import classes_from_names
from kacim.study.runner import run_study


def external_table(labels, **columns):
    """Write a table with a new image for each label. Each further column is a list of cells."""
    rows = [["path", "label", *columns]]
    for number, label in enumerate(labels):
        image = write_image(Path(f"external/{number}.png"), 9000 + number)
        rows.append([image.name, label, *(cells[number] for cells in columns.values())])
    return str(write_table(Path("external/test.csv"), rows))


def by_test_image(catalog, values):
    """Return the values of the external table's images, in the order of its rows."""
    rows = {Path(catalog.paths[row]).stem: row for row in catalog.fixed_test.nonzero()[0]}
    return [values[rows[str(number)]] for number in range(len(rows))]


def test_a_new_per_image_column_has_its_values_for_the_test_images(lesions, monkeypatch):
    @dataclass(frozen=True)
    class WithWeights(DataSettings):
        weight_column: str | None = None

    monkeypatch.setitem(SPECS, "weight_column", Spec("weight_column", "data", None, "", str, column=True))
    table = with_columns(lesions, weight=lambda n: 1, side=lambda n: "train")
    test = external_table(["benign", "malignant"], weight=[2, 3])
    catalog = inspect_data(WithWeights(data=str(table), test_data=test, weight_column="weight", split_column="side"))
    assert by_test_image(catalog, catalog.values_of("weight")) == [2, 3]


def test_other_nuisance_values_in_the_test_set_are_refused_and_leave_the_folders_name(lesions):
    table = with_columns(lesions, site=lambda n: "AB"[n % 2])

    def prepare(sites):
        test = external_table(["benign", "malignant"] * 2, site=sites)
        return run_study(tiny_settings(table, test_data=test, nuisance="site", out=None), prepare_only=True).path

    folder = prepare("AABB")
    assert prepare("aabb") == folder
    with pytest.raises(UserError, match="nuisance values of --test-data"):
        prepare("ABBA")

    older = checksums.read_checked_json(folder / "study.json")
    del older["checks"]
    checksums.write_checked_json(folder / "study.json", older)
    assert prepare("ABBA") == folder


@pytest.mark.parametrize(
    ("training_labels", "positive", "expected"),
    [
        (["benign", "malignant"], (), {"mel": 1, "nv": 0, "BCC": 1, "Benign": 0}),
        (["nv", "mel"], ("mel",), {"mel": 1, "nv": 0, "bcc|mel": 1}),
        (["nv", "bkl", "mel", "bcc"], ("mel", "bcc"), {"bcc": 1, "scc|mel": 1, "not bcc+mel": 0}),
    ],
)
def test_labels_are_mapped_as_a_saved_model_maps_them(training_labels, positive, expected):
    folder = class_folders(Path("train"), dict.fromkeys(training_labels, 2))
    catalog = inspect_data(DataSettings(data=str(folder), positive=positive, test_data=external_table(expected)))
    names = list(catalog.description.classes)
    assert by_test_image(catalog, catalog.labels) == list(expected.values())
    assert [Classes.from_json(classes_from_names(names)).index_of(label) for label in expected] == list(
        expected.values()
    )
    assert any("were read so" in note for note in catalog.description.facts)


def test_a_label_that_training_lacks_is_counted_or_left_out_only_by_a_flag():
    folder = class_folders(Path("train"), dict.fromkeys(["mel", "nv", "bkl"], 2))
    settings = {"data": str(folder), "positive": ("mel",), "test_data": external_table(["mel", "melanoma", "nv"])}
    with pytest.raises(UserError, match=r"--keep-labels melanoma.*--skip-bad"):
        inspect_data(DataSettings(**settings))
    kept = inspect_data(DataSettings(**settings, keep_labels=("melanoma",)))
    assert by_test_image(kept, kept.labels) == [1, 0, 0]
    skipped = inspect_data(DataSettings(**settings, skip_bad=True))
    assert skipped.fixed_test.sum() == 2 and "'melanoma'" in str(skipped.description.skipped)


def test_a_label_with_no_class_is_refused_before_any_image_is_decoded(lesions):
    test = external_table(["mel", "wart", "nv"])
    with pytest.raises(UserError, match=r"'wart'.*one of 'benign', 'malignant'"):
        load_data(tiny_settings(lesions, test_data=test))
    assert not list(Path().glob("data/.cache/pixels-*"))


@pytest.mark.slow
def test_a_study_of_dataframes_audits_a_column_that_only_the_test_set_has(lesions):
    training = pd.read_csv(with_columns(lesions))
    test = pd.read_csv(external_table(["mel", "nv"] * 6, scanner="AABB" * 3))
    test["path"] = "external/" + test["path"]
    study = kacim.run_study(**TINY, data=training, test_data=test, attributes="scanner", runs=1, lambdas=0)
    assert study.runs["n_test"].tolist() == [12]
    assert set(pd.read_csv(study.path / "subgroups.csv")["value"]) == {"A", "B"}
