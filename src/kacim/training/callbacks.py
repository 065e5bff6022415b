"""What a study adds to each run's Trainer."""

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
