"""Regularisers by name, and users' own classes as `module.Class`."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from samples import tiny_flags, with_columns

from kacim.cli.main import main
from kacim.plumbing.errors import UserError
from kacim.regularizers.registry import find_regularizer

USERS_TERMS = """
import torch

import kacim

class Inherits(kacim.InvarianceLoss):
    pass

class Declares(torch.nn.Module):
    takes_nuisance = True

    def __init__(self, feature_width, nuisance_values, classes):
        super().__init__()
        self.widths = feature_width, nuisance_values, classes

class Plain(torch.nn.Module):
    pass
"""


@pytest.fixture(autouse=True)
def users_module(monkeypatch):
    Path("users_terms.py").write_text(USERS_TERMS)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield
    sys.modules.pop("users_terms", None)


@pytest.mark.parametrize(("name", "expected"), [("Inherits", True), ("Declares", True), ("Plain", False)])
def test_a_class_says_whether_it_takes_the_nuisance(name, expected):
    assert find_regularizer(f"users_terms.{name}").takes_nuisance is expected


def test_a_class_that_takes_the_nuisance_gets_a_seed_only_if_it_accepts_one():
    assert find_regularizer("users_terms:Declares").make((8, 3, 2), 5, {}, {}).widths == (8, 3, 2)
    inherited = find_regularizer("users_terms:Inherits").make((8, 3, 2), 5, {}, {})
    built_in = find_regularizer("invariance").make((8, 3, 2), 5, {}, {})
    assert inherited.seed == 5
    assert torch.equal(inherited.draws, built_in.draws)


def test_a_class_that_does_not_exist_is_named():
    with pytest.raises(UserError, match=r"users_terms\.Absent can't be made"):
        find_regularizer("users_terms.Absent")


@pytest.mark.slow
def test_a_subclass_of_the_invariance_loss_trains_like_the_built_in_arm(lesions, capsys):
    table = with_columns(lesions, site=lambda lesion: "ab"[lesion % 2])
    Path("arms.yaml").write_text(
        "arms: [{name: ours, regularizer: invariance, lambda: 0.5},"
        " {name: theirs, regularizer: users_terms.Inherits, lambda: 0.5}]"
    )
    command = ["train", *tiny_flags(table, runs=1, config="arms.yaml")]
    assert main([*command, "--nuisance", "site"]) == 0

    def predictions(arm):
        return Path(f"out/runs/{arm}-seed0/predictions.csv").read_text()

    assert predictions("theirs") == predictions("ours")
    assert predictions("theirs") != predictions("baseline")

    assert main(["train", *tiny_flags(table, out="other"), "--regularizer", "users_terms.Inherits"]) == 2
    assert "Name its column with --nuisance" in capsys.readouterr().err


def test_the_built_in_names_load_no_torch():
    script = """
import sys
from kacim.regularizers.registry import NAMES, find_regularizer
print([name for name in NAMES if find_regularizer(name).takes_nuisance], "torch" in sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert result.stdout.strip() == "['invariance'] False"
