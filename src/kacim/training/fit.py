"""One run as a function: a `RunSpec` goes in, and a `RunResult` comes out."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from timm.layers import convert_sync_batchnorm

from kacim.config.settings import BatchSettings, ModelSettings, Recipe
from kacim.data.batches import steps_per_epoch
from kacim.data.datamodule import ImageDataModule
from kacim.data.splits import Split
from kacim.plumbing.errors import UserError
from kacim.results.metrics import Predictions
from kacim.results.records import FINISHED
from kacim.training.callbacks import EpochSeeds, Progress, TestProbabilities, Validation
from kacim.training.checkpoints import EpochCheckpoint, first_bad_step, read_checkpoint
from kacim.training.classifier import KacIMClassifier
from kacim.training.cluster import from_first_rank
from kacim.training.frozen import Adapter
from kacim.training.trainer import Watchers, isolated, make_trainer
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
    by_epoch: list[dict[str, float | None]]  # validation scores
    best_epoch: int | None  # whose weights the model has, where it stops early


def fit(
    spec: RunSpec,
    workspace: Workspace,
    checkpoint: Path,
    on_progress: Callable[[float], None],
    watch: Callable[[int], AbstractContextManager[Watchers]] = lambda step: nullcontext(Watchers()),
) -> RunResult:
    """Train and test, going on from `checkpoint` if it exists.

    `on_progress` gets the share that is done, and `watch` the step that training starts from.
    """
    hardware, rows, catalog = workspace.hardware, spec.split.test, workspace.store.catalog
    saver, tested = EpochCheckpoint(checkpoint, hardware.checkpoint_seconds), TestProbabilities()
    saved = from_first_rank(read_checkpoint(checkpoint) if hardware.is_global_zero else None, hardware.cluster)
    step = int(saved["global_step"]) if saved else 0
    progress = Progress(on_progress, spec.steps, -(-len(rows) // spec.recipe.batch_size))
    validation = Validation(spec.recipe.patience)
    with isolated(hardware), watch(step) as watchers:
        data = _data_module(spec, workspace)
        model = _classifier(spec, workspace, data)
        callbacks = [progress, EpochSeeds(spec.seed), validation, tested]
        trainer = make_trainer(hardware, spec.recipe.epochs, saver, saved, callbacks, watchers)
        try:
            trainer.fit(model, datamodule=data, ckpt_path=checkpoint if step else None, weights_only=True)
            if validation.weights:
                model.load_state_dict(validation.weights)
            if not (bad_step := first_bad_step(model)) and len(rows):
                trainer.test(model, datamodule=data, verbose=False)
        except torch.OutOfMemoryError:
            raise UserError(
                "The GPU ran out of memory. Give a smaller --batch-size or --image-size, or share each batch "
                "among GPUs with --strategy ddp --devices N."
            ) from None
        except torch._dynamo.exc.TorchDynamoException as error:
            cause = " ".join(str(error).split())[:200]
            raise UserError(f"--compile failed, as it does with no C++ compiler: {cause} Leave the flag out.") from None
        except RuntimeError as error:
            if not (hardware.deterministic and "deterministic" in str(error)):
                raise
            raise UserError(f"{str(error).partition(',')[0]}. Leave --deterministic out for this encoder.") from None
    status, predictions = FINISHED, None
    if bad_step:
        status = f"failed: the loss was not finite at step {bad_step}"
    elif not tested.probabilities.isfinite().all():
        status = "failed: the test predictions were not finite"
    elif len(rows):
        paths, groups = ([names[row] for row in rows] for names in (catalog.paths, catalog.group_names))
        column = workspace.data.nuisance
        nuisance = catalog.attributes[column][rows].subgroups().indices if column else None
        predictions = Predictions(paths, groups, spec.split.labels[rows], tested.probabilities.numpy(), nuisance)
    best = validation.best if validation.weights else None
    return RunResult(status, model, predictions, saver.seconds, validation.epochs, best)


def _data_module(spec: RunSpec, workspace: Workspace) -> ImageDataModule:
    settings, encoder = replace(workspace.data, **spec.recipe.keywords(BatchSettings)), workspace.encoder
    workers = workspace.hardware.loader_workers
    data = ImageDataModule(settings, encoder.mean, encoder.std, seed=spec.seed, num_workers=workers, channels_last=True)
    data.store, data.split = workspace.store, spec.split
    # All is prepared. Under DDP, Lightning would connect a new process group in each run to wait for that hook.
    vars(data)["prepare_data"] = partial(pl.LightningDataModule.prepare_data, data)
    data.features = workspace.features if spec.recipe.freeze else None
    return data


def _classifier(spec: RunSpec, workspace: Workspace, data: ImageDataModule) -> KacIMClassifier:
    keywords = spec.recipe.keywords(ModelSettings)
    keywords.update(encoder=workspace.encoder, regularizer=spec.regularizer, options=spec.options)
    keywords.update(image_size=spec.recipe.image_size, nuisance_counts=data.nuisance_counts())
    if spec.recipe.freeze:
        trained_on = workspace.features[workspace.store.slots[spec.split.train]]
        keywords.update(encoder=Adapter.starting_from(trained_on, spec.seed), weights=None)
    model = KacIMClassifier(data.num_classes, spec.lam, class_counts=data.train_counts(), seed=spec.seed, **keywords)
    hardware = workspace.hardware
    if len(spec.split.train) >= spec.recipe.batch_size:  # a lone short batch has another size for each seed
        model.compile_mode = hardware.compile_mode
    # Lightning's own conversion drops the activation from timm's fused BatchNorm layers.
    return convert_sync_batchnorm(model) if hardware.syncs_batchnorm else model
