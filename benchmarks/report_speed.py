"""Seconds for `kacim report` on made-up predictions of 5000 images and 100 classes, for 20 runs and for 200."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import machine
import numpy as np
from scipy.special import softmax

from kacim.config import Settings
from kacim.results.folder import CURVES, ResultsFolder
from kacim.results.records import DataDescription, RunRecord, Study
from kacim.scoring.metrics import metric_values
from kacim.scoring.predictions import Predictions
from kacim.study.arms import plan_arms
from kacim.study.plan import plan_runs
from kacim.training.hardware import Hardware

IMAGES, CLASSES, STEPS = 5000, 100, 117


def main(folder: Path) -> None:
    settings, random = Settings().identity() | {"test_data": None}, np.random.default_rng(0)
    classes = {f"class{number}": 2 * IMAGES // CLASSES for number in range(CLASSES)}
    data = DataDescription("made-up", 2 * IMAGES, 2 * IMAGES, classes, None, ".")
    results, environment = ResultsFolder.join(folder, Study(settings, data)), Hardware().environment()
    names, truth = [f"{number}.jpg" for number in range(IMAGES)], np.arange(IMAGES) % CLASSES
    print(machine.describe())
    machine.header("runs", "seconds")
    for done, run in enumerate(plan_runs(plan_arms(Settings()), 0, 100), 1):
        logits = random.normal(size=(IMAGES, CLASSES)) + 3 * np.eye(CLASSES)[truth]
        tested = Predictions(truth, softmax(logits, axis=1).astype(np.float32), ids=names, groups=names)
        found = metric_values(tested, False, main_only=True), tested.confusion.tolist(), np.bincount(truth).tolist()
        record = RunRecord(run, None, settings, IMAGES, IMAGES, STEPS, 1.0, *found, environment)
        results.save(record, dict.fromkeys(CURVES, random.random(STEPS).tolist()), tested)
        if done in (20, 200):
            command = [sys.executable, "-m", "kacim", "report", folder]
            machine.row(
                [done, f"{machine.seconds(partial(subprocess.run, command, check=True, capture_output=True)):.1f}"]
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work:
        main(Path(work))
