"""A run's checkpoint, taken only at the end of an epoch: a resume in mid-epoch would replay the wrong images."""

import io
import logging
import time
import zipfile
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.io import TorchCheckpointIO

from kacim.plumbing import atomic
from kacim.plumbing.checksums import check_zip

log = logging.getLogger(__name__)


def read_checkpoint(path: Path) -> dict[str, Any] | None:
    """None if it is absent or damaged. It is a zip file, with a CRC for each part that torch itself never checks."""
    try:
        content = io.BytesIO(path.read_bytes())
        check_zip(zipfile.ZipFile(content), content=True)
        content.seek(0)
        saved = torch.load(content, "cpu", weights_only=True)
        log.info("Resuming %s after epoch %d.", path.parent.name, saved["epoch"] + 1)
        return dict(saved)
    except FileNotFoundError:
        return None
    except Exception:  # the readers of zip and pickle raise errors of many kinds
        log.warning("%s is damaged, so the run starts again.", path)
        return None


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own writer goes through the temporary folder, from where a move may be a copy.

    A run resumes from the `saved` that was checked: another process may have replaced or deleted the file since.
    """

    def __init__(self, saved: dict[str, Any] | None) -> None:
        self.saved = saved

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        content = io.BytesIO()  # or torch would report a full disk as a RuntimeError
        torch.save(checkpoint, content)
        atomic.write_bytes(Path(path), content.getbuffer())

    def load_checkpoint(self, path: Any, *arguments: Any, **keywords: Any) -> dict[str, Any]:
        saved, self.saved = self.saved, None
        return saved or super().load_checkpoint(path, *arguments, **keywords)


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
    pattern = f"checkpoint-{'[0-9a-f]' * 8}[-.]*"
    atomic.remove_abandoned(folder, pattern)
    for path in folder.glob(pattern):
        path.unlink(missing_ok=True)
