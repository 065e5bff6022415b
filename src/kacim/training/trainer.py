"""The Lightning Trainer of one run, set up for a study of many short ones."""

import logging
import signal
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import pytorch_lightning as pl
import torch
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import DDPStrategy, SingleDeviceStrategy
from pytorch_lightning.utilities import rank_zero_only

from kacim.training.callbacks import OwnDraws
from kacim.training.checkpoints import AtomicCheckpointIO, EpochCheckpoint
from kacim.training.hardware import Hardware

_NO_MATTER = ("smaller than the logging interval", "exists and is not empty", "Total length of `list`")
_LOG_EVERY = 10  # steps; each entry waits for the device


class Watchers(NamedTuple):
    """The user's additions to a run."""

    callbacks: Sequence[pl.Callback] = ()
    loggers: Sequence[Logger] = ()


def make_trainer(
    hardware: Hardware,
    epochs: int,
    checkpoint: EpochCheckpoint,
    saved: dict[str, Any] | None,
    callbacks: list[pl.Callback],
    watchers: Watchers,
) -> pl.Trainer:
    ddp = hardware.cluster is not None
    return pl.Trainer(
        accelerator=hardware.accelerator,
        strategy=DDPStrategy() if ddp else StayOnDevice(hardware.device),
        devices=hardware.devices if ddp else [hardware.index] if hardware.accelerator == "cuda" else 1,
        num_nodes=hardware.nodes,
        precision=hardware.precision,  # type: ignore[arg-type]
        # Left to itself, a lone process inside a SLURM job takes itself for a rank.
        plugins=[hardware.cluster or LightningEnvironment(), AtomicCheckpointIO(saved)],
        default_root_dir=checkpoint.path.parent,  # in the working folder, a stale hpc_ckpt would take over the fit
        max_epochs=epochs,
        callbacks=[
            *watchers.callbacks,
            *[OwnDraws()] * bool(watchers.callbacks),
            *callbacks,
            _KeepSigterm(),
            checkpoint,
        ],
        benchmark=hardware.accelerator == "cuda" and not hardware.deterministic,
        deterministic=hardware.deterministic or None,
        use_distributed_sampler=False,
        logger=watchers.loggers or False,
        log_every_n_steps=_LOG_EVERY if any(watchers) else 0,
        num_sanity_val_steps=0,
        enable_progress_bar=any(isinstance(each, pl.callbacks.ProgressBar) for each in watchers.callbacks),
        enable_model_summary=False,
    )


class StayOnDevice(SingleDeviceStrategy):
    """Leaves the module on the device for the test, and the allocator's memory for the next run."""

    def teardown(self) -> None:
        self.precision_plugin.teardown()


class _KeepSigterm(pl.Callback):
    """Puts the process's own handler back. Lightning's exits with 0, and under DDP it waits for other ranks."""

    def __init__(self) -> None:
        self.handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if self.handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self.handler)

    on_test_start = on_train_start


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Lightning's banner and tips would repeat for every run."""
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        for advice in ("does not have many workers", "available but not used", "LeafSpec", "srun", *_NO_MATTER):
            warnings.filterwarnings("ignore", message=f".*{advice}")
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        try:
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)


@contextmanager
def isolated(hardware: Hardware) -> Iterator[None]:
    """The run's threads and random numbers, with the caller's put back afterwards."""
    before, strict = torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()
    torch.set_num_threads(hardware.threads)
    # Lightning reads it from SLURM's variables, and the loggers of a lone process would then stay silent.
    vars(rank_zero_only)["rank"] = hardware.cluster.global_rank() if hardware.cluster else 0
    try:
        with torch.random.fork_rng(devices=[]), quiet_lightning():
            yield
    finally:
        torch.set_num_threads(before)
        if hardware.deterministic:
            torch.use_deterministic_algorithms(strict)
