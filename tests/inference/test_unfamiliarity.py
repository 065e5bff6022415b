"""The measure of unfamiliar images, against SciPy, and in saved models of each kind."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from samples import class_folders, read_rows, tiny_settings
from saved_models import inputs_for, write_model
from scipy.spatial.distance import mahalanobis

import kacim
from kacim.cli.main import main
from kacim.study.runner import run_study
from kacim.training.unfamiliarity import Unfamiliarity

RUN = "out/runs/baseline-seed0"


def features(count, seed, width=20):
    mixing = torch.randn(width, width, generator=torch.Generator().manual_seed(0))
    return torch.randn(count, width, generator=torch.Generator().manual_seed(seed)) @ mixing + 5


def test_it_is_the_mahalanobis_distance_over_the_99th_percentile_of_held_out_images():
    training, held_out = features(300, 1), features(199, 2)
    mean, deviation = training.numpy().mean(0), training.numpy().std(0)
    inverse = np.linalg.inv(np.corrcoef(training.numpy().T) + 0.01 * np.eye(20))
    distances = np.array([mahalanobis((row - mean) / deviation, np.zeros(20), inverse) for row in held_out.numpy()])
    measure = Unfamiliarity.fitted(training, np.arange(300), held_out)
    assert measure(held_out).numpy() == pytest.approx(distances / np.sort(distances)[-2], rel=1e-4)


@pytest.mark.parametrize("held_out_count", [0, 5])
def test_folds_keep_a_groups_copies_from_making_the_limit_too_tight(held_out_count):
    training = features(150, 1, width=200).repeat(2, 1)
    measure = Unfamiliarity.fitted(training, np.tile(np.arange(150), 2), features(held_out_count, 2, width=200))
    new = features(1000, 3, width=200)
    assert (measure(new) > 1).float().mean() < 0.03 and (measure(4 * new) > 1).all()


def test_constant_features_and_a_lone_group_give_finite_numbers():
    measure = Unfamiliarity.fitted(torch.ones(4, 3), np.zeros(4), torch.ones(0, 3))
    assert measure(torch.tensor([[1.0, 1, 1], [1, 1, 1.001]])).gt(1).tolist() == [False, True]


@pytest.mark.slow
@pytest.mark.parametrize(
    "recipe",
    [{"freeze": True}, {"test_flips": True, "test_fraction": 0}, {"encoder": "test_vit", "image_size": 32}],
    ids=["frozen", "final", "transformer"],
)
def test_every_kind_of_model_marks_a_black_image_and_onnx_agrees(recipe, capsys):
    photos = class_folders(Path("photos"), {"benign": 40, "malignant": 40})
    run_study(tiny_settings(photos, runs=1, lambdas=0, save_models=True, **recipe))
    new = class_folders(Path("new"), {"benign": 30}, first_seed=500)
    Image.new("RGB", (12, 12)).save("black.png")
    assert main(["predict", RUN, str(new), "black.png", "--out", "p.csv"]) == 0
    rows = read_rows("p.csv")
    flags = [row["unfamiliar"] == "true" for row in rows]
    assert flags[-1] and sum(flags) <= 4
    assert capsys.readouterr().err.splitlines()[-1].endswith(f"Unfamiliar, so not to be trusted: {sum(flags)}.")

    assert main(["export", RUN, "--out", "model.onnx"]) == 0
    model = kacim.load_model(RUN)
    images = inputs_for(model, [row["path"] for row in rows])
    probabilities, unfamiliarity = onnxruntime.InferenceSession("model.onnx").run(None, {"images": images.numpy()})
    assert unfamiliarity == pytest.approx(model.unfamiliarity(images).detach().numpy(), rel=1e-3)
    assert (unfamiliarity > 1).tolist() == flags
    assert probabilities[:, 1] == pytest.approx([float(row["p_malignant"]) for row in rows], abs=1e-4)


def test_a_test_set_of_another_kind_does_not_set_the_limit():
    photos = class_folders(Path("photos"), {"benign": 30, "malignant": 30})
    for number in range(120):
        path = Path("dark", ("benign", "malignant")[number % 2], f"{number}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (12, 12), (number % 11, number // 11, 0)).save(path)
    run_study(tiny_settings(photos, runs=1, lambdas=0, save_models=True, freeze=True, test_data="dark", rim=False))
    model = kacim.load_model(RUN)
    assert (model.unfamiliarity(inputs_for(model, Path("dark").rglob("*.png"))) > 1).all()


def test_an_earlier_model_leaves_the_column_empty(capsys):
    class_folders(Path("photos"), {"a": 2})
    assert main(["predict", write_model(), "photos", "--out", "p.csv"]) == 0
    assert {row["unfamiliar"] for row in read_rows("p.csv")} == {""}
    assert "can't tell unfamiliar images" in capsys.readouterr().err
    with pytest.raises(ValueError, match="kacim fit"):
        kacim.load_model("model.safetensors").unfamiliarity(torch.rand(1, 3, 16, 16))


def test_under_a_timm_with_other_stages_a_fine_tuned_model_still_predicts(lesions, monkeypatch):
    run_study(tiny_settings(lesions, runs=1, epochs=1, lambdas=0, save_models=True))
    images = torch.rand(2, 3, 16, 16)
    expected = kacim.load_model(RUN)(images)
    monkeypatch.setattr("kacim.training.frozen._FEWEST_STAGES", 1)
    model = kacim.load_model(RUN)
    assert torch.equal(model(images), expected)
    with pytest.raises(ValueError, match="pip install timm=="):
        model.unfamiliarity(images)
