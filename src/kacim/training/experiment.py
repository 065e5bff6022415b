"""A study's data and model, set up once, and one run on them."""

import json
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from timm.layers import convert_sync_batchnorm

from kacim import atomic
from kacim.config import REGULARIZERS, Settings, shared_settings
from kacim.data.batches import steps_per_epoch
from kacim.data.datamodule import ImageDataModule
from kacim.data.splits import validation_split
from kacim.errors import UserError
from kacim.results import (
    CURVES,
    FINISHED,
    MODEL_FILE,
    Arm,
    Predictions,
    ResultsFolder,
    Run,
    RunRecord,
    Study,
    short_hash,
)
from kacim.training.checkpoints import EpochCheckpoint, remove_checkpoints
from kacim.training.classifier import Classifier
from kacim.training.cluster import from_first_rank
from kacim.training.encoder import EncoderSource
from kacim.training.hardware import Hardware
from kacim.training.model_file import ModelCard, save_model
from kacim.training.scores import confusion_counts, scores
from kacim.training.terms import regularizers
from kacim.training.trainer import Progress, make_trainer, quiet_lightning


class Experiment:
    def __init__(self, settings: Settings, hardware: Hardware | None = None) -> None:
        self.settings = settings
        self.hardware = hardware or Hardware.choose(settings)
        self.encoder = EncoderSource(settings)
        self.data = ImageDataModule(
            replace(settings, threads=self.hardware.threads), self.encoder.mean, self.encoder.std
        )
        if (batch := min(settings.batch_size, len(self.data.split.train))) < 2 * self.hardware.ranks:
            raise UserError(
                f"A batch of {batch} images is too small for {self.hardware.ranks} ranks: BatchNorm needs two on "
                "each. Raise --batch-size, which counts the images of all ranks, or use fewer devices."
            )
        catalog = self.data.catalog
        tested = np.flatnonzero(catalog.fixed_test)
        shared = shared_settings(settings) | {
            "encoder": self.encoder.name,
            "weights": self.encoder.weights_identity(),
            "data": catalog.fingerprint(np.flatnonzero(~catalog.fixed_test)),
            "test_data": catalog.fingerprint(tested) if len(tested) else None,
        }
        self.study = Study(shared, catalog.description)
        self._start: dict[str, torch.Tensor] = {}

    @cached_property
    def model(self) -> Classifier:
        """First use fetches the weights."""
        with torch.random.fork_rng(devices=[]):
            encoder = self.encoder.load()
            self._start = {name: values.clone() for name, values in encoder.state_dict().items()}
            classes = len(self.study.data.classes)
            model = Classifier(encoder, self.encoder.feature_width(encoder), classes, self.settings)
        # Lightning's own conversion drops the activation from timm's fused BatchNorm layers.
        return convert_sync_batchnorm(model) if self.hardware.ddp and self.hardware.accelerator == "cuda" else model

    def __getstate__(self) -> dict[str, Any]:
        """A worker gets the catalog, and loads a model of its own."""
        return {key: value for key, value in vars(self).items() if key != "model"} | {"_start": {}}

    def steps(self) -> int:
        """Training steps in a run of the baseline on the current split."""
        return self.settings.epochs * steps_per_epoch(len(self.data.split.train), self.settings.batch_size)

    def check(self, arms: Iterable[Arm]) -> None:
        """Refuse a regulariser that can't be made, before any run."""
        for arm in arms:
            if arm.options or arm.regularizer not in ("none", *REGULARIZERS):
                regularizers(arm, self.model.widths, self.settings, 0)

    def run(self, run: Run, results: ResultsFolder, on_progress: Callable[[float], None]) -> RunRecord:
        """Train, test and save one run. `on_progress` gets the share of it that is done."""
        hardware, model, data = self.hardware, self.model, self.data
        data.use_seed(run.seed)
        folder = results.path / run.folder
        # No other run may resume from its files.
        name = short_hash([self.study.settings, run.as_json(), hardware.precision, hardware.ranks])
        stem = folder / f"checkpoint-{name}"
        choices = [{key: value} for key, values in run.arm.grid.items() for value in values]

        def fit(arm: Arm, part: int) -> float:
            path = stem.with_name(f"{stem.name}-{part}.ckpt")
            return self._fit(Run(arm, run.seed), path, lambda share: on_progress((part + share) / (len(choices) + 1)))

        trials = self._trials(run, choices, fit, stem.with_suffix(".json"))
        validation = [auroc for auroc, _ in trials]
        choice = choices[int(np.argmax([auroc or 0 for auroc in validation]))] if choices else {}
        seconds = fit(run.arm.choosing(choice), len(choices)) + sum(seconds for _, seconds in trials)
        outcome, predictions = self._outcome()
        record = RunRecord(
            run,
            settings=self.study.settings,
            n_train=len(data.split.train),
            n_test=len(data.split.test),
            steps=len(model.history),
            seconds=round(seconds, 3),
            train_counts=data.train_counts(),
            environment=hardware.environment(),
            validation=validation,
            choice=choice,
            **outcome,
        )
        if hardware.leads:
            if self.settings.save_models and record.finished:
                save_model(folder / MODEL_FILE, model.encoder, model.head, self._card(record))
            results.save(record, dict(zip(CURVES, model.history.T.tolist(), strict=True)), predictions)
            remove_checkpoints(folder)
        return record

    def _trials(
        self, run: Run, choices: list[dict[str, Any]], fit: Callable[[Arm, int], float], notes: Path
    ) -> list[tuple[float | None, float]]:
        """Each choice's AUROC on a validation part of the training side, and its seconds. `notes` outlives a kill."""
        if not choices:
            return []
        hardware, data = self.hardware, self.data
        noted = json.loads(notes.read_bytes()) if hardware.leads and notes.exists() else []
        trials, whole = from_first_rank(noted, hardware.cluster), data.split
        data.split = validation_split(whole, data.catalog.groups, self.settings.validation_fraction, run.seed)
        for part in range(len(trials), len(choices)):
            seconds = fit(run.arm.choosing(choices[part]), part)
            trials.append((self._outcome()[0].get("metrics", {}).get("auroc"), seconds))
            if hardware.leads:
                atomic.write_json(notes, trials)
        data.split = whole
        return trials

    def _fit(self, run: Run, path: Path, on_progress: Callable[[float], None]) -> float:
        """Train and test on the current split, from the checkpoint in `path` if there is one. Returns the seconds."""
        hardware, model, data = self.hardware, self.model, self.data
        data.settings = settings = replace(self.settings, threads=hardware.threads, **run.arm.overrides)
        checkpoint = EpochCheckpoint(path, settings.checkpoint_seconds)
        resumes = from_first_rank(hardware.leads and checkpoint.is_usable(), hardware.cluster)
        with torch.random.fork_rng(devices=[]), _threads(hardware.threads), quiet_lightning():
            steps = settings.epochs * steps_per_epoch(len(data.split.train), settings.batch_size)
            progress = Progress(on_progress, steps, math.ceil(len(data.split.test) / settings.batch_size))
            trainer = make_trainer(hardware, settings.epochs, checkpoint, progress)
            try:
                self._reset(run)
                trainer.fit(model, datamodule=data, ckpt_path=path if resumes else None, weights_only=True)
                if model.first_bad_step() is None and len(data.split.test):
                    trainer.test(model, datamodule=data, verbose=False)
            except torch.OutOfMemoryError:
                raise UserError(
                    "The GPU ran out of memory. Give a smaller --batch-size or --image-size, or share each batch "
                    "among GPUs with --strategy ddp --devices N."
                ) from None
        return checkpoint.seconds

    def _reset(self, run: Run) -> None:
        if self.encoder.random_start:
            torch.manual_seed(run.seed + 2**32)  # apart from the head's draws
            self._start = self.encoder.create().state_dict()
        self._start = {name: values.to(self.hardware.device) for name, values in self._start.items()}
        self.model.encoder.load_state_dict(self._start)
        self.model.start_run(run.seed, run.arm, self.data.train_counts())

    def _outcome(self) -> tuple[dict[str, Any], Predictions | None]:
        model, catalog, rows = self.model, self.data.catalog, self.data.split.test
        if (step := model.first_bad_step()) is not None:
            return {"status": f"failed: the loss was not finite at step {step}"}, None
        if not len(rows):
            return {"status": FINISHED}, None
        if not model.probabilities.isfinite().all():
            return {"status": "failed: the test predictions were not finite"}, None
        truth = torch.from_numpy(self.data.split.labels[rows])
        outcome = {
            "status": FINISHED,
            "metrics": scores(model.probabilities, truth, catalog.description.positive is not None),
            "confusion": confusion_counts(model.probabilities, truth).tolist(),
        }
        paths, groups = ([names[row] for row in rows] for names in (catalog.paths, catalog.group_names))
        return outcome, Predictions(paths, groups, truth.numpy(), model.probabilities.numpy())

    def _card(self, record: RunRecord) -> ModelCard:
        settings = self.model.settings
        return ModelCard(
            encoder=self.encoder.name,
            encoder_options=self.encoder.options,
            head=settings.head,
            feature_width=self.model.widths[0],
            classes=list(self.study.data.classes),
            image_size=settings.image_size,
            mean=list(self.encoder.mean),
            std=list(self.encoder.std),
            test_flips=settings.test_flips,
            accelerator=self.hardware.accelerator,
            precision=self.hardware.precision,
            origin=record.run.as_json() | {"choice": record.choice, "settings": record.settings},
        )


@contextmanager
def _threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
