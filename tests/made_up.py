"""Results folders of made-up predictions, which need no training."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.special import softmax

from kacim.config import Settings
from kacim.config.arms import BASELINE, Arm, Run
from kacim.results.folder import CURVES, ResultsFolder
from kacim.results.records import DataDescription, RunRecord, Study
from kacim.scoring.metrics import metric_values
from kacim.scoring.predictions import Predictions

KACIM = Arm("kacim-0.1", "kacim", 0.1)
IMAGES = 240
STEPS = 120
SITES = 8
ENVIRONMENT = {"device": "a CPU", "accelerator": "cpu", "precision": "32", "threads": 1, "versions": {"kacim": "0"}}


def tested_images(study, seed):
    """Return the numbers of the images that a seed tests. Each two in a row are a group."""
    groups = np.arange(IMAGES) // 2
    if study.design == "sites":
        return np.flatnonzero(groups % SITES == seed % SITES)
    order = np.random.default_rng(0 if study.design == "fixed" else seed).permutation(IMAGES // 2)
    return np.flatnonzero(np.isin(groups, order[: IMAGES // 4]))


def made_up_study(
    out,
    skills=None,
    seeds=range(6),
    classes=2,
    noise=0,
    root="/images",
    prefix="",
    labels=None,
    nuisance_of=None,
    **settings,
):
    """Return a folder with a run for each seed and arm. `skills` says how far each arm sets the true class apart."""
    skills = skills or {BASELINE: 1.0}
    if labels is None:
        labels = np.arange(IMAGES) // (2 * SITES) % classes
    counts = {f"class{label}": int(np.sum(labels == label)) for label in range(classes)}
    data = DataDescription("made-up", IMAGES, IMAGES // 2, counts, "class1" if classes == 2 else None, root)
    study = Study(Settings().identity() | {"data": "1234", "test_data": None} | settings, data)
    results = ResultsFolder.join(Path(out), study)
    results.note_plan([Run(arm, seed) for seed in seeds for arm in skills])

    for seed in seeds:
        rows = tested_images(study, seed)
        truth = labels[rows]
        for position, (arm, skill) in enumerate(skills.items()):
            random = np.random.default_rng([noise, seed, position])
            logits = random.normal(size=(len(rows), classes)) + skill * np.eye(classes)[truth]
            paths = [f"{prefix}{row:03}.png" for row in rows]
            predictions = Predictions(
                truth, softmax(logits, axis=1).astype(np.float32), ids=paths, groups=list(rows // 2)
            )
            if nuisance_of:
                predictions = replace(predictions, nuisance=nuisance_of(rows))
            record = RunRecord(
                Run(arm, seed),
                settings=study.identity,
                n_train=IMAGES - len(rows),
                n_test=len(rows),
                steps=STEPS,
                metrics=metric_values(predictions, data.positive is not None, main_only=True),
                confusion=predictions.confusion.tolist(),
                train_counts=np.bincount(np.delete(labels, rows), minlength=classes).tolist(),
                environment=ENVIRONMENT,
                choice={key: values[seed % len(values)] for key, values in arm.grid.items()},
                left_out=f"site{seed % SITES}" if study.design == "sites" else None,
            )
            results.save(record, dict.fromkeys(CURVES, random.random(STEPS).tolist()), predictions)
    return results
