"""Classifiers that an earlier release saved whole with `torch.save`. The file is never made again."""

from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

STORED = Path(__file__).parents[1] / "stored/format-2/classifiers.pt"
LABELS = torch.arange(8) % 2
SITES = torch.arange(8) // 4


@pytest.fixture(params=["plain", "remedy", "frozen"])
def stored(request):
    """The model, its inputs, and the probabilities and the next loss that the earlier release got from them."""
    return torch.load(STORED, weights_only=False)[request.param]


def test_it_predicts_as_it_did(stored):
    assert_close(stored["model"].predict_step(stored["inputs"]), stored["probabilities"])


def test_it_goes_on_training_as_it_would_have(stored):
    loss = stored["model"].train().training_step((stored["inputs"], LABELS, SITES), 0)
    assert loss.item() == pytest.approx(stored["next_loss"], abs=1e-5)


def test_a_trainer_fits_and_scores_it(stored):
    loader = DataLoader(TensorDataset(stored["inputs"], LABELS, SITES), batch_size=4)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = pl.Trainer(accelerator="cpu", max_epochs=1, enable_model_summary=False, **quiet)
    trainer.fit(stored["model"].train(), loader, loader)
    assert len(stored["model"].history) == 2
    assert 0 <= trainer.callback_metrics["val/auroc"] <= 1
