"""One run as a function: a `RunSpec` goes in, and a `RunResult` comes out."""

import gc
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from timm.layers import convert_sync_batchnorm
from torch import Tensor

from kacim.config.settings import BatchSettings, ModelSettings, Recipe
from kacim.data.batches import steps_per_epoch
from kacim.data.datamodule import ImageDataModule, PreparedDataModule
from kacim.data.splits import Split
from kacim.plumbing.errors import UserError, short_cause
from kacim.scoring.predictions import Predictions
from kacim.training.callbacks import EpochSeeds, Progress, TestProbabilities, Validation
from kacim.training.checkpoints import EpochCheckpoint, first_bad_step, read_checkpoint
from kacim.training.classifier import KacIMClassifier
from kacim.training.cluster import from_first_rank, rows_of_all_ranks
from kacim.training.frozen import Adapter
from kacim.training.hardware import Hardware
from kacim.training.network import autocast
from kacim.training.trainer import Watchers, isolated, make_trainer
from kacim.training.workspace import Workspace


@dataclass(frozen=True)
class RunSpec:
    """All that sets one run apart from the others of its study."""

    seed: int
    split: Split
    recipe: Recipe
    regularizer: str
    lam: float
    options: Mapping[str, Any]  # the regulariser's

    @property
    def steps(self) -> int:
        """The number of optimiser steps, unless the run stops early."""
        return self.recipe.epochs * steps_per_epoch(len(self.split.train), self.recipe.batch_size)


@dataclass(frozen=True)
class RunResult:
    """A trained model, with what it predicts and how it got there."""

    failure: str | None  # why the run did not finish
    model: KacIMClassifier
    predictions: Predictions | None  # of the test side, if it has one
    seconds: float
    by_epoch: list[dict[str, float | None]]  # validation scores
    best_epoch: int | None  # whose weights the model has, where it stops early
    validation_predictions: Predictions | None = None  # by the same weights, with the labels that validation used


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
    # A module and its Trainer refer to each other, so only the collector takes a finished run off the device.
    gc.collect()
    hardware = workspace.hardware
    split = spec.split
    saver = EpochCheckpoint(checkpoint, hardware.checkpoint_seconds)
    saved = read_checkpoint(checkpoint) if hardware.is_global_zero else None
    saved = from_first_rank(saved, hardware.cluster)
    first_step = int(saved["global_step"]) if saved else 0

    test_batches = math.ceil(len(split.test) / spec.recipe.batch_size)
    validation = Validation(spec.recipe.patience)
    test = TestProbabilities()
    callbacks = [Progress(on_progress, spec.steps, test_batches), EpochSeeds(spec.seed), validation, test]
    validation_probabilities = None

    with isolated(hardware), watch(first_step) as watchers:
        data = _data_module(spec, workspace)
        model = _classifier(spec, workspace, data)
        trainer = make_trainer(hardware, spec.recipe.epochs, saver, saved, callbacks, watchers)
        with _naming_the_remedy(hardware):
            trainer.fit(model, datamodule=data, ckpt_path=checkpoint if first_step else None, weights_only=True)
            if validation.weights:
                model.load_state_dict(validation.weights)
            bad_step = first_bad_step(model)
            if bad_step is None and len(split.test) > 0:
                trainer.test(model, datamodule=data, verbose=False)
            if bad_step is None and len(split.validation) > 0:
                validation_probabilities = _validation_probabilities(model, data, hardware)
        watchers.let_go_of_module()

    failure = _failure(bad_step, test.probabilities)
    test_predictions = None
    validation_predictions = None
    if failure is None and len(split.test) > 0:
        test_predictions = _predictions(workspace, split, split.test, test.probabilities)
    if failure is None and validation_probabilities is not None and validation_probabilities.isfinite().all():
        validation_predictions = _predictions(workspace, split, split.validation, validation_probabilities)
    return RunResult(
        failure=failure,
        model=model,
        predictions=test_predictions,
        seconds=saver.seconds,
        by_epoch=validation.epochs,
        best_epoch=validation.best_epoch if validation.weights else None,
        validation_predictions=validation_predictions,
    )


def _data_module(spec: RunSpec, workspace: Workspace) -> ImageDataModule:
    """Return the run's data module, over the images that the workspace has read already."""
    settings = replace(workspace.data, **spec.recipe.keywords(BatchSettings))
    features = workspace.features if spec.recipe.freeze else None
    mean, std = workspace.encoder.normalization
    return PreparedDataModule(
        settings,
        workspace.store,
        spec.split,
        features,
        mean=mean,
        std=std,
        seed=spec.seed,
        num_workers=workspace.hardware.loader_workers,
        channels_last=True,
    )


def _classifier(spec: RunSpec, workspace: Workspace, data: ImageDataModule) -> KacIMClassifier:
    """Return the run's model before training. With a frozen encoder, an adapter takes the encoder's place."""
    keywords = spec.recipe.keywords(ModelSettings)
    if spec.recipe.freeze:
        training_features = workspace.features[workspace.store.slots[spec.split.train]]
        keywords["encoder"] = Adapter.starting_from(training_features, spec.seed)
        keywords["weights"] = None
    else:
        keywords["encoder"] = workspace.encoder
    model = KacIMClassifier(
        data.num_classes,
        spec.lam,
        regularizer=spec.regularizer,
        options=spec.options,
        class_counts=data.train_counts(),
        nuisance_counts=data.nuisance_counts(),
        image_size=spec.recipe.image_size,
        seed=spec.seed,
        **keywords,
    )

    hardware = workspace.hardware
    # A lone short batch has another size for each seed, so that each run would compile anew.
    if len(spec.split.train) >= spec.recipe.batch_size:
        model.compile_mode = hardware.compile_mode
    if model.compile_mode and not hardware.ddp:  # DDP uses no CUDA graphs
        workspace.put_at_fixed_addresses(model.encoder, model.head)
    if hardware.syncs_batchnorm:
        # Lightning's own conversion drops the activation from timm's fused BatchNorm layers.
        model = convert_sync_batchnorm(model)
    return model


def _validation_probabilities(model: KacIMClassifier, data: ImageDataModule, hardware: Hardware) -> Tensor:
    """Return the model's probabilities (n, classes) for the validation images of all ranks.

    This pass is made outside the Trainer, so that users' callbacks and loggers see no further epoch.
    """
    model.to(hardware.device).eval()  # DDP's teardown has moved it to the CPU
    loader: Any = data.val_dataloader()
    with torch.no_grad(), autocast(hardware.device, hardware.precision):
        batches = [model.predict_step(batch) for batch in loader]
    return rows_of_all_ranks(torch.cat(batches).cpu(), hardware.ranks)


def _failure(bad_step: int | None, test_probabilities: Tensor) -> str | None:
    if bad_step is not None:
        return f"failed: the loss was not finite at step {bad_step}"
    if not test_probabilities.isfinite().all():
        return "failed: the test predictions were not finite"
    return None


def _predictions(workspace: Workspace, split: Split, rows: np.ndarray, probabilities: Tensor) -> Predictions:
    """Return the probabilities (n, classes) of the catalog's `rows`, with their names, labels and nuisance."""
    catalog = workspace.store.catalog
    paths = [catalog.paths[row] for row in rows]
    groups = [catalog.group_names[row] for row in rows]
    nuisance = None
    if workspace.data.nuisance:
        nuisance = catalog.attributes[workspace.data.nuisance][rows].subgroups().indices
    return Predictions(split.labels[rows], probabilities.numpy(), None, catalog.classes.names, paths, groups, nuisance)


@contextmanager
def _naming_the_remedy(hardware: Hardware) -> Iterator[None]:
    """Turn those of torch's errors that a flag can mend into messages that name the flag."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise UserError(
            "The GPU ran out of memory. Give a smaller --batch-size or --image-size, or share each batch "
            "among GPUs with --strategy ddp --devices N."
        ) from None
    except torch._dynamo.exc.TorchDynamoException as error:
        cause = getattr(error, "inner_exception", error)  # torch wraps what its backend raised
        raise UserError(
            f"--compile failed: {short_cause(cause)} ({type(cause).__name__}). Mend that, or leave the flag out."
        ) from None
    except RuntimeError as error:
        if not (hardware.deterministic and "deterministic" in str(error)):
            raise
        first_clause = str(error).partition(",")[0]
        raise UserError(f"{first_clause}. Leave --deterministic out for this encoder.") from None
