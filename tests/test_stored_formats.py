"""What format 1 stored opens whole. Its files are never made again: a new format gets a folder of its own."""

import shutil
from pathlib import Path

import pytest
import torch
from samples import read_rows

from kacim import KacIMLoss
from kacim.cli.main import main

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
