"""Loggers, callbacks, validation and notices."""

import signal
import sys
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
import yaml
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint
from pytorch_lightning.loggers.logger import DummyLogger
from samples import TINY, read_rows, tiny_flags, tiny_settings
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import kacim
from kacim.cli.main import main
from kacim.config import load_settings
from kacim.study.arms import plan_arms
from kacim.study.notices import unused_settings
from kacim.study.runner import run_study

NOISY = """
import torch

class Term(torch.nn.Module):
    def __init__(self, *widths):
        super().__init__()

    def forward(self, features, labels):
        return torch.nn.functional.dropout(features).square().mean()
"""


def outputs(out):
    return {str(path.relative_to(out)): path.read_bytes() for path in Path(out).glob("runs/*/*.csv")}


@pytest.mark.slow
def test_loggers_and_callbacks_see_each_run_and_change_no_result(lesions, monkeypatch):
    class Meddler(pl.Callback):
        def on_train_batch_end(self, trainer, *_):
            seen.append(float(trainer.callback_metrics["train/loss"] + 0 * torch.rand(())))

    def callbacks(run):
        return [Meddler(), ModelCheckpoint("kept", run.name)]

    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    Path("noisy_term.py").write_text(NOISY)
    seen, settings = [], TINY | {"data": lesions, "runs": 1, "regularizer": "noisy_term.Term"}
    watched = kacim.run_study(**settings, callbacks=callbacks, logger=["csv", "tensorboard", "wandb"])
    run_study(load_settings(**settings, out="plain"))
    assert outputs(watched.path) == outputs("plain") and (watched.path / "report.html").exists()
    assert seen == [
        float(row["loss"]) for run in watched.runs["folder"] for row in read_rows(f"plain/{run}/curves.csv")
    ]
    for row in watched.runs.itertuples():
        folder = watched.path / "logs" / f"{row.arm}-seed0"
        assert float(read_rows(folder / "metrics.csv")[-1]["test/auroc"]) == pytest.approx(row.auroc)
        assert EventAccumulator(str(folder)).Reload().Scalars("test/auroc")[0].value == pytest.approx(row.auroc)
        logged = yaml.safe_load((folder / "hparams.yaml").read_text())
        assert (logged["arm"], logged["epochs"]) == (row.arm, 2)
    assert len(list(watched.path.glob("logs/wandb/offline-run-*"))) == 2
    assert kacim.KacIMClassifier.load_from_checkpoint("kept/Term-0.1-seed0.ckpt").hparams["lam"] == 0.1


@pytest.mark.slow
def test_patience_tests_the_best_epoch_and_survives_a_stop_with_its_log(lesions):
    class Stop(pl.Callback):
        def on_train_batch_end(self, trainer, *_):
            if trainer.current_epoch == 2:
                signal.raise_signal(signal.SIGINT)

    settings = TINY | {"data": lesions, "runs": 1, "lambdas": 0, "lr": 0.01, "validation_fraction": 0.4}
    patient = settings | {"epochs": 30, "patience": 3, "logger": "csv", "checkpoint_seconds": 0}
    (record,) = run_study(load_settings(**patient, out="calm")).records()
    aurocs = [epoch["auroc"] for epoch in record.by_epoch]
    assert aurocs[record.best_epoch - 1] == max(aurocs) and len(aurocs) == record.best_epoch + 3 < 30
    run_study(load_settings(**settings | {"epochs": record.best_epoch}, validate=True, out="short"))
    name = "runs/baseline-seed0/predictions.csv"
    assert outputs("short")[name] == outputs("calm")[name]

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    with pytest.raises(SystemExit):
        kacim.run_study(**patient, out="stopped", callbacks=[Stop()])
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Lightning leaves it ignored
    resumed = kacim.run_study(**patient, out="stopped")
    assert outputs("stopped") == outputs("calm") and resumed.runs["best_epoch"][0] == record.best_epoch
    calm, stopped = (read_rows(f"{out}/logs/baseline-seed0/metrics.csv") for out in ("calm", "stopped"))
    assert calm == stopped and Path("stopped/figures/validation.png").exists()
    with pytest.raises(ValueError, match="patience is 3, not None"):
        kacim.run_study(**settings | {"epochs": 30}, validate=True, out="calm")


def test_what_cannot_watch_is_refused_before_any_run(lesions, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "wandb", None)
    assert main(["train", *tiny_flags(lesions, logger="wandb")]) == 2
    assert "pip install -e '.[wandb]'" in capsys.readouterr().err
    with pytest.raises(ValueError, match="callbacks=lambda run"):
        kacim.run_study(data=lesions, out="out", callbacks=[EarlyStopping("val/loss")])
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("settings", "flags"),
    [
        ({"config": "tuned", "augment": ["D4"]}, ["--flips", "--crop"]),
        ({"config": "albumentations", "crop": 1}, []),
        ({"regularizer": "kacim-multi", "inner_lr": 0.5}, ["--inner-lr"]),
        ({"regularizer": "kacim-multi", "inner_lr": 0.07}, []),
        ({"config": "wrong-labels", "lambdas": 0.3}, ["--lambda"]),
        ({"regularizer": "hsic", "lambdas": 0}, ["--regularizer"]),
        (
            {"test_data": "x", "test_fraction": 0.3, "validation_fraction": 0.1},
            ["--validation-fraction", "--test-fraction"],
        ),
        *(({"config": name}, []) for name in ("default", "paper", "tuned", "rivals", "wrong-labels", "few-labels")),
    ],
)
def test_released_combinations_that_ignore_a_setting_get_a_notice(settings, flags):
    loaded = load_settings(**settings)
    assert [notice.split()[0] for notice in unused_settings(loaded, plan_arms(loaded))] == flags


def test_such_a_combination_still_runs(lesions, capsys):
    (record,) = run_study(tiny_settings(lesions, runs=1, regularizer="kacim-multi", inner_lr=0.5)).records()[1:]
    assert record.finished and "--inner-lr has no effect on kacim-multi-0.1" in capsys.readouterr().err


def test_generators_of_callbacks_and_loggers_serve_every_run(lesions):
    started, logged = [], []

    class Counter(pl.Callback):
        def on_train_start(self, trainer, model):
            started.append(model.hparams["seed"])

    class Recorder(DummyLogger):
        def log_hyperparams(self, settings):
            if "arm" in settings:
                logged.append(settings["seed"])

    callbacks = (callback for callback in [Counter()])
    loggers = (logger for logger in [Recorder()])
    run_study(tiny_settings(lesions, lambdas=0, epochs=1), callbacks=callbacks, loggers=loggers)
    assert started == logged == [0, 1]
