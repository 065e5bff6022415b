"""From a planned run to its files: tune it, fit it and save it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kacim.config.arms import Run
from kacim.config.settings import SPECS, Recipe
from kacim.plumbing import checksums
from kacim.regularizers.registry import find_regularizer
from kacim.results import migrations
from kacim.results.folder import CURVES, ResultsFolder
from kacim.results.records import RunRecord, short_hash
from kacim.scoring.metrics import METRICS, metric_values
from kacim.study.arms import choices_of
from kacim.study.run_model import model_of_run
from kacim.study.watching import Watching
from kacim.training.checkpoints import remove_checkpoints
from kacim.training.cluster import from_first_rank
from kacim.training.fit import RunResult, RunSpec, fit
from kacim.training.workspace import Workspace

OnProgress = Callable[[float], None]  # gets the share of the work that is done


class _Trial(NamedTuple):
    """The outcome of training with one of a tuned arm's values."""

    score: float | None  # on validation images; None if the trial failed
    seconds: float


@dataclass(frozen=True)
class _Fits:
    """The fits that make up one run, numbered from 0: a trial for each value that it tunes among, then the run."""

    stem: Path  # of the files that let a killed run go on
    count: int
    on_run_progress: OnProgress

    @property
    def trials_file(self) -> Path:
        return self.stem.with_suffix(".json")

    def checkpoint(self, number: int) -> Path:
        return self.stem.with_name(f"{self.stem.name}-{number}.ckpt")

    def on_progress(self, number: int) -> OnProgress:
        """Return a function that reports one fit's progress as a share of the whole run."""
        return lambda share: self.on_run_progress((number + share) / self.count)


@dataclass(frozen=True)
class Executor:
    """All that a process needs to do any run of a study."""

    workspace: Workspace
    recipe: Recipe
    results: ResultsFolder
    save_models: bool
    watching: Watching

    def spec(self, run: Run, choice: dict[str, Any]) -> RunSpec:
        """Return how the run trains, with any tuned setting fixed as in `choice`."""
        arm = run.arm.choosing(choice)
        changes = {"remedy": "none", **arm.overrides}  # --remedy adds an arm, and leaves the others alone
        regularizer = find_regularizer(arm.regularizer)
        if regularizer.is_kappa:
            # The study has given notice of the settings that this term ignores, and the classifier would refuse them.
            changes |= {name: SPECS[name].default for name in regularizer.ignores(arm.options)}
        recipe = replace(self.recipe, **changes)
        return RunSpec(run.seed, self.workspace.split(run.seed), recipe, arm.regularizer, arm.weight, arm.options)

    def prepare(self) -> None:
        """Do on this process's device what all runs share, so that it counts in no run's seconds."""
        if self.recipe.freeze:
            _ = self.workspace.features  # one process encodes the images, and the others read its cache

    def __call__(self, run: Run, on_progress: OnProgress) -> RunRecord:
        """Do the run, save its files and return its record."""
        choices = choices_of(run.arm)
        fits = _Fits(self._checkpoint_stem(run), len(choices) + 1, on_progress)
        trials = self._trials(run, choices, fits)
        choice = _best_choice(choices, trials)

        spec = self.spec(run, choice)
        watch = partial(self.watching, run, self.results.path / "logs", self._logged_settings(run, choice))
        last = len(choices)
        result = fit(spec, self.workspace, fits.checkpoint(last), fits.on_progress(last), watch)

        record = self._record(run, spec, result, trials, choice)
        if self.workspace.hardware.is_global_zero:
            self._save(record, spec, result)
            remove_checkpoints(self.results.path / run.folder)
        return record

    def _checkpoint_stem(self, run: Run) -> Path:
        """Return a name that holds a hash of all that decides the run, so that no other run resumes from its files."""
        hardware = self.workspace.hardware
        identity = [self.results.study.identity, run.as_json(), hardware.precision, hardware.ranks]
        return self.results.path / run.folder / f"checkpoint-{short_hash(identity)}"

    def _trials(self, run: Run, choices: list[dict[str, Any]], fits: _Fits) -> list[_Trial]:
        """Return a trial of each choice. Each is noted in a file as it ends, so that a killed run skips it."""
        hardware = self.workspace.hardware
        trials = from_first_rank(_noted_trials(fits.trials_file), hardware.cluster)
        for number in range(len(trials), len(choices)):
            trials.append(self._trial(self.spec(run, choices[number]), fits, number))
            if hardware.is_global_zero:
                checksums.write_checked_json(fits.trials_file, {"trials": trials})
        return trials

    def _trial(self, spec: RunSpec, fits: _Fits, number: int) -> _Trial:
        """Train with a validation part of the training side in place of the test side, and return the score there."""
        workspace = self.workspace
        split = workspace.with_validation(spec.split, spec.seed)
        # The trial is scored after each epoch only if the run itself is.
        split = replace(split, test=split.validation, validation=spec.split.validation)
        result = fit(replace(spec, split=split), workspace, fits.checkpoint(number), fits.on_progress(number))
        if result.predictions is None:
            return _Trial(None, result.seconds)
        metric = METRICS[self.results.study.primary]
        return _Trial(metric.compute(result.predictions), result.seconds)

    def _logged_settings(self, run: Run, choice: dict[str, Any]) -> dict[str, Any]:
        """Return the hyperparameters that loggers get: the study's settings, with the arm's in their place."""
        arm = run.arm.choosing(choice)
        return self.results.study.identity | arm.overrides | run.as_json() | {"lambda": arm.weight}

    def _record(
        self, run: Run, spec: RunSpec, result: RunResult, trials: list[_Trial], choice: dict[str, Any]
    ) -> RunRecord:
        study = self.results.study
        metrics = {}
        confusion = []
        if result.predictions is not None:
            metrics = metric_values(result.predictions, study.data.positive is not None, main_only=True)
            confusion = result.predictions.confusion.tolist()
        seconds = result.seconds + sum(trial.seconds for trial in trials)
        return RunRecord(
            run,
            result.failure,
            settings=study.identity,
            n_train=len(spec.split.train),
            n_test=len(spec.split.test),
            steps=len(result.model.history),
            seconds=round(seconds, 3),
            metrics=metrics,
            confusion=confusion,
            train_counts=result.model.hparams["class_counts"],
            environment=self.workspace.hardware.environment(),
            validation=[trial.score for trial in trials],
            choice=choice,
            n_validation=len(spec.split.validation),
            n_dropped=spec.split.dropped,
            n_remembered=spec.split.remembered,
            left_out=spec.split.left_out,
            by_epoch=result.by_epoch,
            best_epoch=result.best_epoch,
        )

    def _save(self, record: RunRecord, spec: RunSpec, result: RunResult) -> None:
        curves = dict(zip(CURVES, result.model.history.T.tolist(), strict=True))
        model_file = None
        if self.save_models and record.finished:
            model_file = partial(model_of_run, self.workspace, self.results.study, spec, result, record)
        self.results.save(record, curves, result.predictions, model_file, validation=result.validation_predictions)


def _best_choice(choices: list[dict[str, Any]], trials: list[_Trial]) -> dict[str, Any]:
    """Return the choice with the best score, the first of them in a tie. With no choices it is empty."""
    if not choices:
        return {}
    trial_scores = [trial.score or 0 for trial in trials]  # a failed trial loses
    return choices[int(np.argmax(trial_scores))]


def _noted_trials(file: Path) -> list[_Trial]:
    """Return the trials that an earlier attempt finished. If their file is damaged there are none, so all are done."""
    try:
        noted = checksums.read_checked_json(file)["trials"]
    except (FileNotFoundError, checksums.Damaged):
        noted = migrations.trials_of_format_1(file)
    return [_Trial(score, seconds) for score, seconds in noted]
