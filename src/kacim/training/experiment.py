"""A study's data and model, set up once, and one run on them."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from timm.layers import convert_sync_batchnorm

from kacim.config import SHARED, Settings
from kacim.data.batches import steps_per_epoch
from kacim.data.datamodule import ImageDataModule
from kacim.errors import UserError
from kacim.results import CURVES, FINISHED, Predictions, ResultsFolder, Run, RunRecord, Study, short_hash
from kacim.training.checkpoints import EpochCheckpoint
from kacim.training.classifier import Classifier
from kacim.training.cluster import from_first_rank
from kacim.training.encoder import EncoderSource
from kacim.training.hardware import Hardware
from kacim.training.scores import confusion_counts, scores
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
        shared = {key: getattr(settings, key) for key in SHARED} | {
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
        """Training steps in a run on the current split."""
        return self.settings.epochs * steps_per_epoch(len(self.data.split.train), self.settings.batch_size)

    def run(self, run: Run, results: ResultsFolder, on_progress: Callable[[float], None]) -> RunRecord:
        """Train, test and save one run. `on_progress` gets the share of it that is done."""
        hardware, model, data = self.hardware, self.model, self.data
        data.use_seed(run.seed)
        name = short_hash([self.study.settings, hardware.precision, hardware.ranks])  # no other run may resume from it
        path = results.path / run.folder / f"checkpoint-{name}.ckpt"
        checkpoint = EpochCheckpoint(path, self.settings.checkpoint_seconds)
        resumes = from_first_rank(hardware.leads and checkpoint.is_usable(), hardware.cluster)
        with torch.random.fork_rng(devices=[]), _threads(hardware.threads), quiet_lightning():
            progress = Progress(on_progress, self.steps(), math.ceil(len(data.split.test) / self.settings.batch_size))
            trainer = make_trainer(hardware, self.settings.epochs, checkpoint, progress)
            try:
                self._reset(run)
                trainer.fit(model, datamodule=data, ckpt_path=path if resumes else None, weights_only=True)
                if model.first_bad_step() is None:
                    trainer.test(model, datamodule=data, verbose=False)
            except torch.OutOfMemoryError:
                raise UserError(
                    "The GPU ran out of memory. Give a smaller --batch-size or --image-size, or share each batch "
                    "among GPUs with --strategy ddp --devices N."
                ) from None

        outcome, predictions = self._outcome()
        record = RunRecord(
            run,
            settings=self.study.settings,
            n_train=len(data.split.train),
            n_test=len(data.split.test),
            steps=len(model.history),
            seconds=round(checkpoint.seconds, 3),
            train_counts=data.train_counts(),
            environment=self.hardware.environment(),
            **outcome,
        )
        if hardware.leads:
            results.save(record, dict(zip(CURVES, model.history.T.tolist(), strict=True)), predictions)
            checkpoint.remove()
        return record

    def _reset(self, run: Run) -> None:
        if self.encoder.random_start:
            torch.manual_seed(run.seed + 2**32)  # apart from the head's draws
            self._start = self.encoder.create().state_dict()
        self._start = {name: values.to(self.hardware.device) for name, values in self._start.items()}
        self.model.encoder.load_state_dict(self._start)
        self.model.start_run(run.seed, run.arm.weight, self.data.train_counts())

    def _outcome(self) -> tuple[dict[str, Any], Predictions | None]:
        model, catalog, rows = self.model, self.data.catalog, self.data.split.test
        if (step := model.first_bad_step()) is not None:
            return {"status": f"failed: the loss was not finite at step {step}"}, None
        if not model.probabilities.isfinite().all():
            return {"status": "failed: the test predictions were not finite"}, None
        truth = torch.from_numpy(catalog.labels[rows])
        outcome = {
            "status": FINISHED,
            "metrics": scores(model.probabilities, truth, catalog.description.positive is not None),
            "confusion": confusion_counts(model.probabilities, truth).tolist(),
        }
        paths, groups = ([names[row] for row in rows] for names in (catalog.paths, catalog.group_names))
        return outcome, Predictions(paths, groups, truth.numpy(), model.probabilities.numpy())


@contextmanager
def _threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
