"""From a planned run to its files: tune it, fit it and save it."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from kacim.config.arms import Run
from kacim.config.settings import SPECS, Recipe
from kacim.data.splits import with_validation
from kacim.plumbing import checksums
from kacim.regularizers.registry import find_regularizer
from kacim.results.folder import CURVES, ResultsFolder
from kacim.results.metrics import METRICS, scores
from kacim.results.records import RunRecord, short_hash
from kacim.study.watching import Watching
from kacim.training.checkpoints import remove_checkpoints
from kacim.training.classifier import KacIMClassifier
from kacim.training.cluster import from_first_rank
from kacim.training.fit import RunResult, RunSpec, fit
from kacim.training.model_file import ModelCard, model_bytes
from kacim.training.workspace import Workspace

OnProgress = Callable[[float], None]


@dataclass(frozen=True)
class Executor:
    """All that a process needs to do any run of a study."""

    workspace: Workspace
    recipe: Recipe
    results: ResultsFolder
    save_models: bool
    watching: Watching

    def spec(self, run: Run, choice: dict[str, Any]) -> RunSpec:
        arm = run.arm.choosing(choice)
        entry = find_regularizer(arm.regularizer)
        unused = {name: SPECS[name].default for name in entry.ignores(arm.options) if entry.is_kappa}
        recipe = replace(replace(self.recipe, remedy="none"), **arm.overrides | unused)  # --remedy is an arm
        return RunSpec(run.seed, self.workspace.split(run.seed), recipe, arm.regularizer, arm.weight, arm.options)

    def __call__(self, run: Run, on_progress: OnProgress) -> RunRecord:
        hardware, study, folder = self.workspace.hardware, self.results.study, self.results.path / run.folder
        # No other run may resume from its files.
        stem = folder / f"checkpoint-{short_hash([study.settings, run.as_json(), hardware.precision, hardware.ranks])}"
        choices = [{key: value} for key, values in run.arm.grid.items() for value in values]

        def fit_part(spec: RunSpec, part: int, *watch: Any) -> RunResult:
            path = stem.with_name(f"{stem.name}-{part}.ckpt")
            return fit(
                spec, self.workspace, path, lambda share: on_progress((part + share) / (len(choices) + 1)), *watch
            )

        trials = self._trials([self.spec(run, choice) for choice in choices], fit_part, stem.with_suffix(".json"))
        choice = choices[int(np.argmax([auroc or 0 for auroc, _ in trials]))] if choices else {}
        spec = self.spec(run, choice)
        logged = study.settings | run.arm.choosing(choice).overrides | run.as_json() | {"lambda": spec.lam}
        result = fit_part(spec, len(choices), partial(self.watching, run, self.results.path / "logs", logged))
        model, tested = result.model, result.predictions
        record = RunRecord(
            run,
            result.status,
            settings=study.settings,
            n_train=len(spec.split.train),
            n_test=len(spec.split.test),
            steps=len(model.history),
            seconds=round(result.seconds + sum(seconds for _, seconds in trials), 3),
            metrics=scores(tested, study.data.positive is not None, main_only=True) if tested else {},
            confusion=tested.confusion.tolist() if tested else [],
            train_counts=model.hparams["class_counts"],
            environment=hardware.environment(),
            validation=[auroc for auroc, _ in trials],
            choice=choice,
            n_validation=len(spec.split.validation),
            n_dropped=spec.split.dropped,
            left_out=spec.split.left_out,
            by_epoch=result.by_epoch,
            best_epoch=result.best_epoch,
        )
        if hardware.is_global_zero:
            saved = (
                partial(self._model_file, model, spec.recipe, record) if self.save_models and record.finished else None
            )
            self.results.save(record, dict(zip(CURVES, model.history.T.tolist(), strict=True)), tested, saved)
            remove_checkpoints(folder)
        return record

    def _trials(
        self, specs: list[RunSpec], fit_part: Callable[[RunSpec, int], RunResult], notes: Path
    ) -> list[tuple[float | None, float]]:
        """Each spec's score on a validation part of the training side, and its seconds. `notes` outlives a kill."""
        workspace, hardware = self.workspace, self.workspace.hardware
        trials = from_first_rank(_noted_trials(notes), hardware.cluster)
        for part, spec in list(enumerate(specs))[len(trials) :]:
            groups, share = workspace.store.catalog.groups, workspace.data.validation_fraction
            split = with_validation(spec.split, groups, share, spec.seed)
            trial = replace(split, test=split.validation, validation=spec.split.validation)
            result = fit_part(replace(spec, split=trial), part)
            trials.append(
                (
                    METRICS[self.results.study.primary].compute(result.predictions) if result.predictions else None,
                    result.seconds,
                )
            )
            if hardware.is_global_zero:
                checksums.write_checked_json(notes, {"trials": trials})
        return trials

    def _model_file(self, model: KacIMClassifier, recipe: Recipe, record: RunRecord) -> bytes:
        encoder, hardware = self.workspace.encoder, self.workspace.hardware
        card = ModelCard(
            encoder=encoder.name,
            encoder_options=encoder.options,
            head=recipe.head,
            feature_width=self.workspace.bottleneck_width(recipe),
            classes=self.results.classes,
            image_size=recipe.image_size,
            mean=list(encoder.mean),
            std=list(encoder.std),
            test_flips=recipe.test_flips,
            accelerator=hardware.accelerator,
            precision=hardware.precision,
            origin=record.run.as_json() | {"choice": record.choice, "settings": record.settings},
            frozen_width=self.workspace.features.shape[1] if recipe.freeze else None,
        )
        if recipe.freeze:
            return model_bytes(encoder.load(0), model.encoder, model.head, card)
        return model_bytes(model.encoder, None, model.head, card)


def _noted_trials(notes: Path) -> list[Any]:
    """None if the file is damaged, so that they are done again."""
    with suppress(FileNotFoundError, ValueError):
        noted = json.loads(notes.read_bytes())
        return (
            noted if isinstance(noted, list) else list(checksums.read_checked_json(notes)["trials"])
        )  # format 1 is a list
    return []
