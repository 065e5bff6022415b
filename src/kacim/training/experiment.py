"""A study's data and model, set up once, and one run on them."""

import logging
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.environments import LightningEnvironment

from kacim.config import SHARED, Settings
from kacim.data.batches import steps_per_epoch
from kacim.data.datamodule import ImageDataModule
from kacim.errors import UserError
from kacim.results import CURVES, FINISHED, Predictions, ResultsFolder, Run, RunRecord, Study
from kacim.training.classifier import Classifier
from kacim.training.encoder import EncoderSource
from kacim.training.hardware import Hardware
from kacim.training.scores import confusion_counts, scores

# A test batch takes about a third of a training step; progress is counted in training steps.
_TEST_COST = 1 / 3


class Experiment:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.hardware = Hardware.choose(settings)
        self.encoder = EncoderSource(settings)
        self.data = ImageDataModule(settings, self.encoder.mean, self.encoder.std)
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
            return Classifier(encoder, self.encoder.feature_width(encoder), classes, self.settings)

    def steps(self) -> int:
        """Training steps in a run on the current split."""
        return self.settings.epochs * steps_per_epoch(len(self.data.split.train), self.settings.batch_size)

    def run(self, run: Run, results: ResultsFolder, on_progress: Callable[[float], None]) -> RunRecord:
        """Train, test and save one run. `on_progress` gets the share of it that is done."""
        started = time.perf_counter()
        torch.set_num_threads(self.hardware.threads)
        model, data = self.model, self.data
        data.use_seed(run.seed)
        with torch.random.fork_rng(devices=[]), _quiet_lightning():
            self._reset(run)
            test_batches = np.ceil(len(data.split.test) / self.settings.batch_size)
            trainer = self._trainer([_Progress(on_progress, self.steps() + _TEST_COST * test_batches)])
            try:
                trainer.fit(model, datamodule=data)
                if model.first_bad_step() is None:
                    trainer.test(model, datamodule=data, verbose=False)
            except torch.OutOfMemoryError:
                raise UserError("The GPU ran out of memory. Give a smaller --batch-size or --image-size.") from None

        outcome, predictions = self._outcome()
        record = RunRecord(
            run,
            settings=self.study.settings,
            n_train=len(data.split.train),
            n_test=len(data.split.test),
            steps=len(model.history),
            seconds=round(time.perf_counter() - started, 3),
            train_counts=data.train_counts(),
            environment=self.hardware.environment(),
            **outcome,
        )
        results.save(record, dict(zip(CURVES, model.history.T.tolist(), strict=True)), predictions)
        return record

    def _reset(self, run: Run) -> None:
        if self.encoder.random_start:
            torch.manual_seed(run.seed + 2**32)  # apart from the head's draws
            self._start = self.encoder.create().state_dict()
        self.model.encoder.load_state_dict(self._start)
        self.model.start_run(run.seed, run.arm.weight, self.data.train_counts())

    def _trainer(self, callbacks: list[pl.Callback]) -> pl.Trainer:
        return pl.Trainer(
            accelerator=self.hardware.accelerator,
            devices=1,
            precision=self.hardware.precision,  # type: ignore[arg-type]
            max_epochs=self.settings.epochs,
            callbacks=callbacks,
            plugins=[LightningEnvironment()],  # or a process inside a SLURM job takes itself for a rank
            benchmark=self.hardware.accelerator == "cuda",
            use_distributed_sampler=False,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )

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


class _Progress(pl.Callback):
    def __init__(self, report: Callable[[float], None], work: float) -> None:
        self.report = report
        self.work = work
        self.done = 0.0

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any, **__: Any) -> None:
        self.done = trainer.global_step
        self.report(self.done / self.work)

    def on_test_batch_end(self, *_: Any, **__: Any) -> None:
        self.done += _TEST_COST
        self.report(self.done / self.work)


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Lightning's banner and tips would repeat for every run."""
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        for advice in ("does not have many workers", "available but not used", "LeafSpec", "srun"):
            warnings.filterwarnings("ignore", message=f".*{advice}")
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        try:
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
