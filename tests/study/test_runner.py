import json
import shutil
from pathlib import Path

import pytest
import samples
from safetensors import safe_open
from samples import read_rows, tiny_settings
from sklearn.metrics import roc_auc_score

from kacim import ImageDataModule
from kacim.data.classes import Classes
from kacim.plumbing.errors import UserError
from kacim.study.runner import run_study


def files(out, name="predictions.csv"):
    return {path.parent.name: path.read_bytes() for path in Path(out).glob(f"runs/*/{name}")}


def test_arms_share_split_and_start_and_no_lesion_is_on_both_sides(lesions):
    results = run_study(tiny_settings(lesions))
    table = read_rows(lesions)
    tested = {record.run.folder: results.predictions(record.run) for record in results.records()}
    assert len(tested) == 4
    for predictions in tested.values():
        assert {row["path"] for row in table if row["group"] in predictions.groups} == set(predictions.ids)
    baseline, arm, next_seed = (tested[f"runs/{n}"] for n in ("baseline-seed0", "kacim-0.1-seed0", "baseline-seed1"))
    assert baseline.ids == arm.ids != next_seed.ids
    assert (baseline.scores != arm.scores).any()
    first_steps = [results.curves(record.run)["cross_entropy"][0] for record in results.records()]
    assert first_steps[0] == first_steps[1] != first_steps[2]


@pytest.mark.slow
def test_a_run_repeats_bit_for_bit_whatever_ran_before_it(lesions):
    run_study(tiny_settings(lesions, lambdas=[0.5, 0.1]))
    run_study(tiny_settings(lesions, seed=1, runs=1, out="alone"))
    for name in ("predictions.csv", "curves.csv"):
        assert len(files("alone", name)) == 2 and files("alone", name).items() <= files("out", name).items()


@pytest.mark.slow
def test_finished_runs_are_skipped_and_damaged_ones_done_again(lesions):
    run_study(tiny_settings(lesions))
    records, predictions = files("out", "run.json"), files("out")
    Path("out/runs/baseline-seed1/predictions.csv").write_text("path,group\n")
    shutil.rmtree("out/runs/kacim-0.1-seed1")
    run_study(tiny_settings(lesions, runs=3, lambdas=[0.1, 0.2]))
    assert len(files("out")) == 9 and predictions.items() <= files("out").items()
    assert files("out", "run.json")["baseline-seed0"] == records["baseline-seed0"]  # it holds the run's seconds


def test_unlike_runs_are_refused_by_name(lesions, tmp_path):
    run_study(tiny_settings(lesions, runs=1, lambdas=0))
    changes = {
        "epochs is 2, not 3": {"epochs": 3},
        "data differs": {"data": samples.lesions(tmp_path / "other", 40)},
        "share a precision": {"precision": "bf16"},
    }
    for cause, change in changes.items():
        with pytest.raises(UserError, match=cause):
            run_study(tiny_settings(**{"data": lesions} | change))
    assert list(files("out")) == ["baseline-seed0"]


def test_a_run_that_diverges_is_recorded_as_failed(lesions):
    (record,) = run_study(tiny_settings(lesions, runs=1, lambdas=0, lr=1e30)).records()
    assert record.status.startswith("failed") and record.metrics == {}


def test_prepare_trains_nothing(lesions):
    assert run_study(tiny_settings(lesions), prepare_only=True).records() == []
    assert len(list(Path("data/.cache").glob("pixels-16-*"))) == 1


def test_a_final_model_saves_the_predictions_that_validated_it(lesions, capsys):
    settings = tiny_settings(lesions, runs=1, lambdas=0, test_fraction=0, validate=True)
    (record,) = run_study(settings).records()
    assert "every image trains" not in capsys.readouterr().err

    rows = read_rows("out/runs/baseline-seed0/validation.csv")
    data = ImageDataModule(settings)
    assert {row["path"] for row in rows} == {data.catalog.paths[row] for row in data.split.validation}
    auroc = roc_auc_score([row["truth"] for row in rows], [float(row["p_malignant"]) for row in rows])
    assert auroc == pytest.approx(record.by_epoch[-1]["auroc"])


def test_a_saved_model_says_which_labels_its_classes_hold():
    folder = samples.class_folders(Path("images"), {"nv": 6, "bkl": 6, "mel": 6})
    run_study(tiny_settings(folder, runs=1, lambdas=0, epochs=1, positive="mel", save_models=True))
    with safe_open("out/runs/baseline-seed0/model.safetensors", "pt") as file:
        card = json.loads(file.metadata()["kacim"])
    classes = Classes.from_json(card["origin"]["classes"])
    assert classes.names == card["classes"] and classes.index == {"bkl": 0, "mel": 1, "nv": 0}
