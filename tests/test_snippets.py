"""The README's and the tutorial's snippets run as they are written, in order, and show what the text says."""

import csv
import json
import re
import runpy
import shlex
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import timm
import torch
from PIL import Image

import kacim
from kacim.cli.arguments import settings_from
from kacim.cli.main import main

ROOT = Path(__file__).parents[1]
CODE_BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# These make an environment or start the tests, as .ci/run has done.
INSTALLING = ("python3 -m venv", ". .venv/bin/activate", "pip install", "pytest")
# tests/study/test_spread.py and benchmarks/slurm_check.sh cover these.
FOR_MANY_DEVICES = ("python train.py --lambda 0.1 --devices", "configs/slurm/")


@pytest.fixture(autouse=True)
def tiny_encoder(monkeypatch):
    """A test downloads nothing, so a tiny random ResNet stands in for the pretrained ResNet18."""
    create_model = timm.create_model

    def create_tiny_model(name, pretrained, num_classes, **options):
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            return create_model("test_resnet", num_classes=num_classes)

    monkeypatch.setattr(timm, "create_model", create_tiny_model)


@pytest.fixture(autouse=True)
def two_seeds_at_most(monkeypatch):
    """Further seeds and pixels would run the same code again, and take most of the time."""

    def shorter_settings(args):
        settings = settings_from(args)
        return replace(settings, runs=min(settings.runs, 2), image_size=min(settings.image_size, 64))

    monkeypatch.setattr("kacim.cli.train.settings_from", shorter_settings)


def run_command(command, monkeypatch):
    """Run `kacim …` or `python SCRIPT …` in this process, which saves importing torch each time."""
    program, *arguments = shlex.split(command, comments=True)
    if program == "kacim":
        assert main(arguments) == 0, command
        return
    assert program == "python", f"This test can't run: {command}"
    monkeypatch.setattr(sys, "argv", arguments)
    try:
        runpy.run_path(str(ROOT / arguments[0]), run_name="__main__")
    except SystemExit as stop:
        assert stop.code == 0, command


def follow(page, monkeypatch):
    """Run each block of shell or Python on a page, and return the variables that the Python has left."""
    variables = {}
    for language, code in CODE_BLOCK.findall((ROOT / page).read_text("utf-8")):
        if language == "python":
            exec(code, variables)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            for command in line.split(" && "):
                if not command.startswith(INSTALLING + FOR_MANY_DEVICES):
                    run_command(command, monkeypatch)
    return variables


def column(table, name):
    with Path(table).open(encoding="utf-8") as file:
        return [row[name] for row in csv.DictReader(file)]


def mean_of(table, name):
    return np.mean([float(cell) for cell in column(table, name)])


@pytest.mark.slow
def test_the_tutorial_keeps_copies_together_mends_the_frame_and_hands_over_a_model(monkeypatch):
    shutil.copytree(ROOT / "docs/figures", "docs/figures")
    follow("docs/tutorial.md", monkeypatch)

    assert mean_of("results/first/audit.csv", "auroc_alone") > 0.8
    assert len(column("results/first/copies.csv", "path")) > 600
    assert mean_of("results/first/runs.csv", "n_leaked") == 0
    card = Path("model/README.md").read_text("utf-8")
    mended_auroc = float(re.search(r"AUROC is ([\d.]+)", card)[1]) / 100
    assert 0.7 < mended_auroc < mean_of("results/first/runs.csv", "auroc") - 0.05 and "rims alone" not in card
    assert column("predictions.csv", "unfamiliar")[-1] == "true"

    session = onnxruntime.InferenceSession("model/model.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == ["benign", "malignant"]
    image = kacim.load_model("model").preprocess(Image.open(column("predictions.csv", "path")[0]))
    (probabilities,) = session.run(["probabilities"], {"images": image[None].numpy()})
    assert probabilities[0, 1] == pytest.approx(float(column("predictions.csv", "p_malignant")[0]), abs=1e-3)


@pytest.mark.slow
def test_the_readme_runs_on_the_demo_and_on_a_folder_of_ones_own(monkeypatch):
    script = runpy.run_path(str(ROOT / "examples/tutorial_images.py"))
    script["PICTURES"].update(benign=40, malignant=40)
    script["draw_images"](Path("photos"))

    variables = follow("README.md", monkeypatch)

    assert len(list(Path("results").glob("demo-*/report.html"))) == 1
    assert kacim.load_model("model").classes == ["benign", "malignant"]
    assert variables["features"].grad.any()
