"""The model file of one run: its network, its card, and what it knows of its training images."""

from typing import cast

import numpy as np
from torch import nn

from kacim.data.splits import Split, shuffled
from kacim.plumbing.formats import percent, percent_interval
from kacim.results.records import Design, RunRecord, Study
from kacim.scoring.evaluation import Evaluation
from kacim.scoring.predictions import Predictions
from kacim.training.fit import RunResult, RunSpec
from kacim.training.memory import Memory, short_hashes
from kacim.training.model_file import ModelCard, Origin, model_bytes
from kacim.training.unfamiliarity import Unfamiliarity
from kacim.training.workspace import Workspace

_MOST_IMAGES_MEASURED = 20_000  # of a side, for the unfamiliarity; more would cost time and memory, and add little


def model_of_run(workspace: Workspace, study: Study, spec: RunSpec, result: RunResult, record: RunRecord) -> bytes:
    """Return the content of the run's model file."""
    recipe = spec.recipe
    encoder = workspace.encoder
    catalog = workspace.store.catalog
    model = result.model
    origin = Origin(
        choice=record.choice,
        settings=record.settings,
        classes=catalog.classes.as_json(),
        trained_on={"counts": record.train_counts, "groups": len(np.unique(catalog.groups[spec.split.train]))},
        licence=encoder.licence,
    )
    if score := _score_sentence(result.predictions, study):
        origin["score"] = score
    mean, std = encoder.normalization
    card = ModelCard(
        encoder=encoder.name,
        encoder_options=encoder.options,
        head=recipe.head,
        feature_width=workspace.bottleneck_width(recipe),
        classes=list(study.data.classes),
        image_size=recipe.image_size,
        mean=list(mean),
        std=list(std),
        test_flips=recipe.test_flips,
        accelerator=workspace.hardware.accelerator,
        precision=workspace.hardware.precision,
        origin=cast(Origin, record.run.as_json() | origin),
        frozen_width=workspace.features.shape[1] if recipe.freeze else None,
        bit_depth=catalog.depth.bits,
    )
    memory = Memory.after_training(encoder.memory, short_hashes(catalog.digests)[spec.split.train], recipe.freeze)
    unfamiliarity = _unfamiliarity(workspace, study, spec.split, None if recipe.freeze else model.encoder)
    if recipe.freeze:
        adapter = model.encoder  # the run trained on the features, and never held the encoder itself
        return model_bytes(encoder.load(0), adapter, model.head, card, memory, unfamiliarity)
    return model_bytes(model.encoder, None, model.head, card, memory, unfamiliarity)


def _score_sentence(test: Predictions | None, study: Study) -> str | None:
    """Return the run's own AUROC with its interval, if it has one."""
    evaluation = Evaluation.of(test, has_positive=False) if test else None
    if evaluation is None or evaluation.auroc_interval is None:
        return None
    side = "validation" if study.settings.explore else "test"
    sentence = (
        f"Its AUROC is {percent(evaluation.scores['auroc'])} (95% interval "
        f"{percent_interval(evaluation.auroc_interval)}) on the {evaluation.images} {side} images of its run, in a "
        f"study with {study.split_kind}."
    )
    if not study.all_settings["group_copies"]:
        sentence += " That split may part a patient's images or a picture's copies, which flatters the score."
    return sentence


def _unfamiliarity(
    workspace: Workspace, study: Study, split: Split, trained_encoder: nn.Module | None
) -> Unfamiliarity | None:
    """Return the run's measure of unfamiliar images, or None if its features are not finite."""
    held_out = split.validation
    # A fixed test set or a left-out site may itself be unfamiliar, and a split that leaks holds nothing out.
    if study.design in (Design.RANDOM, Design.FOLDS) and study.all_settings["group_copies"]:
        held_out = np.concatenate([held_out, split.test])
    training, held_out = (shuffled("unfamiliar", 0, rows)[:_MOST_IMAGES_MEASURED] for rows in (split.train, held_out))
    features = workspace.features_of(np.concatenate([training, held_out]), trained_encoder)
    if not features.isfinite().all():
        return None
    groups = workspace.store.catalog.groups[training]
    return Unfamiliarity.fitted(features[: len(training)], groups, features[len(training) :])
