"""The callbacks that a study adds to each run: for its progress, its random draws, and its validation and test."""

import math
from collections.abc import Callable
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor

from kacim.training.cluster import rows_of_all_ranks

# A test batch takes about a third of a training step; progress is counted in training steps.
_TEST_BATCH_COST = 1 / 3


class Progress(pl.Callback):
    """Calls `report` with the share of a run that is done."""

    def __init__(self, report: Callable[[float], None], steps: int, test_batches: int) -> None:
        self.report = report
        self.training_work = steps
        self.all_work = steps + _TEST_BATCH_COST * test_batches
        self.test_work_done = 0.0

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any, **__: Any) -> None:
        self.report(trainer.global_step / self.all_work)

    def on_test_batch_end(self, *_: Any, **__: Any) -> None:
        self.test_work_done += _TEST_BATCH_COST
        self.report((self.training_work + self.test_work_done) / self.all_work)


class EpochSeeds(pl.Callback):
    """Seeds torch for each epoch, so that an encoder's dropout draws in a resumed run what it would have drawn."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_batch_start(self, trainer: pl.Trainer, module: pl.LightningModule, batch: Any, index: int) -> None:
        if index == 0:  # Lightning skips on_train_epoch_start in the epoch that it resumes with
            epoch_seed = hash((self.seed, trainer.current_epoch, trainer.global_rank)) % 2**63
            # `torch.manual_seed` would also reseed every GPU that the run does not use.
            torch.default_generator.manual_seed(epoch_seed)
            if module.device.type != "cpu":
                torch.get_device_module(module.device).manual_seed(epoch_seed)


class OwnDraws(pl.Callback):
    """Gives each step the random state that the last one's forward pass left, whatever callbacks drew between."""

    def __init__(self) -> None:
        self._states: list[tuple[Any, Tensor]] = []  # torch's module for a kind of device, and its generator's state

    def on_train_batch_start(self, trainer: pl.Trainer, module: pl.LightningModule, batch: Any, index: int) -> None:
        if index > 0:  # `EpochSeeds` sets the state for the first
            for generator, state in self._states:
                generator.set_rng_state(state)

    def on_before_zero_grad(self, trainer: pl.Trainer, pl_module: pl.LightningModule, optimizer: Any) -> None:
        generators: list[Any] = [torch.random]
        if pl_module.device.type != "cpu":
            generators.append(torch.get_device_module(pl_module.device))
        self._states = [(generator, generator.get_rng_state()) for generator in generators]


class Validation(pl.Callback):
    """Keeps each epoch's validation scores. With `patience`, it stops early and keeps the best epoch's weights."""

    def __init__(self, patience: int | None) -> None:
        self.patience = patience
        self.epochs: list[dict[str, float | None]] = []  # a score that is not finite is None
        self.weights: dict[str, Tensor] = {}

    @property
    def best_epoch(self) -> int:
        """The epoch, counted from 1, with the highest AUROC, and among equals the least loss."""
        merits = [(scores["auroc"] or 0, -(scores["loss"] or 0)) for scores in self.epochs]
        return merits.index(max(merits)) + 1

    def on_validation_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        scores: dict[str, float | None] = {}
        for name in ("loss", "auroc"):
            value = float(trainer.callback_metrics[f"val/{name}"])
            scores[name] = value if math.isfinite(value) else None
        self.epochs.append(scores)
        if self.patience is None:
            return
        epochs_since_best = len(self.epochs) - self.best_epoch
        if epochs_since_best == 0:
            self.weights = {name: values.clone() for name, values in pl_module.state_dict().items()}
        if epochs_since_best >= self.patience:
            trainer.should_stop = True

    def state_dict(self) -> dict[str, Any]:
        return {"epochs": self.epochs, "weights": self.weights}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.epochs = state_dict["epochs"]
        self.weights = state_dict["weights"]


class TestProbabilities(pl.Callback):
    """Gathers what `test_step` returns on all ranks into `probabilities` (n, classes), in the test set's order."""

    def __init__(self) -> None:
        self.batches: list[Tensor] = []
        self.probabilities = torch.empty(0)

    def on_test_batch_end(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, outputs: Any, *_: Any, **__: Any
    ) -> None:
        self.batches.append(outputs)

    def on_test_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.probabilities = rows_of_all_ranks(torch.cat(self.batches).cpu(), trainer.world_size)
