import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from samples import class_folders, read_rows, tiny_flags, tiny_settings, write_table
from saved_models import inputs_for, write_model
from sklearn.metrics import roc_auc_score

import kacim
from kacim.cli.main import main
from kacim.study.runner import run_study
from kacim.training.model_file import ModelCard, file_bytes, read_weights

RECIPE = ["--head", "linear", "--test-flips", "--flips", "dihedral", "--crop", "0.7", "--schedule", "one-cycle"]
RUN = Path("out/runs/baseline-seed0")


@pytest.mark.slow
@pytest.mark.parametrize("recipe", [[], RECIPE], ids=["default", "tuned"])
def test_gives_the_runs_saved_probabilities(lesions, recipe):
    assert main(["train", *tiny_flags(lesions, runs=1), "--lambda", "0", "--save-models", *recipe]) == 0
    saved = RUN / "predictions.csv"
    assert main(["predict", str(RUN), str(saved), "--image-root", str(lesions.parent), "--out", "again.csv"]) == 0
    ours, theirs = (
        {row["path"]: float(row["p_malignant"]) for row in read_rows(path)} for path in ("again.csv", saved)
    )
    assert ours == pytest.approx(theirs, abs=1e-6) and np.ptp(list(ours.values())) > 1e-4


def test_a_final_model_trains_on_everything_and_bad_images_are_named(lesions, capsys):
    assert main(["train", *tiny_flags(lesions, runs=1, test_fraction=0), "--lambda", "0"]) == 0
    assert read_rows("out/runs.csv")[0]["n_train"] == str(len(read_rows(lesions)))
    shutil.copy(lesions.parent / "0-0.png", "=good.png")
    Path("broken.png").write_text("no image")
    table = write_table(Path("list.csv"), [["image"], ["=good.png"], ["absent.png"]])
    assert main(["predict", str(RUN / "model.safetensors"), "broken.png", str(table), "--out", "p.csv"]) == 1
    error = capsys.readouterr().err
    assert "Left out: broken.png" in error and "Left out: absent.png" in error
    (row,) = read_rows("p.csv")
    assert row["path"] == "'=good.png" and list(row) == [
        "path",
        "label",
        "p_benign",
        "p_malignant",
        "image",
        "unfamiliar",
    ]
    assert main(["predict", "broken.png", "=good.png", "--out", "p.csv"]) == 2 and read_rows("p.csv") == [row]


@pytest.mark.slow
def test_a_tables_ids_and_labels_join_back_and_are_scored(lesions, capsys):
    assert main(["train", *tiny_flags(lesions, runs=1), "--lambda", "0", "--save-models", "--no-gallery"]) == 0
    rows = [[row["path"][:-4], "MEL" if row["label"] == "malignant" else "nv"] for row in read_rows(lesions)]
    rows[0][1], rows[1][1] = "", "scar"
    table = write_table(Path("ids.csv"), [["image_id", "dx"], *rows])
    capsys.readouterr()
    assert main(["predict", str(RUN), str(table), "--image-root", str(lesions.parent), "--out", "p.csv"]) == 0
    found, shown = read_rows("p.csv"), capsys.readouterr()
    assert [row["image_id"] for row in found] == [row[0] for row in rows] and "'scar'" in shown.err
    assert [row["truth"] for row in found] == ["", "", *(row["label"] for row in read_rows(lesions)[2:])]
    tested = {row["path"][:-4] for row in read_rows(RUN / "predictions.csv")}
    new = [row for row in found[2:] if row["image_id"] in tested]
    auroc = roc_auc_score([row["truth"] for row in new], [float(row["p_malignant"]) for row in new])
    assert f" {100 * auroc:.1f} " in shown.out and f"the {len(new)} images with a label" in shown.out
    assert [row for row in found[2:] if row["trained_on"] == "false"] == new
    sides = pd.read_csv("p.csv").assign(side=lambda frame: frame.index % 2)
    audit = kacim.run_audit(sides[2:], truth="truth", score="p_*", attributes="side")
    assert audit.summary.auroc[0] == pytest.approx(auroc)


@pytest.mark.slow
def test_an_ensemble_is_the_mean_of_models_of_one_task(lesions, tmp_path, capsys):
    pets = class_folders(tmp_path / "pets", {"cat": 4, "dog": 4})
    studies = {"a": (lesions, {}), "b": (lesions, {"image_size": 24}), "c": (pets, {"positive": "dog"})}
    for out, (data, own) in studies.items():
        run_study(tiny_settings(data, runs=1, lambdas=0, save_models=True, out=out, **own))
    a, b, c = (f"{out}/runs/baseline-seed0" for out in studies)

    def predicted(model, *more):
        assert main(["predict", model, str(pets), "--out", "p.csv", *more]) == 0
        return np.array([float(row["p_malignant"]) for row in read_rows("p.csv")])

    assert predicted(a, "--ensemble", b) == pytest.approx((predicted(a) + predicted(b)) / 2)
    assert main(["predict", a, str(pets), "--out", "p.csv", "--ensemble", c]) == 2
    assert "models of one task" in capsys.readouterr().err


def test_probabilities_that_round_to_1_are_ranked_by_their_logits(capsys):
    files = sorted(class_folders(Path("photos"), {"benign": 20, "malignant": 20}).rglob("*.png"))
    weights, card = read_weights(Path(write_model()))
    weights["head.0.bias"] += torch.tensor([0, 50])
    Path("model.safetensors").write_bytes(file_bytes(weights, ModelCard(**card)))
    model = kacim.load_model("model.safetensors")
    (logits,) = model.view_logits(inputs_for(model, files)).detach()
    auroc = roc_auc_score([file.parent.name for file in files], logits[:, 1] - logits[:, 0])

    assert main(["predict", "model.safetensors", "photos", "--out", "p.csv"]) == 0
    table = pd.read_csv("p.csv").assign(side=lambda frame: frame.index % 2)
    assert (table.p_malignant == 1).all() and f" {100 * auroc:.1f} " in capsys.readouterr().out and auroc != 0.5
    assert kacim.run_audit(table, truth="truth", score="p_*", attributes="side").summary.auroc[0] == pytest.approx(
        auroc
    )


@pytest.mark.parametrize("wrong", [lambda images: 255 * images, lambda images: (images - 0.45) / 0.22])
def test_values_outside_0_to_1_are_refused(wrong):
    model = kacim.load_model(write_model())
    with pytest.raises(ValueError, match="values from 0 to 1"):
        model(wrong(torch.rand(2, 3, 16, 16)))
