"""`kacim.load_model`, and the ONNX file that stands in for it."""

import json
import re
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from samples import class_folders, read_rows
from saved_models import SIZE, inputs_for, probabilities_in, write_model

import kacim
from kacim.cli.main import main
from kacim.data.pixels import read_image
from kacim.data.transforms import Normalize
from kacim.inference import export
from kacim.training.model_file import read_network

ROOT = Path(__file__).parents[2]
STORED = ROOT / "tests/stored"
CALIBRATION = {"slope": 0.7, "biases": [0.2, -0.3]}


def predicted(model):
    class_folders(Path("photos"), {"a": 4, "b": 3})
    assert main(["predict", model, "photos", "--out", "p.csv"]) == 0
    return read_rows("p.csv")


@pytest.mark.parametrize("frozen", [False, True])
def test_flips_are_averaged_and_then_calibrated(frozen):
    path = write_model(frozen=frozen, test_flips=True, calibration=CALIBRATION)
    rows = predicted(path)
    files = [Path(row["path"]) for row in rows]
    network, card, *_ = read_network(Path(path))
    pixels = torch.from_numpy(np.stack([read_image(file, SIZE) for file in files]))
    images = Normalize(tuple(card.mean), tuple(card.std))(pixels)
    views = [images, images.flip(2), images.flip(3), images.flip(2, 3)]
    mean = torch.stack([network(view).softmax(1)[:, 1] for view in views]).mean(0)
    expected = torch.sigmoid(0.7 * mean.logit() - 0.5).tolist()

    model = kacim.load_model(path)
    assert model(inputs_for(model, files))[:, 1].tolist() == pytest.approx(expected, abs=1e-6)
    assert probabilities_in(rows)[:, 1] == pytest.approx(expected, abs=1e-6)
    assert np.ptp(expected) > 1e-3


def test_it_is_an_ordinary_module_with_gradients_to_its_input():
    path = write_model(frozen=True)
    random_state = torch.get_rng_state()
    model = kacim.load_model(path)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert (model.training, model.classes, model.image_size) == (False, ["benign", "malignant"], SIZE)
    assert model.threshold is None

    images = torch.rand(2, 3, SIZE, SIZE, requires_grad=True)
    model(images)[0, 1].backward()
    assert images.grad[0].any() and not images.grad[1].any()
    for wrong in (
        torch.zeros(1, 3, SIZE, SIZE, dtype=torch.uint8),
        torch.zeros(3, SIZE, SIZE),
        torch.zeros(1, 3, 32, 32),
    ):
        with pytest.raises(ValueError, match="preprocess"):
            model(wrong)


@pytest.mark.parametrize(("mode", "name"), [("RGB", "a.jpg"), ("RGBA", "a.png"), ("I;16", "a.png"), ("RGB", "a.tiff")])
def test_preprocess_is_trainings_and_leaves_the_image_alone(mode, name):
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.frombytes(mode, (30, 20), np.random.default_rng(0).bytes(2400)).save(name, exif=turned)
    model = kacim.load_model(write_model())
    with Image.open(name) as image:
        for _ in range(2):
            pixels = 255 * model.preprocess(image).permute(1, 2, 0)
            assert np.array_equal(pixels, read_image(Path(name), SIZE))


@pytest.mark.parametrize(("folder", "tolerance"), [("format-1", 0.01), ("format-3", 1e-4)])
def test_a_stored_model_gives_the_same_probabilities_and_label(folder, tolerance):
    (expected,) = read_rows(STORED / folder / "image.csv")
    model = kacim.load_model(STORED / folder)
    probabilities = model(inputs_for(model, [STORED / "format-1/image.png"]))
    assert probabilities[0, 1].item() == pytest.approx(float(expected["p_malignant"]), rel=tolerance)
    assert model.labels(probabilities) == [expected["label"]]


def test_a_score_exactly_at_the_threshold_is_positive():
    rows = predicted(write_model(calibration=CALIBRATION))
    scores = probabilities_in(rows)[:, 1].astype(np.float32)
    threshold = float(np.sort(scores)[3])
    path = write_model(calibration=CALIBRATION, threshold=threshold)
    labels = [row["label"] for row in predicted(path)]
    assert labels == ["malignant" if score >= threshold else "benign" for score in scores]
    assert labels.count("malignant") == 4
    assert kacim.load_model(path).labels(torch.tensor(probabilities_in(rows), dtype=torch.float32)) == labels


@pytest.mark.slow
def test_the_manuals_lines_give_predicts_label_also_for_the_image_that_set_the_threshold(capsys):
    write_model("plain.safetensors", transformer=True, test_flips=True, limit=100)
    class_folders(Path("labelled"), {"benign": 10, "malignant": 9})
    assert main(["calibrate", "plain.safetensors", "labelled", "--sensitivity", "0.8", "--out", "m.safetensors"]) == 0
    assert main(["predict", "m.safetensors", "labelled", "--out", "p.csv"]) == 0
    assert main(["export", "m.safetensors", "--out", "model.onnx"]) == 0
    assert str(Path(torch.__file__).parent).encode() not in Path("model.onnx").read_bytes()
    assert [path.name for path in Path().glob("*onnx*")] == ["model.onnx"]

    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/guides/use-a-model.md").read_text("utf-8"), re.DOTALL)
    (lines,) = [block for block in blocks if "onnxruntime" in block]
    for row in read_rows("p.csv"):
        names = {}
        exec(lines.replace('"photo.jpg"', repr(row["path"])), names)
        assert names["probabilities"] == pytest.approx(probabilities_in([row])[0], abs=1e-5)
        assert capsys.readouterr().out.splitlines()[-1].startswith(row["label"])
    assert float(names["metadata"]["threshold"]) == kacim.load_model("m.safetensors").threshold


@pytest.mark.slow
def test_a_frozen_model_with_seven_classes_is_exported_for_any_batch_size():
    classes = ["é", *"bcdefg"]
    path = write_model(classes=classes, frozen=True)
    rows = predicted(path)
    assert main(["export", path, "--out", "m.onnx"]) == 0
    session = onnxruntime.InferenceSession("m.onnx")
    images = inputs_for(kacim.load_model(path), [row["path"] for row in rows]).numpy()
    for count in (1, 7):
        (probabilities,) = session.run(["probabilities"], {"images": images[:count]})
        assert probabilities == pytest.approx(probabilities_in(rows[:count]), abs=1e-5)
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == classes and metadata["image_size"] == "16" and "threshold" not in metadata


@pytest.mark.slow
def test_an_encoder_that_cannot_be_exported_leaves_no_file(monkeypatch, capsys):
    path = write_model(transformer=True)
    monkeypatch.setattr(
        "kacim.training.network.pooled", lambda features, _: features if features.sum() > 0 else -features
    )
    assert main(["export", path, "--out", "m.onnx"]) == 2
    assert "hf-hub:lab/tiny can't be exported" in capsys.readouterr().err
    assert [file.name for file in Path().iterdir()] == [path]


@pytest.mark.parametrize(
    ("output", "biases", "factor"),
    [
        ("probabilities", [0, 0], 1.01),
        ("probabilities", [0, -30], 2),
        ("probabilities", [0, 0], np.nan),
        ("logits", [0, -300], 2),
    ],
)
def test_a_file_that_disagrees_is_not_kept_even_where_the_model_is_certain(monkeypatch, capsys, output, biases, factor):
    path = write_model(transformer=True, calibration={"slope": 1, "biases": biases})
    model = kacim.load_model(path)

    def runtime_outputs(content, batches):
        images = torch.cat(batches)
        outputs = {"probabilities": model(images), "logits": model.view_logits(images).transpose(0, 1)}
        return {
            name: values.detach().numpy() * [1, factor if name == output else 1] for name, values in outputs.items()
        }

    monkeypatch.setattr(export, "_onnx_contents", lambda model, outputs: (b"new", b"new"))
    monkeypatch.setattr(export, "_runtime_outputs", runtime_outputs)
    Path("m.onnx").write_text(export._SIGNATURE)
    assert main(["export", path, "--out", "m.onnx"]) == 2
    assert f"other {output}" in capsys.readouterr().err and Path("m.onnx").read_text() == export._SIGNATURE
