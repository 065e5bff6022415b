"""What one command reads or writes, the others read in the same way."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import class_folders, read_rows, tiny_flags, with_columns, write_image, write_table
from saved_models import write_model

import kacim
from kacim.cli.main import main
from kacim.config.settings import DataSettings
from kacim.data.catalog import inspect_data
from kacim.score_tables.reading import read_score_table
from kacim.score_tables.request import AuditRequest
from kacim.tables.attributes import Attribute


def train(data, *flags):
    return main(["train", *tiny_flags(data, runs=1, epochs=1), "--lambda", "0", *flags])


def test_the_class_minus_one_is_read_back_from_predictions(capsys):
    root = class_folders(Path("photos"), {"-1": 20, "1": 20})
    rows = [[file, file.parent.name, "ab"[int(file.stem) % 2]] for file in root.rglob("*.png")]
    write_table(Path("labels.csv"), [["path", "label", "site"], *rows])
    model = write_model(classes=("-1", "1"))
    assert main(["predict", model, "labels.csv", "--out", "p.csv"]) == 0
    assert {row["truth"] for row in read_rows("p.csv")} == {"'-1", "1"}

    audit = kacim.run_audit("p.csv", truth="truth", score="p_*", metadata="labels.csv", attributes="site")
    assert audit.subgroups[["n_-1", "n_1"]].sum().tolist() == [20, 20]
    assert main(["calibrate", model, "p.csv", "--out", "new.safetensors"]) == 0
    assert "(-1 20, 1 20)" in capsys.readouterr().out


def test_predict_and_calibrate_both_read_class_folders(capsys):
    class_folders(Path("new"), {"Benign": 5, "malignant": 7})
    assert main(["predict", write_model(), "new", "--out", "p.csv"]) == 0
    assert pd.read_csv("p.csv").truth.value_counts().to_dict() == {"benign": 5, "malignant": 7}
    assert "on the 12 images with a label" in capsys.readouterr().out
    assert main(["calibrate", "model.safetensors", "new", "--out", "new.safetensors"]) == 0
    assert "(benign 5, malignant 7)" in capsys.readouterr().out


def test_folders_that_are_no_classes_give_no_truth(capsys):
    class_folders(Path("new"), {"monday": 2, "tuesday": 2})
    assert main(["predict", write_model(classes=("not mel", "mel")), "new", "--out", "p.csv"]) == 0
    assert "truth" not in pd.read_csv("p.csv") and "Scores" not in capsys.readouterr().out


@pytest.mark.slow
def test_the_rim_is_added_later_for_any_name_but_not_to_edited_images(capsys):
    root = class_folders(Path("her2"), {"HER2-": 24, "HER2+": 24})
    assert train(root, "--positive", "HER2+") == 0
    expected = Path("out/audit.csv").read_text()
    shutil.rmtree("out")
    assert train(root, "--positive", "HER2+", "--no-rim") == 0
    assert main(["report", "out", "--rim"]) == 0
    assert Path("out/audit.csv").read_text() == expected

    assert main(["report", "out", "--no-rim"]) == 0
    write_image(root / "HER2+/0.png", seed=1000)
    assert main(["report", "out", "--rim"]) == 2
    assert "have changed" in capsys.readouterr().err and not Path("out/audit.csv").exists()


@pytest.mark.slow
def test_test_images_that_the_metadata_lacks_get_the_same_warning():
    rows = []
    for first_seed, side in ((0, "trained"), (100, "tested")):
        root = class_folders(Path(side), {"benign": 10, "malignant": 10}, first_seed)
        for file in sorted(root.rglob("*.png")):
            renamed = file.rename(file.with_name(f"{side}-{file.parent.name}-{file.name}"))
            rows.append([renamed.name, "ab"[len(rows) % 2]])
    write_table(Path("more.csv"), [["image", "site"], *rows[:-3]])
    assert train("trained", "--test-data", "tested", "--metadata", "more.csv", "--attributes", "site") == 0
    warnings = json.loads(Path("out/summary.json").read_bytes())["warnings"]
    assert any(warning.startswith("--test-data: Images that --metadata has no row for: 3") for warning in warnings)


def test_heights_in_feet_and_inches_are_names():
    assert Attribute.parse("height", ["5'9", "5'11", "6'0"] * 4).names == ["5'11", "5'9", "6'0"]
    assert Attribute.parse("income", [f"{number}'500" for number in range(20, 40)]).values[0] == 20_500


@pytest.mark.parametrize(
    ("values", "are_classes"), [(range(10, 160, 10), False), (range(10, 110, 10), True), (range(1, 16), True)]
)
def test_the_audit_and_the_measure_tell_classes_from_numbers_alike(values, are_classes):
    column = np.repeat(values, 10)
    result = kacim.dependence(np.arange(len(column)) / 7, column, permutations=0, steps=1)
    assert (len(result.beta) > 1) == are_classes
    assert (Attribute.parse("dose", list(map(str, column))).names is not None) == are_classes


@pytest.mark.slow
def test_the_results_of_a_study_open_from_a_text(lesions):
    assert train(lesions) == 0
    assert kacim.StudyResults("out").runs.arm.tolist() == ["baseline"]


def test_predictions_that_lie_among_the_images_are_never_taken_for_their_labels(capsys):
    class_folders(Path("new"), {".": 6})
    assert main(["predict", write_model(), "new", "--out", "new/p.csv"]) == 0
    assert main(["data", "new"]) == 2
    assert "no class folders" in capsys.readouterr().err


def test_an_attribute_with_points_for_thousands_takes_its_tables_decimal_comma():
    incomes = [200 * row + 150 for row in range(24)]
    rows = [["path", "label", "p", "income"]]
    for row, income in enumerate(incomes):
        rows.append([write_image(Path(f"{row}.png"), row), row % 2, f"0,{row}", f"{income:,}".replace(",", ".")])
    write_table(Path("whole.csv"), rows, ";")
    write_table(Path("short.csv"), [row[:3] for row in rows], ";")

    for table, metadata in (("whole.csv", None), ("short.csv", "whole.csv")):
        request = AuditRequest("label", ["p"], ["income"], metadata=metadata and Path(metadata))
        assert read_score_table(Path(table), request).attributes["income"].values.tolist() == incomes
        catalog = inspect_data(DataSettings(data=table, metadata=metadata, attributes=("income",)))
        assert sorted(catalog.attributes["income"].values) == incomes


def test_a_study_takes_the_truth_of_predictions_and_never_their_predicted_label(capsys):
    class_folders(Path("new"), {"benign": 5, "malignant": 7})
    assert main(["predict", write_model(), "new", "--out", "p.csv"]) == 0
    assert inspect_data(DataSettings(data="p.csv")).description.classes == {"benign": 5, "malignant": 7}
    pd.read_csv("p.csv").drop(columns="truth").to_csv("p.csv", index=False)
    assert main(["data", "p.csv"]) == 2 and "--label-column" in capsys.readouterr().err


def test_a_class_may_be_called_none():
    assert train(class_folders(Path("photos"), {"None": 10, "Mild": 10}), "--positive", "Mild") == 0
    assert kacim.StudyResults("out").runs.status.tolist() == ["finished"]


@pytest.mark.slow
@pytest.mark.parametrize("knows_its_source", [True, False])
def test_a_report_reads_the_studys_own_table_among_others(lesions, knows_its_source, capsys):
    with_columns(lesions, "study.csv", site=lambda lesion: "ab"[lesion % 2])
    with_columns(lesions, "backup.csv", site=lambda lesion: "xy"[lesion % 2], ward=lambda lesion: lesion % 2)
    with_columns(lesions, "copy.csv", ward=lambda lesion: lesion % 4)
    assert train("study.csv", "--no-rim") == 0
    if not knows_its_source:
        Path("out/source.json").unlink()
    assert main(["report", "out", "--rim"]) == 0
    assert main(["report", "out", "--attributes", "site"]) == 0
    assert {row["value"] for row in read_rows("out/subgroups.csv") if row["attribute"] == "site"} == {"a", "b"}
    assert main(["report", "out", "--attributes", "ward"]) == 2 and "--metadata" in capsys.readouterr().err


def test_a_frame_of_arrow_types_is_read_as_any_other():
    rows = [[row % 2, row / 40, "ab"[row // 2 % 2], row * 3 or ""] for row in range(40)]
    path = write_table(Path("t.csv"), [["y", "p", "site", "age"], *rows])
    request = AuditRequest("y", ["p"], ["site", "age"])
    expected = read_score_table(path, request)
    table = read_score_table(pd.read_csv(path, dtype_backend="pyarrow"), request)
    assert table.notes == expected.notes
    np.testing.assert_array_equal(table.models["p"].scores, expected.models["p"].scores)
