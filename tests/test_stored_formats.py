"""What a format stored opens whole. Its files are never made again: a new format gets a folder of its own."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import safetensors.torch
import torch
import whole_models
from first_step import first_steps
from samples import read_rows, tiny_flags
from torch.optim.optimizer import register_optimizer_step_post_hook

from kacim import KacIMLoss, load_model
from kacim.cli.main import main
from kacim.training.model_file import read_weights

STORED = Path(__file__).parent / "stored" / "format-1"


def test_a_results_folder_gives_the_same_table():
    shutil.copytree(STORED / "results", "out")
    assert main(["report", "out"]) == 0
    expected, found = read_rows(STORED / "runs.csv"), read_rows("out/runs.csv")
    assert len(expected) == 2
    for old, new in zip(expected, found, strict=True):
        for key, text in old.items():
            assert new[key] == text or float(new[key]) == pytest.approx(float(text))


def test_a_model_gives_the_same_probabilities():
    assert main(["predict", str(STORED / "model.safetensors"), str(STORED / "image.png"), "--out", "p.csv"]) == 0
    (expected,), (found,) = read_rows(STORED / "image.csv"), read_rows("p.csv")
    assert float(found["p_malignant"]) == pytest.approx(float(expected["p_malignant"]), rel=0.01)


@pytest.mark.parametrize("frequencies", [None, 3])
def test_the_regulariser_goes_on_from_its_state(frequencies):
    state, expected = torch.load(STORED / "loss.pt")[frequencies]
    loss_fn = KacIMLoss(4, 2, frequencies=frequencies)
    loss_fn.load_state_dict(state)
    assert loss_fn(torch.arange(48.0).view(12, 4).sin(), torch.arange(12) % 2).item() == pytest.approx(
        expected, abs=1e-5
    )


LOSSES_OF_FORMAT_1 = ["kacim", "kacim-multi", "hsic", "dcor", "mi", "supcon"]
LOSSES_OF_FORMAT_2 = [*LOSSES_OF_FORMAT_1, "invariance", "offset"]


@pytest.mark.parametrize(
    ("folder", "name"),
    [("format-1", name) for name in LOSSES_OF_FORMAT_1] + [("format-2", name) for name in LOSSES_OF_FORMAT_2],
)
def test_a_model_that_was_saved_whole_with_a_loss_goes_on_training(folder, name):
    model, expected = torch.load(STORED.with_name(folder) / "whole-losses.pt", weights_only=False)[name]
    assert type(model["term"]).__name__ in repr(model)
    assert whole_models.go_on(name, model) == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["default", "tuned"])
def test_the_first_step_has_the_same_loss_and_gradients(preset):
    """So split, start, order and augmentation are the same. Later steps would magnify another machine's rounding."""
    found = first_steps(STORED / "lesions.tar.gz", preset)
    for arm, expected in json.loads((STORED / "first-steps.json").read_bytes())[preset].items():
        for name, values in expected.items():
            rounding = 1e-4 * max(expected["norms"]) if name in ("norms", "products") else 0
            assert found[arm][name] == pytest.approx(values, rel=1e-4, abs=rounding), (arm, name)


@pytest.mark.slow
def test_an_interrupted_study_resumes_and_takes_a_further_seed(capsys):
    """To keep the stored checkpoint small, its large tensors are zeros."""
    shutil.unpack_archive(STORED / "interrupted.tar.gz")
    finished = Path("interrupted/runs/baseline-seed0/run.json").read_bytes()
    flags = "--encoder test_efficientnet --weights none --image-size 32 --batch-size 8 --epochs 2 --head linear"
    flags += " --schedule one-cycle --regularizer hsic --runs 2 --out interrupted"
    rates = []
    with register_optimizer_step_post_hook(lambda optimizer, *_: rates.append(optimizer.param_groups[0]["lr"])):
        assert main(["train", "--data", str(STORED / "lesions.tar.gz"), *flags.split()]) == 0
    assert "Resuming hsic-0.1-seed0 after epoch 1" in capsys.readouterr().err
    assert len(rates) == 2 + 4 + 4 and rates[:2] == rates[-2:]
    assert float(read_rows("interrupted/runs/hsic-0.1-seed0/curves.csv")[0]["loss"]) == 0.5615485310554504
    assert [row["status"] for row in read_rows("interrupted/runs.csv")] == ["finished"] * 4
    assert Path("interrupted/runs/baseline-seed0/run.json").read_bytes() == finished


def test_the_checksums_of_format_2_still_hold():
    shutil.copytree(STORED.with_name("format-2") / "results", "out")
    assert main(["report", "out"]) == 0
    assert [row["status"] for row in read_rows("out/runs.csv")] == ["finished"]
    weights = {"b": torch.arange(3.0), "a": torch.tensor(7)}
    metadata = {"kacim": '{"format": 2, "head": "linear"}', "checksum": "f3014d45"}
    safetensors.torch.save_file(weights, "m.safetensors", metadata)
    assert read_weights(Path("m.safetensors"))[1] == {"head": "linear"}


def test_a_name_that_format_1_did_not_use_is_the_users(capsys):
    shutil.copytree(STORED / "results", "out")
    for name in ("classes.csv", "runs.csv"):
        Path("out", name).write_text("earlier")
    assert main(["report", "out"]) == 2 and "classes.csv" in capsys.readouterr().err
    assert Path("out/classes.csv").read_text() == "earlier" != Path("out/runs.csv").read_text()


@pytest.fixture
def earlier_work():
    """What release 0.2 made of the generated images beside it. To keep it small, its pages and figures are empty."""
    shutil.unpack_archive(STORED.with_name("format-3") / "work.tar.gz")


def assert_same_after(command, *names):
    expected = [pd.read_csv(name) for name in names]
    assert main(command.split()) == 0
    for name, frame in zip(names, expected, strict=True):
        if command.startswith("predict"):
            frame["unfamiliar"] = float("nan")  # a model of an earlier release leaves this column empty
        pd.testing.assert_frame_equal(pd.read_csv(name), frame, atol=1e-5)


@pytest.mark.slow
def test_a_folder_with_grouped_copies_gives_the_same_report_and_takes_a_further_seed(earlier_work):
    sheets = [f"grouped/{name}.csv" for name in ("runs", "classes", "audit", "subgroups", "copies")]
    assert_same_after("report grouped", *sheets)
    assert Path("grouped/figures/rim.png").stat().st_size and Path("grouped/figures/mistakes.png").stat().st_size
    assert main(["report", "grouped", "--no-rim"]) == 0
    assert main(["report", "grouped", "--rim"]) == 0
    assert [row["attribute"] for row in read_rows("grouped/audit.csv")] == ["site", "rim"]

    finished = Path("grouped/runs/baseline-seed0/run.json").read_bytes()
    assert main(["train", *tiny_flags("images", out="grouped"), "--lambda", "0", "--group-copies"]) == 0
    assert [row["n_leaked"] for row in read_rows("grouped/runs.csv")] == ["0", "0"]
    assert Path("grouped/runs/baseline-seed0/run.json").read_bytes() == finished


def test_a_calibrated_model_keeps_its_probabilities_and_its_threshold(earlier_work):
    assert_same_after("predict calibrated.safetensors images/labels.csv --out calibrated.csv", "calibrated.csv")
    assert load_model("calibrated.safetensors").threshold == pytest.approx(0.36234, abs=1e-5)


def test_an_audits_folder_is_still_an_audits_and_gets_the_same_figures(earlier_work):
    assert main(["train", *tiny_flags("images", out="audit")]) == 2
    flags = "--truth truth --score p_malignant --metadata images/labels.csv --attributes site --out audit"
    assert_same_after(f"audit calibrated.csv {flags}", "audit/audit.csv", "audit/subgroups.csv")
