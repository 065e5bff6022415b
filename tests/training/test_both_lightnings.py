"""The classifier, the data modules and the callback under both Lightning packages, and from config files."""

import importlib
import re
import sys
from pathlib import Path

import hydra
import pytest
import timm
import torch
from omegaconf import OmegaConf
from samples import class_folders
from torch.testing import assert_close

import kacim

PACKAGES = {"pytorch_lightning": "kacim", "lightning.pytorch": "kacim.lightning"}
QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}
GUIDE = (Path(__file__).parents[2] / "docs/guides/own-trainer.md").read_text("utf-8")


def blocks(language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", GUIDE)


def classes_for(package):
    return importlib.import_module(PACKAGES[package])


def fit(package, table, resume=None, epochs=2):
    ours = classes_for(package)
    data = ours.ImageDataModule(table, image_size=16, batch_size=8)
    model = ours.KacIMClassifier(2, 0.3, "test_resnet", "none", image_size=16, seed=0)
    trainer = importlib.import_module(package).Trainer(accelerator="cpu", max_epochs=epochs, **QUIET)
    trainer.fit(model, data, ckpt_path=resume)
    return trainer


@pytest.mark.slow
@pytest.mark.parametrize(("first", "second"), [list(PACKAGES), list(PACKAGES)[::-1]])
def test_a_checkpoint_loads_and_resumes_in_the_other_package(lesions, first, second):
    half = fit(first, lesions, epochs=1)
    half.save_checkpoint("half.ckpt")
    loaded = classes_for(second).KacIMClassifier.load_from_checkpoint("half.ckpt")
    assert_close(loaded.state_dict(), half.lightning_module.state_dict())
    assert classes_for(second).ImageDataModule.load_from_checkpoint("half.ckpt").batch_size == 8

    whole, resumed = fit(first, lesions), fit(second, lesions, "half.ckpt")
    assert_close(resumed.lightning_module.state_dict(), whole.lightning_module.state_dict())
    assert_close(resumed.callback_metrics, whole.callback_metrics)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "lightning.pytorch", None)
    monkeypatch.delitem(sys.modules, "kacim.lightning", raising=False)
    with pytest.raises(ValueError, match=r"pip install -e '.\[lightning\]'"):
        importlib.import_module("kacim.lightning")


@pytest.fixture
def guides_setting(monkeypatch):
    """A few photos, and a tiny random network in place of the pretrained one."""
    class_folders(Path("photos"), {"benign": 20, "malignant": 20})
    create_model = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: create_model("test_resnet", num_classes=0))


@pytest.mark.slow
@pytest.mark.parametrize("index", [0, 1], ids=PACKAGES)
def test_the_guides_scripts_run(guides_setting, index):
    variables = {}
    exec(blocks("python")[index], variables)
    assert type(variables["trainer"]).__module__.startswith(list(PACKAGES)[index])
    assert 0 <= variables["trainer"].callback_metrics["test/auroc"] <= 1


@pytest.mark.slow
@pytest.mark.parametrize(("package", "other"), [list(PACKAGES), list(PACKAGES)[::-1]])
def test_the_guides_config_file_runs_through_lightning_cli(guides_setting, monkeypatch, package, other):
    Path("config.yaml").write_text(blocks("yaml")[0])
    script = blocks("python")[2].replace("kacim.lightning", PACKAGES[package]).replace("lightning.pytorch", package)
    monkeypatch.setattr(sys, "argv", ["main.py", "fit", "--config", "config.yaml", "--trainer.accelerator=cpu"])
    variables = {"__name__": "__main__"}
    exec(script, variables)

    trainer = variables["cli"].trainer
    assert trainer.callback_metrics["kacim_kappa/head.2"] > 0
    (callback,) = (each for each in trainer.callbacks if isinstance(each, kacim.KacIMCallback))
    assert (callback.loss_fn.frequencies, callback.loss_fn.balanced, callback.loss_fn.lr) == (16, True, 0.002)
    assert "targets: label" in Path(trainer.log_dir, "config.yaml").read_text()
    loaded = classes_for(other).KacIMClassifier.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
    assert loaded.hparams["lam"] == 0.1


def test_hydras_lists_and_dicts_are_accepted(lesions):
    config = OmegaConf.create(
        {
            "data": {
                "_target_": "kacim.lightning.ImageDataModule",
                "data": str(lesions),
                "mean": [0.5, 0.5, 0.5],
                "positive": ["malignant"],
                "image_size": 16,
                "augment": [{"HorizontalFlip": {"p": 0.5}}],
            },
            "model": {
                "_target_": "kacim.lightning.KacIMClassifier",
                "num_classes": 2,
                "encoder": "test_resnet",
                "weights": "none",
                "options": {"frequencies": 3},
                "class_counts": [4, 5],
                "nuisance_counts": [[1, 2], [3, 3]],
            },
        }
    )
    parts = hydra.utils.instantiate(config)
    trainer = importlib.import_module("lightning").Trainer(accelerator="cpu", max_epochs=1, **QUIET)
    trainer.fit(parts["model"], parts["data"])
    trainer.save_checkpoint("last.ckpt")
    stored = torch.load("last.ckpt", weights_only=True)
    assert stored["hyper_parameters"]["options"] == {"frequencies": 3}
    assert stored["datamodule_hyper_parameters"]["positive"] == ["malignant"]


@pytest.mark.slow
def test_a_study_takes_lam_and_hydras_lists(lesions):
    settings = {"data": str(lesions), "encoder": "test_resnet", "weights": "none", "image_size": 16, "batch_size": 8}
    settings |= {"runs": 1, "epochs": 1, "lam": [0.3], "logger": ["csv"], "out": "out"}
    settings["arms"] = [{"regularizer": "supcon", "lam": 0.5, "options": {"temperature": 0.2}}]
    settings["regularizer"] = ["kacim"]
    assert set(kacim.run_study(**OmegaConf.create(settings)).runs.arm) == {"baseline", "kacim-0.3", "supcon-0.5"}
    with pytest.raises(ValueError, match="twice"):
        kacim.run_study(lam=0.1, lambdas=0.2)
