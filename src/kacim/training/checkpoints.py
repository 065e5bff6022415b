"""A run's checkpoint: writing it, and resuming from it.

It is taken only at the end of an epoch, because a resume in mid-epoch would replay the wrong images.
"""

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
from kacim.results import migrations
from kacim.results.folder import CURVES

log = logging.getLogger(__name__)

_HASH_PATTERN = "[0-9a-f]" * 8
_CHECKPOINT_FILES = f"checkpoint-{_HASH_PATTERN}[-.]*"


class EpochCheckpoint(pl.callbacks.Checkpoint):
    """Saves to `path` after an epoch, once `interval` seconds of work would otherwise be lost. Stops a diverged run."""

    def __init__(self, path: Path, interval: float) -> None:
        self.path = path
        self.interval = interval
        self._started_at = time.monotonic()
        self._saved_at = self._started_at

    @property
    def seconds(self) -> float:
        """The run's time so far, with that of the epochs which it resumed from."""
        return time.monotonic() - self._started_at

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": self.seconds}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._started_at -= state_dict["seconds"]

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        migrations.move_schedule_to_step(trainer)

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if first_bad_step(pl_module) is not None:
            trainer.should_stop = True
        unsaved_seconds = time.monotonic() - self._saved_at
        is_due = unsaved_seconds >= self.interval and not trainer.should_stop
        if trainer.strategy.broadcast(is_due):  # the ranks' clocks differ, so the first rank decides
            trainer.save_checkpoint(self.path, weights_only=False)
            self._saved_at = time.monotonic()


def first_bad_step(model: Any) -> int | None:
    """Return the first step, counted from 1, whose loss was not finite, or None if there is none."""
    losses = model.history[:, CURVES.index("loss")]
    bad_steps = torch.nonzero(~losses.isfinite())
    return int(bad_steps[0]) + 1 if len(bad_steps) else None


class AtomicCheckpointIO(TorchCheckpointIO):
    """Writes a checkpoint whole or not at all. Lightning's writer may copy it from the temporary folder.

    A run resumes from the `saved` that was checked: another process may have replaced or deleted the file since.
    """

    def __init__(self, saved: dict[str, Any] | None) -> None:
        self.saved = saved

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        content = io.BytesIO()  # or torch would report a full disk as a RuntimeError
        torch.save(checkpoint, content)
        atomic.write_bytes(Path(path), content.getbuffer())

    def load_checkpoint(self, path: Any, *arguments: Any, **keywords: Any) -> dict[str, Any]:
        saved = self.saved
        self.saved = None
        return saved or super().load_checkpoint(path, *arguments, **keywords)


def read_checkpoint(path: Path) -> dict[str, Any] | None:
    """Return the checkpoint at `path`, or None if it is absent or damaged."""
    try:
        content = io.BytesIO(path.read_bytes())
        # It is a zip file, with a CRC for each part that torch itself never checks.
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


def remove_checkpoints(folder: Path) -> None:
    """Delete a run's checkpoints, with any that a killed process left half written."""
    atomic.remove_abandoned(folder, _CHECKPOINT_FILES)
    for path in folder.glob(_CHECKPOINT_FILES):
        path.unlink(missing_ok=True)
