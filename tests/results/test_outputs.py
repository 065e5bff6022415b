"""A folder belongs to one kind of result, and a file is replaced only by one of its own kind."""

import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from made_up import made_up_study
from samples import class_folders, tiny_flags
from saved_models import write_model

from kacim.cli.main import main
from kacim.inference import heat_map_folder

COMMANDS = {
    "train": ["train", *tiny_flags("photos", runs=1, epochs=1)[:-2], "--lambda", "0", "--no-rim", "--out"],
    "audit": ["audit", "scores.csv", "--truth", "y", "--score", "p", "--attributes", "site", "--out"],
    "compare": ["compare", "first", "second", "--out"],
    "explain": ["predict", "model.safetensors", "photos/benign/0.png", "--out", "p.csv", "--explain"],
    "pairs": ["measure", "scores.csv", "--pairs", "--out"],
    "extract": ["extract", "scores.csv", "--target", "y", "--methods", "RAW", "--runs", "2", "--out"],
}


@pytest.fixture
def inputs():
    class_folders(Path("photos"), {"benign": 8, "malignant": 8})
    write_model()
    random = np.random.default_rng(0)
    scores = {"y": np.arange(80) % 2, "p": random.random(80), "site": random.choice(["a", "b"], 80)}
    pd.DataFrame(scores).to_csv("scores.csv", index=False)


def content_of(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


@pytest.mark.slow
def test_each_folder_takes_its_own_kind_again_and_no_other(inputs, capsys):
    made_up_study("first", seeds=[0])
    made_up_study("second", seeds=[0], noise=1)
    for name, command in COMMANDS.items():
        assert main([*command, name]) == 0
        assert main([*command, name]) == 0
    for owner, intruder in itertools.permutations(COMMANDS, 2):
        before = content_of(owner)
        capsys.readouterr()
        assert main([*COMMANDS[intruder], owner]) == 2
        assert "a folder is for one kind of result" in capsys.readouterr().err
        assert content_of(owner) == before


def test_predictions_replace_only_predictions_that_the_user_has_not_edited(inputs, capsys):
    predict = ["predict", "model.safetensors", "photos", "--out"]
    assert main([*predict, "p.csv"]) == 0
    assert main([*predict, "p.csv"]) == 0
    pd.read_csv("p.csv").assign(truth="benign").to_csv("p.csv", index=False)
    for name in ("scores.csv", "p.csv"):
        before = Path(name).read_bytes()
        assert main([*predict, name]) == 2
        assert "would be lost" in capsys.readouterr().err and Path(name).read_bytes() == before


def test_predictions_with_no_checksum_are_replaced_only_if_no_column_is_lost(inputs):
    labelled, unlabelled = (["predict", "model.safetensors", images, "--out"] for images in ("photos", "photos/benign"))
    assert main([*labelled, "p.csv"]) == 0
    shutil.copy("p.csv", "moved.csv")
    assert main([*unlabelled, "p.csv"]) == 0
    assert main([*unlabelled, "moved.csv"]) == 2
    assert main([*labelled, "moved.csv"]) == 0


@pytest.mark.slow
@pytest.mark.parametrize(("name", "file"), [("audit", "audit.csv"), ("pairs", "pairs.csv"), ("extract", "fits.csv")])
def test_a_folders_file_is_not_replaced_while_it_is_the_input(inputs, name, file, capsys):
    assert main([*COMMANDS[name], "out"]) == 0
    source = shutil.copy("scores.csv", f"out/{file}")
    assert main([source if word == "scores.csv" else word for word in (*COMMANDS[name], "out")]) == 2
    assert "inputs" in capsys.readouterr().err and Path(source).read_bytes() == Path("scores.csv").read_bytes()


def test_a_calibrated_model_replaces_only_a_calibrated_model(inputs):
    calibrate = ["calibrate", "model.safetensors", "photos", "--out"]
    assert main([*calibrate, "new.safetensors"]) == 0
    assert main([*calibrate, "new.safetensors"]) == 0
    shutil.copy("model.safetensors", "other.safetensors")
    assert main([*calibrate, "other.safetensors"]) == 2
    assert Path("other.safetensors").read_bytes() == Path("model.safetensors").read_bytes()


def test_an_export_keeps_another_programs_file(inputs):
    Path("mine.onnx").write_text("mine")
    assert main(["export", "model.safetensors", "--out", "mine.onnx"]) == 2
    assert Path("mine.onnx").read_text() == "mine"


def test_heat_maps_never_hide_a_class_called_gallery(capsys):
    class_folders(Path("rooms"), {"gallery": 3, "office": 3})
    assert main(["predict", write_model(), "rooms/office/0.png", "--out", "p.csv", "--explain", "rooms"]) == 2
    assert main(["data", "rooms", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["classes"] == {"gallery": 3, "office": 3}


def test_heat_maps_that_are_stopped_midway_leave_the_earlier_page_with_its_own_pictures(inputs, monkeypatch):
    flags = ["photos/benign/0.png", "photos/benign/1.png", "--out", "p.csv", "--explain", "maps"]
    assert main(["predict", "model.safetensors", *flags]) == 0
    before = content_of("maps")
    calls = itertools.count()

    def stopping(*arguments, heat_map=heat_map_folder.heat_map):
        if next(calls):
            raise OSError("stopped")
        return heat_map(*arguments)

    monkeypatch.setattr(heat_map_folder, "heat_map", stopping)
    assert main(["predict", write_model("other.safetensors", frozen=True), *flags]) == 2
    assert next(calls) == 2 and content_of("maps") == before
