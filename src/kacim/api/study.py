"""A study and its report from Python."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from kacim.config import load_settings
from kacim.report.build import build_report
from kacim.study import runner
from kacim.study.watching import Callbacks, Loggers
from kacim.tables.writing import read_back
from kacim.training.cluster import is_first_rank


@dataclass(frozen=True)
class StudyResults:
    """A results folder with its report."""

    path: Path

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", Path(self.path).expanduser())  # it may be given as text

    @property
    def runs(self) -> pd.DataFrame:
        """The content of runs.csv: a row for each run, with `arm`, `seed`, `status` and the metrics."""
        return read_back(self.path / "runs.csv", text_columns=["arm", "left_out"])  # a site may be called 1

    @property
    def summary(self) -> dict[str, Any]:
        """The content of summary.json: means, paired differences, verdicts and warnings."""
        return dict(json.loads((self.path / "summary.json").read_bytes()))


def run_study(
    config: str | Path | None = None,
    *,
    callbacks: Callbacks = None,
    logger: str | Loggers = None,
    **settings: Any,
) -> StudyResults:
    """Do the runs that the results folder lacks and write its report, as `kacim train` does.

    Callbacks and loggers see each run's training and test, but not the trials of `tune`. With several `devices`
    they act in other processes, and the script needs an `if __name__ == "__main__":` guard.

    Args:
        config: A YAML file or a preset, which `settings` override.
        callbacks: A function from a run, which has `seed`, `arm.name` and `name`, to its Lightning callbacks.
            Callbacks with no `state_dict` may be given as a list, which all runs then share.
        logger: "csv", "tensorboard" or "wandb", a function from a run to its Lightning logger, or one logger.
        **settings: The flags of `kacim train`, such as `data`, `runs` and `out`. For λ, `lam` or `lambdas`.
            A DataFrame serves wherever a table does.

    Raises:
        ValueError: A mistake in the settings or the data. The message has the remedy.
    """
    loggers: Any = logger
    if _is_by_name(logger):
        settings["logger"] = logger  # as --logger
        loggers = None
    study_settings = load_settings(config, **settings)
    results = runner.run_study(study_settings, callbacks=callbacks, loggers=loggers)
    if is_first_rank(study_settings):
        build_report(results)
    return StudyResults(results.path)


def _is_by_name(logger: str | Loggers) -> bool:
    """Return whether `logger` is a name such as "csv", or a list of names."""
    return isinstance(logger, Sequence) and all(isinstance(name, str) for name in logger)
