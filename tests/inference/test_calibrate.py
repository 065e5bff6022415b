"""`kacim calibrate`, and what `kacim predict` makes of its models."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors
from samples import class_folders, read_rows, tiny_settings, write_table
from saved_models import probabilities_in, write_model

import kacim
from kacim.cli.main import main
from kacim.inference.origin import RunOfModel
from kacim.study.runner import run_study

RUN = "out/runs/baseline-seed0"
NEW = "new.safetensors"


@pytest.fixture(scope="module")
def trained(lesions, tmp_path_factory):
    folder = tmp_path_factory.mktemp("calibrate")
    options = {"validate": True, "validation_fraction": 0.5, "test_flips": True, "head": "linear", "lr": 0.01}
    places = {"out": str(folder / "out"), "cache_dir": str(folder / "cache")}
    run_study(tiny_settings(lesions, runs=1, lambdas=0, save_models=True, **options, **places))
    return folder / "out"


@pytest.fixture
def study(trained):
    shutil.copytree(trained, "out")


def side(lesions, name):
    return [f"{RUN}/{name}.csv", "--image-root", str(lesions.parent)]


def predicted(model, *images):
    assert main(["predict", model, *images, "--out", "p.csv"]) == 0
    return read_rows("p.csv")


def percent_right(rows, truth):
    return f"{100 * np.mean([row['label'] == truth for row in rows if row['truth'] == truth]):.1f}"


def test_the_validation_part_gives_a_threshold_that_predict_uses(study, lesions, capsys):
    before = Path(RUN, "model.safetensors").read_bytes()
    assert main(["calibrate", RUN, "--sensitivity", "0.7", "--out", NEW]) == 0
    printed = capsys.readouterr().out
    threshold = kacim.load_model(NEW).threshold
    assert f"Threshold: {threshold:.6g}" in printed and "validation images" in printed
    assert Path(RUN, "model.safetensors").read_bytes() == before
    with safetensors.safe_open(NEW, "pt") as file:
        assert json.loads(file.metadata()["kacim"])["format"] == 4

    positives = [row for row in predicted(NEW, *side(lesions, "validation")) if row["truth"] == "malignant"]
    lesion_of = [row["path"].split("-")[0] for row in positives]
    missed = sum(
        (row["label"] == "benign") / lesion_of.count(name) for row, name in zip(positives, lesion_of, strict=True)
    )
    assert missed == (len(set(lesion_of)) + 1) * 3 // 10 - 1

    capsys.readouterr()
    rows = predicted(NEW, *side(lesions, "predictions"))
    shown = capsys.readouterr()
    assert "threshold" in shown.err
    assert [row["label"] == "malignant" for row in rows] == list(probabilities_in(rows)[:, 1] >= threshold)
    for title, truth in (("Sensitivity", "malignant"), ("Specificity", "benign")):
        (line,) = [line for line in printed.splitlines() if title in line]
        assert line.split()[-4] == percent_right(rows, truth)
        (line,) = [line for line in shown.out.splitlines() if truth in line]
        assert line.split()[2] == percent_right(rows, truth)


def test_a_second_calibration_replaces_the_first(study, lesions, capsys):
    assert main(["calibrate", RUN, "--out", "direct.safetensors"]) == 0
    class_folders(Path("clinic"), {"benign": 9, "malignant": 3})
    assert main(["calibrate", RUN, "clinic", "--specificity", "0.9", "--out", "first.safetensors"]) == 0
    assert "Sensitivity" in capsys.readouterr().out
    assert main(["calibrate", "first.safetensors", *side(lesions, "validation"), "--out", NEW]) == 0
    assert "threshold is dropped" in capsys.readouterr().out and kacim.load_model(NEW).threshold is None
    direct, again = (probabilities_in(predicted(model, "clinic")) for model in ("direct.safetensors", NEW))
    assert again == pytest.approx(direct, abs=1e-4)
    assert main(["calibrate", "first.safetensors", "--out", NEW]) == 2
    assert "give the run's folder" in capsys.readouterr().err


def test_images_that_the_run_saw_are_noticed(study, lesions, capsys):
    assert main(["calibrate", RUN, str(lesions), "--out", NEW]) == 0
    shown = capsys.readouterr()
    record = json.loads(Path(RUN, "run.json").read_bytes())
    assert f"on their group: {record['n_train']}." in shown.err
    assert f"used {record['n_test']} of its images" in shown.out and "Sensitivity" not in shown.out
    assert main(["calibrate", RUN, *side(lesions, "validation"), "--out", NEW]) == 0
    shown = capsys.readouterr()
    assert "trained on" not in shown.err and "Sensitivity" in shown.out


def test_a_model_with_no_memory_is_still_warned_of_in_its_runs_folder(study, lesions, capsys, monkeypatch):
    def forget(weights):
        del weights["memory.encoder"], weights["memory.head"]

    monkeypatch.setattr("kacim.training.memory.Memory.take_from", forget)
    assert main(["calibrate", RUN, str(lesions), "--out", NEW]) == 0
    assert "The run may have trained on 14 of these" in capsys.readouterr().err


def test_noise_and_traps_are_warned_of(study):
    origin = RunOfModel.of(Path(RUN, "model.safetensors"), kacim.load_model(RUN).card)
    assert origin.validation_warnings() == []
    origin.results.study = replace(origin.results.study, identity={"label_noise": 0.1, "trap": 0.0, "nuisance": "site"})
    assert [warning.split()[0] for warning in origin.validation_warnings()] == ["--label-noise", "--trap"]


def test_a_run_with_no_validation_part_needs_images(lesions, capsys):
    run_study(tiny_settings(lesions, runs=1, epochs=1, lambdas=0, test_fraction=0))
    assert main(["calibrate", RUN, "--out", NEW]) == 2
    assert "--validate" in capsys.readouterr().err


def test_tables_and_folders_agree_and_labels_are_mapped(capsys):
    model = write_model()
    class_folders(Path("clinic"), {"NV": 6, "mel": 3, "bcc": 2, "scar": 1})
    rows = [[path, path.parent.name] for path in Path("clinic").rglob("*.png")]
    write_table(Path("clinic.csv"), [["image", "dx"], *rows, rows[0], ["absent.png", "nv"]])
    assert main(["calibrate", model, "clinic", "--out", "folders.safetensors"]) == 0
    assert main(["calibrate", model, "clinic.csv", "--out", NEW]) == 1
    shown = capsys.readouterr()
    assert shown.out.count("11 given images (benign 6, malignant 5)") == 2
    assert "'scar'" in shown.err and "absent.png" in shown.err
    from_folders, from_table = (probabilities_in(predicted(path, "clinic")) for path in ("folders.safetensors", NEW))
    assert from_table == pytest.approx(from_folders, abs=1e-4)


@pytest.mark.parametrize(
    ("classes", "counts", "flags", "message"),
    [
        ("ab", {"a": 2, "b": 18}, ["--sensitivity", "0.95"], "at least 19 patients of the class 'b'"),
        ("ab", {"a": 8, "b": 20}, ["--specificity", "0.9"], "at least 9 patients of the class 'a'"),
        ("ab", {"a": 2}, [], "none of the class 'b'"),
        ("abc", {"a": 2, "b": 2}, [], "none of the class 'c'"),
        ("abc", {"a": 2}, ["--sensitivity", "0.5"], "Leave out --sensitivity"),
        ("ab", {"a": 2}, ["--sensitivity", "95"], "such as 0.95"),
        ("ab", {"a": 2}, ["--sensitivity", "nan"], "such as 0.95"),
        ("ab", {"a": 2}, ["--sensitivity", "0.5", "--specificity", "0.5"], "Give one"),
        ("ab", {"": 2}, [], "no class folders"),
    ],
)
def test_what_cannot_be_fitted_is_refused(capsys, classes, counts, flags, message):
    class_folders(Path("clinic"), counts)
    assert main(["calibrate", write_model(classes=classes, transformer=True), "clinic", *flags, "--out", NEW]) == 2
    assert message in capsys.readouterr().err and not Path(NEW).exists()


def test_many_images_of_few_patients_are_too_few_for_a_threshold(capsys):
    files = sorted(class_folders(Path("clinic"), {"benign": 3, "malignant": 21}).rglob("*.png"))
    rows = [[file, file.parent.name, f"p{number % 3}"] for number, file in enumerate(files)]
    write_table(Path("clinic.csv"), [["path", "label", "patient_id"], *rows])
    assert main(["calibrate", write_model(), "clinic.csv", "--sensitivity", "0.95", "--out", NEW]) == 2
    assert "at least 19 patients" in capsys.readouterr().err


def test_an_ensemble_refuses_a_threshold(capsys):
    class_folders(Path("photos"), {"a": 3})
    plain = write_model("plain.safetensors")
    never = write_model(calibration={"slope": 1, "biases": [0, 9]}, threshold=1.0)
    assert {row["label"] for row in predicted(never, "photos")} == {"benign"}
    assert main(["predict", plain, "photos", "--ensemble", never, "--out", "p.csv"]) == 2
    assert "has a threshold" in capsys.readouterr().err


def test_no_output_replaces_a_model_or_a_studys_file(study, lesions, capsys):
    def contents():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    model = write_model()
    shutil.copy(model, "model.onnx")
    Path("link").symlink_to(RUN)
    images = str(lesions)
    before = contents()
    for arguments in (
        ["predict", model, images, "--out", f"{RUN}/predictions.csv"],
        ["predict", model, images, "--out", "link/validation.csv"],
        ["predict", model, images, "--out", "out/runs.csv"],
        ["predict", model, images, "--out", images],
        ["predict", model, images, "--out", "p.csv", "--explain", "out"],
        ["predict", model, images, "--out", "p.csv", "--explain", "out/gallery"],
        ["calibrate", model, images, "--out", f"out/../{model}"],
        ["calibrate", ".", images, "--out", model],
        ["calibrate", model, images, "--out", f"{RUN}/model.safetensors"],
        ["export", "model.onnx", "--out", "model.onnx"],
    ):
        assert main(arguments) == 2, arguments
        assert "Give another" in capsys.readouterr().err
    assert contents() == before
    assert main(["calibrate", RUN, "--out", f"{RUN}/calibrated.safetensors"]) == 0
    assert main(["calibrate", f"{RUN}/calibrated.safetensors", "--out", NEW]) == 0
