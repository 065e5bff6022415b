"""One run, through `fit`."""

from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import pytorch_lightning as pl
from samples import tiny_settings
from sklearn.metrics import log_loss, roc_auc_score

from kacim.config.settings import DataSettings, Recipe
from kacim.study.runner import run_study
from kacim.training.fit import RunSpec, fit
from kacim.training.hardware import Hardware
from kacim.training.trainer import Watchers
from kacim.training.workspace import Workspace


def fitted(lesions, callbacks=(), checkpoint="last.ckpt", **overrides):
    settings = tiny_settings(lesions, accelerator="cpu", checkpoint_seconds=0, **overrides)
    recipe = settings.part(Recipe)
    workspace = Workspace.open(settings.part(DataSettings), recipe, Hardware.choose(settings))
    spec = RunSpec(0, workspace.split(0), recipe, "kacim", 0.1, {})
    return fit(spec, workspace, Path(checkpoint), lambda share: None, lambda step: nullcontext(Watchers(callbacks)))


class CountsValidation(pl.Callback):
    epochs = 0

    def on_validation_start(self, trainer, module):
        self.epochs += 1


@pytest.mark.slow
def test_validation_predictions_are_the_best_epochs_with_the_labels_that_it_used(lesions):
    counter = CountsValidation()
    result = fitted(lesions, [counter], patience=1, epochs=8, lr=0.01, label_noise=0.3, validation_fraction=0.4)
    assert result.best_epoch < len(result.by_epoch) == counter.epochs
    best, predictions = result.by_epoch[result.best_epoch - 1], result.validation_predictions
    assert roc_auc_score(predictions.truth, predictions.scores[:, 1]) == pytest.approx(best["auroc"])
    assert log_loss(predictions.truth, predictions.scores) == pytest.approx(best["loss"], rel=1e-4)
    assert not set(predictions.ids) & set(result.predictions.ids)


@pytest.mark.slow
def test_a_run_that_resumes_after_its_last_epoch_has_them_too(lesions):
    whole = fitted(lesions, validate=True)
    counter = CountsValidation()
    resumed = fitted(lesions, [counter], validate=True)
    assert counter.epochs == 0
    assert np.array_equal(resumed.validation_predictions.scores, whole.validation_predictions.scores)


def test_a_run_with_no_validation_part_has_none(lesions):
    assert fitted(lesions, epochs=1).validation_predictions is None


@pytest.mark.slow
def test_two_ranks_give_each_validation_image_once(lesions):
    shared = {"strategy": "ddp", "devices": 2, "accelerator": "cpu", "batch_size": 7, "gallery": False}
    results = run_study(tiny_settings(lesions, runs=1, lambdas=0, patience=1, validation_fraction=0.4, **shared))
    (record,) = results.records()
    best, predictions = record.by_epoch[record.best_epoch - 1], results.validation(record.run)
    assert len(set(predictions.ids)) == len(predictions.ids) == record.n_validation
    assert roc_auc_score(predictions.truth, predictions.scores[:, 1]) == pytest.approx(best["auroc"])
    assert log_loss(predictions.truth, predictions.scores) == pytest.approx(best["loss"], rel=1e-4)
