"""Rivals, arms with settings of their own, and tuning."""

import json
from pathlib import Path

import numpy as np
import pytest
from samples import read_rows, tiny_flags, tiny_settings

from kacim.cli.main import main
from kacim.config import load_settings
from kacim.plumbing.errors import UserError
from kacim.regularizers.registry import NAMES, REGULARIZERS
from kacim.study import executor
from kacim.study.arms import plan_arms
from kacim.study.runner import run_study

OWN = """
import torch

class Shrink(torch.nn.Module):
    def __init__(self, feature_width, target_width, power=2):
        super().__init__()
        self.power = power

    def forward(self, features, targets):
        return features.abs().pow(self.power).mean()
"""
ARMS = """
arms:
  - {name: own, regularizer: own_term.Shrink, lambda: 0.5, options: {power: 1}}
  - {name: short, epochs: 1}
  - {name: gce, gce_q: 0.7, class_weights: true}
  - {name: same, label_smoothing: 0}
"""


@pytest.mark.slow
def test_every_kind_of_arm_trains_differently_and_is_reported(lesions):
    Path("own_term.py").write_text(OWN)
    Path("arms.yaml").write_text(ARMS)
    names = [name for name in NAMES if not REGULARIZERS[name].takes_nuisance]
    assert main(["train", *tiny_flags(lesions, config="arms.yaml"), "--regularizer", *names]) == 0
    rows = [row for row in read_rows("out/runs.csv") if row["seed"] == "0"]
    outputs = {row["arm"]: Path("out", row["folder"], "predictions.csv").read_text() for row in rows}
    assert outputs.keys() == {"baseline", "own", "short", "gce", "same", *(f"{name}-0.1" for name in names)}
    assert outputs.pop("same") == outputs["baseline"] and len(set(outputs.values())) == len(outputs)
    assert len(json.loads(Path("out/summary.json").read_text())["comparisons"]) == len(outputs)
    assert Path("out/figures/lambda.png").exists()


@pytest.mark.slow
def test_tuning_sees_no_test_image_and_ends_as_the_chosen_arm(lesions, monkeypatch):
    splits, fit = [], executor.fit
    monkeypatch.setattr(executor, "fit", lambda spec, *rest: splits.append(spec.split) or fit(spec, *rest))
    results = run_study(tiny_settings(lesions, runs=1, tune=True, lambdas=[0.2, 0.9], validation_fraction=0.3))
    whole, *trials, last = splits
    tuned = results.records()[1]
    assert len(trials) == 2 and last.train.tolist() == whole.train.tolist()
    assert all(sorted([*trial.train, *trial.test]) == sorted(whole.train) for trial in trials)
    assert tuned.weight == [0.2, 0.9][np.argmax(tuned.validation)]
    fixed = run_study(tiny_settings(lesions, runs=1, lambdas=[tuned.weight], out="fixed"))
    expected = fixed.predictions(fixed.records()[1].run).scores
    assert np.array_equal(results.predictions(tuned.run).scores, expected)


def test_an_arm_keeps_its_meaning_in_a_folder(lesions):
    run_study(tiny_settings(lesions, runs=1, arms=[{"name": "short", "epochs": 1}]))
    with pytest.raises(UserError, match="arm short with other settings"):
        run_study(tiny_settings(lesions, runs=1, arms=[{"name": "short", "epochs": 3}]))


@pytest.mark.parametrize(
    ("arms", "message"),
    [
        ([{"epochs": 1}], "needs a name"),
        ([{"name": "../up", "epochs": 1}], "names folders"),
        ([{"name": "big", "image_size": 64}], "can't set image_size"),
        ([{"name": "robust", "gce-q": 0.7}], "can't set gce-q.*gce_q"),
        ([{"name": "short", "epochs": [1, None]}], "gives epochs no value"),
        ([{"name": "baseline"}], "2 arms are called baseline"),
        ([{"name": "deep", "encoder": "resnet50"}], "kacim compare"),
        ([{"name": "a", "epochs": 1}, {"name": "A", "epochs": 2}], "2 arms are called"),
        ([{"regularizer": "hsic"}, {"name": "gce", "gce_q": [0.3, 0.7]}], "same number of values"),
    ],
)
def test_bad_arms_are_named(arms, message):
    with pytest.raises(UserError, match=message):
        plan_arms(load_settings(arms=arms, tune=True))
