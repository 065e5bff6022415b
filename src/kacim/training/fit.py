"""One run as a function: a `RunSpec` goes in, and a `RunResult` comes out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from timm.layers import convert_sync_batchnorm

from kacim.config.settings import BatchSettings, ModelSettings, Recipe
from kacim.data.batches import steps_per_epoch
from kacim.data.datamodule import ImageDataModule
from kacim.data.splits import Split
from kacim.errors import UserError
from kacim.results.metrics import Predictions
from kacim.results.records import FINISHED
from kacim.training.callbacks import EpochSeeds, Progress, TestProbabilities
from kacim.training.checkpoints import EpochCheckpoint, first_bad_step
from kacim.training.classifier import KacIMClassifier
from kacim.training.cluster import from_first_rank
from kacim.training.trainer import isolated, make_trainer
from kacim.training.workspace import Workspace


@dataclass(frozen=True)
class RunSpec:
    seed: int
    split: Split
    recipe: Recipe
    regularizer: str
    lam: float
    options: Mapping[str, Any]  # the regulariser's

    @property
    def steps(self) -> int:
        return self.recipe.epochs * steps_per_epoch(len(self.split.train), self.recipe.batch_size)


@dataclass(frozen=True)
class RunResult:
    status: str  # FINISHED, or why not
    model: KacIMClassifier
    predictions: Predictions | None  # of the test side, if it has one
    seconds: float


def fit(spec: RunSpec, workspace: Workspace, checkpoint: Path, on_progress: Callable[[float], None]) -> RunResult:
    """Train and test, going on from `checkpoint` if it exists. `on_progress` gets the share that is done."""
    hardware, rows, catalog = workspace.hardware, spec.split.test, workspace.store.catalog
    saver, tested = EpochCheckpoint(checkpoint, hardware.checkpoint_seconds), TestProbabilities()
    resumes = from_first_rank(hardware.is_global_zero and saver.is_usable(), hardware.cluster)
    progress = Progress(on_progress, spec.steps, -(-len(rows) // spec.recipe.batch_size))
    with isolated(hardware):
        data = _data_module(spec, workspace)
        model = _classifier(spec, workspace, data.train_counts())
        trainer = make_trainer(hardware, spec.recipe.epochs, saver, [progress, EpochSeeds(spec.seed), tested])
        try:
            trainer.fit(model, datamodule=data, ckpt_path=checkpoint if resumes else None, weights_only=True)
            if step := first_bad_step(model):
                return RunResult(f"failed: the loss was not finite at step {step}", model, None, saver.seconds)
            if not len(rows):
                return RunResult(FINISHED, model, None, saver.seconds)
            trainer.test(model, datamodule=data, verbose=False)
        except torch.OutOfMemoryError:
            raise UserError(
                "The GPU ran out of memory. Give a smaller --batch-size or --image-size, or share each batch "
                "among GPUs with --strategy ddp --devices N."
            ) from None
    if not tested.probabilities.isfinite().all():
        return RunResult("failed: the test predictions were not finite", model, None, saver.seconds)
    paths, groups = ([names[row] for row in rows] for names in (catalog.paths, catalog.group_names))
    predictions = Predictions(paths, groups, spec.split.labels[rows], tested.probabilities.numpy())
    return RunResult(FINISHED, model, predictions, saver.seconds)


def _data_module(spec: RunSpec, workspace: Workspace) -> ImageDataModule:
    settings, encoder = replace(workspace.data, **spec.recipe.keywords(BatchSettings)), workspace.encoder
    workers = min(8, workspace.hardware.threads - 1)
    data = ImageDataModule(settings, encoder.mean, encoder.std, seed=spec.seed, num_workers=workers)
    data.store, data.split = workspace.store, spec.split
    return data


def _classifier(spec: RunSpec, workspace: Workspace, counts: list[int]) -> KacIMClassifier:
    keywords = spec.recipe.keywords(ModelSettings)
    keywords.update(encoder=workspace.encoder, regularizer=spec.regularizer, options=spec.options)
    model = KacIMClassifier(len(counts), spec.lam, class_counts=counts, seed=spec.seed, **keywords)
    hardware = workspace.hardware
    # Lightning's own conversion drops the activation from timm's fused BatchNorm layers.
    return convert_sync_batchnorm(model) if hardware.ddp and hardware.accelerator == "cuda" else model
