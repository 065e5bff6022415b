import shutil
from pathlib import Path

import numpy as np
import pytest
from samples import read_rows, tiny_flags, write_table

from kacim.cli.main import main

RECIPE = ["--head", "linear", "--test-flips", "--flips", "dihedral", "--crop", "0.7", "--schedule", "one-cycle"]
RUN = Path("out/runs/baseline-seed0")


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
    assert row["path"] == "'=good.png" and list(row) == ["path", "label", "p_benign", "p_malignant"]
    assert main(["predict", "broken.png", "=good.png", "--out", "p.csv"]) == 2 and read_rows("p.csv") == [row]
