"""The Lightning Trainer of one run, set up for a study of many short ones that leave the caller's process as it was."""

import gc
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
from pytorch_lightning.strategies import DDPStrategy, SingleDeviceStrategy, Strategy
from pytorch_lightning.utilities import rank_zero_only

from kacim.training.callbacks import OwnDraws
from kacim.training.checkpoints import AtomicCheckpointIO, EpochCheckpoint
from kacim.training.hardware import Hardware

_STEPS_BETWEEN_LOGS = 10  # each entry waits for the device

# Parts of Lightning's warnings about what a study has chosen on purpose, or what its user can't change.
_NEEDLESS_WARNINGS = (
    "does not have many workers",
    "available but not used",
    "LeafSpec",
    "srun",
    "smaller than the logging interval",
    "exists and is not empty",
    "Total length of `list`",
)


class Watchers(NamedTuple):
    """The user's additions to a run."""

    callbacks: Sequence[pl.Callback] = ()
    loggers: Sequence[Logger] = ()

    def let_go_of_module(self) -> None:
        """Take back the module's methods that Lightning lends to callbacks, which would keep a finished run alive."""
        for callback in self.callbacks:
            vars(callback).pop("log", None)
            vars(callback).pop("log_dict", None)


def make_trainer(
    hardware: Hardware,
    epochs: int,
    checkpoint: EpochCheckpoint,
    saved: dict[str, Any] | None,
    callbacks: list[pl.Callback],
    watchers: Watchers,
) -> pl.Trainer:
    """Return a Trainer with the study's `callbacks` and the user's `watchers`. `saved` is what it may resume from."""
    strategy, devices = _strategy_and_devices(hardware)
    # Left to itself, a lone process inside a SLURM job takes itself for a rank.
    cluster = hardware.cluster or LightningEnvironment()

    all_callbacks = list(watchers.callbacks)
    if watchers.callbacks:
        all_callbacks.append(OwnDraws())
    all_callbacks += [*callbacks, _KeepSigterm(), checkpoint]
    is_watched = bool(watchers.callbacks or watchers.loggers)
    has_progress_bar = any(isinstance(callback, pl.callbacks.ProgressBar) for callback in watchers.callbacks)

    return pl.Trainer(
        accelerator=hardware.accelerator,
        strategy=strategy,
        devices=devices,
        num_nodes=hardware.nodes,
        precision=hardware.precision,  # type: ignore[arg-type]
        plugins=[cluster, AtomicCheckpointIO(saved)],
        default_root_dir=checkpoint.path.parent,  # in the working folder, a stale hpc_ckpt would take over the fit
        max_epochs=epochs,
        callbacks=all_callbacks,
        benchmark=hardware.accelerator == "cuda" and not hardware.deterministic,
        deterministic=True if hardware.deterministic else None,  # False would undo the caller's own choice
        use_distributed_sampler=False,
        logger=watchers.loggers or False,
        log_every_n_steps=_STEPS_BETWEEN_LOGS if is_watched else 0,
        num_sanity_val_steps=0,
        enable_progress_bar=has_progress_bar,
        enable_model_summary=False,
    )


def _strategy_and_devices(hardware: Hardware) -> tuple[Strategy, int | list[int]]:
    """Return the Trainer's `strategy` and `devices`. The latter is a count, or a list of the GPUs' indices."""
    if hardware.cluster is not None:
        return DDPStrategy(), hardware.devices
    if hardware.accelerator == "cuda":
        return StayOnDevice(hardware.device), [hardware.index]
    return StayOnDevice(hardware.device), 1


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
    """Silence Lightning's banner and tips, which would repeat for every run."""
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    earlier_levels = {logger: logger.level for logger in loggers}
    with warnings.catch_warnings():
        for phrase in _NEEDLESS_WARNINGS:
            warnings.filterwarnings("ignore", message=f".*{phrase}")
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        try:
            yield
        finally:
            for logger, level in earlier_levels.items():
                logger.setLevel(level)


@contextmanager
def isolated(hardware: Hardware) -> Iterator[None]:
    """Give a run its own threads, random numbers and choice of kernels, and put the caller's back afterwards."""
    earlier_threads = torch.get_num_threads()
    was_deterministic = torch.are_deterministic_algorithms_enabled()
    only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
    was_benchmarking = torch.backends.cudnn.benchmark
    torch.set_num_threads(hardware.threads)
    # Lightning reads the rank from SLURM's variables, and the loggers of a lone process would then stay silent.
    vars(rank_zero_only)["rank"] = hardware.cluster.global_rank() if hardware.cluster else 0
    # `Hardware.choose` starts CUDA in each process that trains. In any other, asking for its state would start it.
    uses_gpu = torch.cuda.is_initialized() if hardware.accelerator == "cuda" else hardware.accelerator == "mps"
    gpus = [hardware.device] if uses_gpu else []
    try:
        with torch.random.fork_rng(gpus, device_type=hardware.accelerator), quiet_lightning():
            yield
    finally:
        torch.set_num_threads(earlier_threads)
        torch.backends.cudnn.benchmark = was_benchmarking
        if hardware.deterministic:
            torch.use_deterministic_algorithms(was_deterministic, warn_only=only_warned)


@contextmanager
def quick_collections() -> Iterator[None]:
    """Go around a study's runs, to make the garbage collection at the start of each run quick.

    The collector then passes over the objects that exist by now, which are mostly those of the libraries.
    At the end, the last run is freed as well.
    """
    gc.freeze()
    try:
        yield
    finally:
        gc.collect()
        gc.unfreeze()
