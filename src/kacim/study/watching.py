"""The loggers and callbacks that a user adds to each run."""

import csv
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.loggers import CSVLogger, Logger, TensorBoardLogger, WandbLogger
from pytorch_lightning.utilities import rank_zero_only

from kacim.config.arms import Run
from kacim.plumbing.errors import UserError, require_extra
from kacim.training.trainer import Watchers

# Each may be one object, several, or a function that makes them for a run.
Callbacks = pl.Callback | Iterable[pl.Callback] | Callable[[Run], Any] | None
Loggers = Logger | Iterable[Logger] | Callable[[Run], Any] | None


def _csv_logger(folder: Path, name: str, first_step: int) -> Logger:
    logger = CSVLogger(folder, name, version="")
    # Lightning wipes the file of a run that resumes, so the rows before its first step are logged again.
    for row in _logged_rows(Path(logger.log_dir, "metrics.csv")):
        step = int(row.get("step", first_step))
        if step < first_step:
            logger.log_metrics(row, step)
    return logger


def _logged_rows(path: Path) -> list[dict[str, Any]]:
    """Return the filled cells of each row in a CSV logger's file, if there is one."""
    try:
        with path.open(newline="") as file:
            rows = list(csv.DictReader(file))
    except FileNotFoundError:
        return []
    return [{metric: cell for metric, cell in row.items() if cell} for row in rows]


def _tensorboard_logger(folder: Path, name: str, first_step: int) -> Logger:
    return TensorBoardLogger(folder, name, version="", default_hp_metric=False, purge_step=first_step)


def _wandb_logger(folder: Path, name: str, first_step: int) -> Logger:
    import wandb

    folder.mkdir(exist_ok=True)
    project = os.environ.get("WANDB_PROJECT", "kacim")
    study_name = folder.resolve().parent.name
    logger = WandbLogger(name, folder, project=project, group=study_name)
    try:
        _ = logger.experiment  # which starts W&B
    except wandb.Error as error:
        raise UserError(f"W&B can't start ({error}). Run `wandb login`, or set WANDB_MODE=offline.") from None
    return logger


# The choices of --logger. Each has the name of the package that it needs, and of any extra that installs it.
_NAMED_LOGGERS = {"csv": _csv_logger, "tensorboard": _tensorboard_logger, "wandb": _wandb_logger}


@dataclass
class Watching:
    """The loggers and callbacks of a study. It refuses those that can't work, and gives each run its own."""

    names: tuple[str, ...] = ()  # of --logger
    loggers: Loggers = None
    callbacks: Callbacks = None

    def __post_init__(self) -> None:
        for name in self.names:
            require_extra(name, name)
        # A generator can be read only once, and every run needs what it yields.
        if not callable(self.loggers):
            self.loggers = _as_list(self.loggers)
        if not callable(self.callbacks):
            self.callbacks = _as_list(self.callbacks)
            _refuse_shared_state(self.callbacks)

    @property
    def is_used(self) -> bool:
        return bool(self.names or self.loggers or self.callbacks)

    @contextmanager
    def __call__(self, run: Run, folder: Path, settings: Mapping[str, Any], first_step: int) -> Iterator[Watchers]:
        """Yield the watchers of a run that starts at `first_step`. Named loggers write under `folder`."""
        callbacks = _for_run(self.callbacks, run)
        loggers = _for_run(self.loggers, run)
        loggers += [_NAMED_LOGGERS[name](folder, run.name, first_step) for name in self.names]
        for logger in loggers:
            logger.log_hyperparams(dict(settings))
        try:
            yield Watchers(callbacks, loggers)
        finally:
            for logger in loggers:
                if isinstance(logger, WandbLogger):  # or the next run would be logged into this one
                    rank_zero_only(logger.experiment.finish)()


def _refuse_shared_state(callbacks: Iterable[pl.Callback]) -> None:
    """Refuse a callback that keeps state, among those that all runs would share."""
    for callback in callbacks:
        if callback.state_dict():
            name = type(callback).__name__
            raise UserError(
                f"One {name} would carry its state from run to run. Make one for each: "
                f"callbacks=lambda run: [{name}(…)]."
            )


def _for_run(watchers: Callbacks | Loggers, run: Run) -> list[Any]:
    """Return a new list of the run's callbacks or loggers, in whichever form the user gave them."""
    return _as_list(watchers(run) if callable(watchers) else watchers)


def _as_list(watchers: Any) -> list[Any]:
    if not watchers:
        return []
    if isinstance(watchers, Iterable):
        return list(watchers)
    return [watchers]
