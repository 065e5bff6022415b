"""What a study adds to each run's Trainer."""

import math
from collections.abc import Callable
from typing import Any

import pytorch_lightning as pl
import torch
import torch.distributed as dist
from torch import Tensor

# A test batch takes about a third of a training step; progress is counted in training steps.
_TEST_COST = 1 / 3


class Progress(pl.Callback):
    """Calls `report` with the share of a run that is done."""

    def __init__(self, report: Callable[[float], None], steps: int, test_batches: int) -> None:
        self.report = report
        self.steps = steps
        self.steps_tested = 0.0
        self.work = steps + _TEST_COST * test_batches

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any, **__: Any) -> None:
        self.report(trainer.global_step / self.work)

    def on_test_batch_end(self, *_: Any, **__: Any) -> None:
        self.steps_tested += _TEST_COST
        self.report((self.steps + self.steps_tested) / self.work)


class EpochSeeds(pl.Callback):
    """For encoders with dropout: a resumed epoch draws what an undisturbed one would."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_batch_start(self, trainer: pl.Trainer, module: pl.LightningModule, batch: Any, index: int) -> None:
        if index == 0:  # Lightning skips on_train_epoch_start in the epoch that it resumes with
            torch.manual_seed(hash((self.seed, trainer.current_epoch, trainer.global_rank)) % 2**63)


class OwnDraws(pl.Callback):
    """Gives each step the random state that the last one's forward pass left, whatever callbacks drew between."""

    def on_train_batch_start(self, trainer: pl.Trainer, module: pl.LightningModule, batch: Any, index: int) -> None:
        if index:
            for generator, state in self._states:
                generator.set_rng_state(state)

    def on_before_zero_grad(self, trainer: pl.Trainer, pl_module: pl.LightningModule, optimizer: Any) -> None:
        device = pl_module.device
        generators = [torch.random] + [torch.get_device_module(device)] * (device.type != "cpu")
        self._states = [(generator, generator.get_rng_state()) for generator in generators]


class Validation(pl.Callback):
    """Keeps each epoch's validation scores. With `patience`, it stops early and keeps the best epoch's weights."""

    def __init__(self, patience: int | None) -> None:
        self.patience = patience
        self.epochs: list[dict[str, float | None]] = []
        self.weights: dict[str, Tensor] = {}

    @property
    def best(self) -> int:
        """From 1: the epoch with the highest AUROC, and among equals the least loss."""
        keys = [(epoch["auroc"] or 0, -(epoch["loss"] or 0)) for epoch in self.epochs]
        return keys.index(max(keys)) + 1

    def on_validation_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        logged = {name: float(trainer.callback_metrics[f"val/{name}"]) for name in ("loss", "auroc")}
        self.epochs.append({name: value if math.isfinite(value) else None for name, value in logged.items()})
        if self.patience is not None:
            if self.best == len(self.epochs):
                self.weights = {name: values.clone() for name, values in pl_module.state_dict().items()}
            trainer.should_stop |= len(self.epochs) - self.best >= self.patience

    def state_dict(self) -> dict[str, Any]:
        return {"epochs": self.epochs, "weights": self.weights}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.epochs, self.weights = state_dict["epochs"], state_dict["weights"]


class TestProbabilities(pl.Callback):
    """Gathers what `test_step` returns on all ranks, in the test set's order."""

    def __init__(self) -> None:
        self.batches: list[Tensor] = []
        self.probabilities = torch.empty(0)

    def on_test_batch_end(self, *arguments: Any, **_: Any) -> None:
        self.batches.append(arguments[2])

    def on_test_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        own = torch.cat(self.batches).cpu()
        shares = [own] * trainer.world_size
        if len(shares) > 1:
            dist.all_gather_object(shares, own)
        self.probabilities = own.new_empty(sum(map(len, shares)), own.shape[1])
        for rank, share in enumerate(shares):
            self.probabilities[rank :: len(shares)] = share
