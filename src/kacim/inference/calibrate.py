"""From a saved model and labelled images to a new model file, with calibrated probabilities and perhaps a threshold."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch

from kacim.config.settings import Settings
from kacim.data.classes import Classes
from kacim.data.sources.ids import groups_of
from kacim.inference.calibration import (
    LEAST_LOG_PROBABILITY,
    Calibration,
    Goal,
    choose_threshold,
    fit_calibration,
    logarithms,
)
from kacim.inference.labelled import GivenImage, given_images, marking_remembered, remembered_note
from kacim.inference.model import SavedModel, load_model, log_of_mean_probabilities
from kacim.inference.origin import RunOfModel
from kacim.inference.predict import batches_of, in_run_precision
from kacim.plumbing import atomic
from kacim.plumbing.errors import UserError, short_list
from kacim.plumbing.formats import NONE, percent, percent_interval
from kacim.plumbing.progress import say
from kacim.results.outputs import FileKind, require_writable
from kacim.scoring.aurocs import CHANCE, auroc
from kacim.scoring.intervals import interval, mean_estimate
from kacim.scoring.predictions import NEGATIVE, POSITIVE, Predictions
from kacim.training.devices import choose_accelerator
from kacim.training.model_file import ModelCard, Origin, file_bytes, is_calibrated_model, model_file_at, read_weights

_GIVEN = "given images"
_FILE_KIND = FileKind("a calibrated model", ".safetensors", is_calibrated_model)


@dataclass(frozen=True)
class Sample:
    """The images that a calibration is fitted on."""

    kind: str  # such as "given images"
    log_probabilities: np.ndarray  # (n, classes), before any calibration
    truth: np.ndarray  # (n,)
    groups: np.ndarray  # (n,)
    warnings: list[str] = field(default_factory=list)
    tested: int = 0  # how many of them are the run's test images
    left_out: int = 0  # further images that could not be read
    is_given: bool = False  # by the user, so that they may come from elsewhere than the training images

    @classmethod
    def of(cls, kind: str, predictions: Predictions, warnings: Sequence[str] = ()) -> Self:
        """Return the sample that a run's saved predictions make."""
        return cls(kind, logarithms(predictions.scores), predictions.truth, predictions.group_indices, list(warnings))


@dataclass(frozen=True)
class Calibrated:
    """What `calibrate` did."""

    old_card: ModelCard
    card: ModelCard
    goal: Goal | None
    sample: Sample
    warnings: list[str]
    # The run's test side by the old model and by the new one. None if it has none, or if the fit used any of it.
    tests: tuple[Predictions, Predictions] | None


def calibrate(path: Path, sources: Sequence[str], settings: Settings, goal: Goal | None, out: Path) -> Calibrated:
    """Fit the model at `path` to the labelled images of `sources`, or with none to its run's validation images.

    The fit starts from the network's own probabilities. So it replaces an earlier calibration, and its threshold too.
    """
    model_file = model_file_at(path)
    require_writable(out, _FILE_KIND, inputs=[model_file])
    model = load_model(model_file)
    require_two_classes(goal, model.classes)

    origin = RunOfModel.of(model_file, model.card)
    if sources:
        images = _labelled_images(sources, settings, model)
        truth = np.array([image.truth for image in images], int)
        require_enough(truth, groups_of([image.entry for image in images]), model.classes, goal, _GIVEN)
        model.to(torch.device(choose_accelerator(settings.accelerator, 1)))
        sample = _sample_of_images(model, images, origin, settings.bit_depth)
    else:
        sample = _validation_sample(model_file, origin)
    require_enough(sample.truth, sample.groups, model.classes, goal, sample.kind)

    card = fitted_card(model.card, sample, goal)
    weights, _ = read_weights(model_file)
    atomic.write_bytes(out, file_bytes(weights, card))

    tests = None
    if origin and origin.test and not sample.tested:
        tests = (as_decided_by(model.card, origin.test), as_decided_by(card, origin.test))
    return Calibrated(model.card, card, goal, sample, sample.warnings + _chance_warnings(sample), tests)


def _validation_sample(model_file: Path, origin: RunOfModel | None) -> Sample:
    """Return the predictions that the run saved of its validation images."""
    give_images = "Give labelled images that the model never trained on"
    if origin is None:
        raise UserError(
            f"{model_file} is not in its run's folder, so no validation predictions are at hand. "
            f"{give_images}, or give the run's folder as MODEL."
        )
    if origin.validation is None and origin.record.n_validation:
        raise UserError(
            f"The run {origin.record.run.name} did not save its validation predictions, as older releases did not. "
            f"{give_images}, or repeat its `kacim train` with another --out."
        )
    if origin.validation is None:
        raise UserError(
            f"The run {origin.record.run.name} has no validation part. {give_images}, or train again with --validate."
        )
    return Sample.of("validation images of the run", origin.validation, origin.validation_warnings())


def _labelled_images(sources: Sequence[str], settings: Settings, model: SavedModel) -> list[GivenImage]:
    """Return the images that are new to the model and have one of its classes, and say which others are not used.

    Each comes once for each label that it has. Repeats would make too few images pass for enough.
    """
    classes = Classes.from_json(model.card.origin["classes"])
    images = marking_remembered(given_images(sources, settings, classes, needs_labels=True), [model.memory])
    labelled = [image for image in images if image.truth is not None]
    if len(labelled) < len(images):
        say(f"Images with no known label, which are not used: {len(images) - len(labelled)}.", "yellow")
    if note := remembered_note(labelled, "fit"):
        labelled = [image for image in labelled if not image.is_remembered]
        if not labelled:
            raise UserError(f"{note} That leaves none. Give labelled images that the model never saw.")
        say(note, "yellow")
    distinct: dict[tuple[str, int | None], GivenImage] = {}
    for image in labelled:
        distinct.setdefault((image.entry.digest, image.truth), image)
    if len(distinct) < len(labelled):
        say(f"Byte-identical repeats, which count once: {len(labelled) - len(distinct)}.")
    return list(distinct.values())


def _sample_of_images(
    model: SavedModel, images: Sequence[GivenImage], origin: RunOfModel | None, bit_depth: int | None
) -> Sample:
    """Return the model's predictions of those images that can be read."""
    model.distance = None  # it would cost a fine-tuned model a second pass, and the new file copies it from the old
    usable = []
    batches = []
    for batch in batches_of(images, [model], bit_depth):
        usable += batch.images
        logits, _ = in_run_precision(model, batch)
        batches.append(log_of_mean_probabilities(logits).cpu().numpy())
    if not usable:
        raise UserError(
            "There is no usable image. Check the paths, and give a table's folder of images as --image-root."
        )

    log_probabilities = np.concatenate(batches).astype(float).clip(min=LEAST_LOG_PROBABILITY)
    if not np.isfinite(log_probabilities).all():
        raise UserError("The model's predictions of these images are not all finite, so nothing can be fitted to them.")
    truth = np.array([image.truth for image in usable])
    entries = [image.entry for image in usable]
    return Sample(
        _GIVEN,
        log_probabilities,
        truth,
        groups_of(entries),
        warnings=origin.training_warnings(entries) if origin and model.memory is None else [],
        tested=origin.count_tested(entries) if origin else 0,
        left_out=len(images) - len(usable),
        is_given=True,
    )


def require_two_classes(goal: Goal | None, classes: Sequence[str]) -> None:
    """Refuse a threshold for more than two classes."""
    if goal and len(classes) > 2:
        raise UserError(
            f"A threshold is for two classes, and this model has {len(classes)}. Leave out --{goal.name}, or train a "
            "model of two classes with --positive."
        )


def require_enough(truth: np.ndarray, groups: np.ndarray, classes: Sequence[str], goal: Goal | None, kind: str) -> None:
    """Refuse images that lack a class, or that are of too few patients for the goal."""
    counts = np.bincount(truth, minlength=len(classes))
    missing = [repr(name) for name, count in zip(classes, counts, strict=True) if count == 0]
    if missing:
        raise UserError(
            f"The {kind} have none of the class {short_list(missing)}, and every class is needed. "
            "Give more labelled images."
        )
    if goal is None:
        return
    group_count = len(np.unique(groups[truth == goal.label]))
    if group_count < goal.fewest_groups:
        raise UserError(
            f"For {goal}, at least {goal.fewest_groups} patients of the class {classes[goal.label]!r} are needed, and "
            f"the {kind} have {group_count}. A group's images count as one patient. Give more labelled images, or ask "
            f"for a lower --{goal.name}."
        )


def fitted_card(card: ModelCard, sample: Sample, goal: Goal | None, test: Predictions | None = None) -> ModelCard:
    """Return the card with a calibration and any threshold from the sample, and with a record of what they rest on.

    The rates of right labels are those on the uncalibrated predictions `test`, or else those on the sample.
    """
    calibration = fit_calibration(sample.log_probabilities, sample.truth)
    fitted_on: dict[str, object] = {"images": sample.kind, "counts": np.bincount(sample.truth).tolist()}
    threshold = None
    if goal:
        threshold = choose_threshold(sample.log_probabilities, sample.truth, sample.groups, calibration, goal)
        fitted_on[goal.name] = goal.rate
        if threshold > 1:
            raise UserError(
                f"No threshold gives {goal}, because too many negative images have a probability of 1 for "
                f"{card.classes[POSITIVE]!r}. Check their labels, or ask for a lower --{goal.name}."
            )
    card = replace(card, calibration={"slope": calibration.slope, "biases": calibration.biases}, threshold=threshold)

    rated = test or Predictions(sample.truth, np.exp(sample.log_probabilities), groups=sample.groups.tolist())
    images = "the test images, which nothing was fitted on" if test else "those images"
    fitted_on["rates"] = _rates_in_words(as_decided_by(card, rated), images, card.classes)
    if sample.is_given:  # they may score far below the card's own AUROC
        fitted_on["rates"] = f"{fitted_on['rates']} Its AUROC on them is {percent(auroc(rated))}."
    return replace(card, origin=card.origin | Origin(calibrated_on=fitted_on))


def _rates_in_words(predictions: Predictions, images: str, classes: Sequence[str]) -> str:
    """Return a sentence on the `rates_of` some images, and of several classes one on those that are mostly missed."""
    rates = [f"its {name} is {rate}" for name, rate in rates_of(predictions).items() if rate != NONE]
    text = f"On {images}, in percent and with 95% intervals, {' and '.join(rates)}."
    by_class = zip(classes, predictions.confusion.diagonal(), predictions.confusion.sum(axis=1), strict=True)
    missed = [f"{name} ({right} of {count})" for name, right, count in by_class if 2 * right < count]
    if missed and len(classes) > 2:
        text += f" It finds under half of the images of {short_list(missed)}."
    return text


def rates_of(predictions: Predictions) -> dict[str, str]:
    """Return the sensitivity and specificity, or with more classes the accuracy, each in percent with its interval."""
    truth = predictions.truth
    images_by_rate = {"accuracy": np.full(len(truth), True)}
    if predictions.class_count == 2:
        images_by_rate = {"sensitivity": truth == POSITIVE, "specificity": truth == NEGATIVE}
    is_right = predictions.predicted == truth
    rates = dict.fromkeys(images_by_rate, NONE)
    for name, images in images_by_rate.items():
        if images.any():
            estimate = mean_estimate(images, is_right[images].astype(float))
            bounds = interval(estimate, predictions.group_indices)
            rates[name] = f"{percent(estimate.value)} ({percent_interval(bounds)})"
    return rates


def _chance_warnings(sample: Sample) -> list[str]:
    """Return a warning if the model ranks the sample's images no better than chance."""
    value = auroc(Predictions(sample.truth, np.exp(sample.log_probabilities)))
    if value is None or value > CHANCE:
        return []
    return [
        f"The model's AUROC on the {sample.kind} is {100 * value:.1f}, no better than chance. A calibration keeps the "
        "order of the images, so it can't mend that. Check the labels."
    ]


def as_decided_by(card: ModelCard, test: Predictions) -> Predictions:
    """Return a run's saved predictions as a model with this card's calibration and threshold makes them."""
    probabilities = test.scores
    if card.calibration is not None:
        probabilities = Calibration(**card.calibration)(logarithms(probabilities))
    return replace(test, scores=probabilities, threshold=card.threshold)
