"""A run's checkpoint, taken only at the end of an epoch: a resume in mid-epoch would replay the wrong images."""

import io
import logging
import pickle
import time
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.io import TorchCheckpointIO

from kacim import atomic

log = logging.getLogger(__name__)


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own writer goes through the temporary folder, from where a move may be a copy."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        content = io.BytesIO()  # or torch would report a full disk as a RuntimeError
        torch.save(checkpoint, content)
        with atomic.new_file(Path(path)) as draft:
            draft.write_bytes(content.getbuffer())


class EpochCheckpoint(pl.callbacks.Checkpoint):
    """Saves to `path` after an epoch, once `interval` seconds of work would otherwise be lost. Stops a diverged run."""

    def __init__(self, path: Path, interval: float) -> None:
        self.path = path
        self.interval = interval
        self._started = self._saved = time.monotonic()

    @property
    def seconds(self) -> float:
        """The run's time so far, with that of the epochs which it resumed from."""
        return time.monotonic() - self._started

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": self.seconds}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._started -= state_dict["seconds"]

    def saved_step(self) -> int:
        """The step to go on from: 0 without a usable checkpoint."""
        if not self.path.exists():
            return 0
        try:
            saved = torch.load(self.path, "cpu", weights_only=True, mmap=True)
            epoch, step = saved["epoch"], int(saved["global_step"])
        except (RuntimeError, OSError, ValueError, EOFError, KeyError, pickle.UnpicklingError):
            log.warning("%s is damaged, so the run starts again.", self.path)
            return 0
        log.info("Resuming %s after epoch %d.", self.path.parent.name, epoch + 1)
        return step

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        """Format 1 has no scheduler's state, but that follows from the step."""
        scheduler: Any = trainer.lr_scheduler_configs[0].scheduler
        scheduler.last_epoch = step = trainer.global_step
        scheduler.optimizer.param_groups[0]["lr"] = scheduler.base_lrs[0] * scheduler.lr_lambdas[0](step)

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        trainer.should_stop |= bool(first_bad_step(pl_module))
        due = time.monotonic() - self._saved >= self.interval and not trainer.should_stop
        if trainer.strategy.broadcast(due):
            trainer.save_checkpoint(self.path, weights_only=False)
            self._saved = time.monotonic()


def first_bad_step(model: Any) -> int | None:
    """The first step, counted from 1, whose loss was not finite."""
    bad = torch.nonzero(~model.history[:, 0].isfinite())
    return int(bad[0]) + 1 if len(bad) else None


def remove_checkpoints(folder: Path) -> None:
    """Delete a run's checkpoints, with any that a killed process left half written."""
    for path in folder.glob("*checkpoint-*"):
        path.unlink(missing_ok=True)
