"""The loggers and callbacks that a user adds to each run."""

import csv
import importlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.loggers import CSVLogger, Logger, TensorBoardLogger, WandbLogger
from pytorch_lightning.utilities import rank_zero_only

from kacim.config.arms import Run
from kacim.plumbing.errors import UserError
from kacim.training.trainer import Watchers

Callbacks = pl.Callback | Iterable[pl.Callback] | Callable[[Run], Any] | None
Loggers = Logger | Iterable[Logger] | Callable[[Run], Any] | None


def _csv(folder: Path, name: str, step: int) -> Logger:
    """Lightning wipes the file of a run that resumes, so the rows before `step` are logged again."""
    logger = CSVLogger(folder, name, version="")
    rows: list[dict[str, Any]] = []
    with suppress(FileNotFoundError), Path(logger.log_dir, "metrics.csv").open(newline="") as file:
        rows = [{key: text for key, text in row.items() if text} for row in csv.DictReader(file)]
    for row in rows:
        if (logged_at := int(row.get("step", step))) < step:
            logger.log_metrics(row, logged_at)
    return logger


def _tensorboard(folder: Path, name: str, step: int) -> Logger:
    return TensorBoardLogger(folder, name, version="", default_hp_metric=False, purge_step=step)


def _wandb(folder: Path, name: str, step: int) -> Logger:
    import wandb

    folder.mkdir(exist_ok=True)
    logger = WandbLogger(
        name, folder, project=os.environ.get("WANDB_PROJECT", "kacim"), group=folder.resolve().parent.name
    )
    try:
        _ = logger.experiment
    except wandb.Error as error:
        raise UserError(f"W&B can't start ({error}). Run `wandb login`, or set WANDB_MODE=offline.") from None
    return logger


_LOGGERS = {"csv": _csv, "tensorboard": _tensorboard, "wandb": _wandb}  # each has the name of its package


@dataclass(frozen=True)
class Watching:
    names: tuple[str, ...] = ()  # of --logger
    loggers: Loggers = None
    callbacks: Callbacks = None

    def __post_init__(self) -> None:
        for name in self.names:
            try:
                importlib.import_module(name)
            except ImportError:
                raise UserError(f"--logger {name} is not installed. Run `pip install {name}`.") from None
        for callback in [] if callable(self.callbacks) else _listed(self.callbacks):
            if callback.state_dict():
                raise UserError(
                    f"One {type(callback).__name__} would carry its state from run to run. Make one for each: "
                    f"callbacks=lambda run: [{type(callback).__name__}(…)]."
                )

    @contextmanager
    def __call__(self, run: Run, folder: Path, settings: Mapping[str, Any], step: int) -> Iterator[Watchers]:
        """For a run that starts at `step`. Named loggers write under `folder`."""
        own = [_listed(given(run) if callable(given) else given) for given in (self.callbacks, self.loggers)]
        callbacks, loggers = own[0], own[1] + [_LOGGERS[name](folder, run.name, step) for name in self.names]
        for logger in loggers:
            logger.log_hyperparams(dict(settings))
        try:
            yield Watchers(callbacks, loggers)
        finally:
            for logger in loggers:
                if isinstance(logger, WandbLogger):  # or the next run would be logged into this one
                    rank_zero_only(logger.experiment.finish)()


def _listed(given: Any) -> list[Any]:
    return [] if not given else list(given) if isinstance(given, Iterable) else [given]
