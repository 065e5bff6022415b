"""Saved models' probabilities for any number of images, a batch at a time."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import logsumexp
from torch import Tensor

from kacim.data.classes import Classes
from kacim.data.formats.header import BadImage
from kacim.data.pixels import read_image
from kacim.data.sources.columns import TRAINED_ON, holds_predictions
from kacim.inference.labelled import GivenImage
from kacim.inference.model import SavedModel, as_images, load_model
from kacim.plumbing import atomic, checksums
from kacim.plumbing.errors import UserError, short_list
from kacim.plumbing.process import in_parallel
from kacim.plumbing.progress import bar, say
from kacim.results.outputs import FileKind
from kacim.scoring.predictions import POSITIVE, Predictions, decide
from kacim.tables.spelling import label_key
from kacim.tables.writing import csv_header, csv_text, shortest_floats, spreadsheet_text
from kacim.training.devices import choose_accelerator, is_gpu_without_bfloat16
from kacim.training.network import autocast

_BATCH_SIZE = 64
_UNFAMILIAR = "unfamiliar"


class Batch(NamedTuple):
    """Images that could be decoded."""

    images: list[GivenImage]
    pixels: dict[SavedModel, np.ndarray]  # as each model takes them, (n, size, size, 3) uint8


def batches_of(images: Sequence[GivenImage], models: Sequence[SavedModel], bit_depth: int | None) -> Iterator[Batch]:
    """Yield the usable images in their order, and name the others on standard error."""
    readings = {model: (model.image_size, model.depth(bit_depth)) for model in models}

    def decode(image: GivenImage) -> dict[SavedModel, np.ndarray] | None:
        try:
            pixels = {reading: read_image(image.entry.file, *reading) for reading in set(readings.values())}
        except BadImage as reason:
            say(f"Left out: {image.entry.name}: {reason}", "yellow")
            return None
        return {model: pixels[readings[model]] for model in models}

    starts = range(0, len(images), _BATCH_SIZE)
    with bar("Predicting", len(starts)) as advance:
        for start in starts:
            next_images = images[start : start + _BATCH_SIZE]
            decoded = zip(next_images, in_parallel(decode, next_images, title=None), strict=True)
            if usable := [(image, pixels) for image, pixels in decoded if pixels]:
                stacks = {model: np.stack([pixels[model] for _, pixels in usable]) for model in models}
                yield Batch([image for image, _ in usable], stacks)
            advance()


def in_run_precision(model: SavedModel, batch: Batch) -> tuple[Tensor, Tensor | None]:
    """Return the model's `logits_and_unfamiliarity` for the batch.

    On the kind of device that the run was tested on, its own precision is used, and so gives its own probabilities.
    """
    device = model.mean.device
    precision = model.card.precision if device.type == model.card.accelerator else "32-true"
    if precision == "bf16-mixed" and is_gpu_without_bfloat16(device.type):
        precision = "32-true"
    # They are scaled on the CPU, because a GPU's division rounds otherwise.
    images = as_images(batch.pixels[model]).to(device)
    with torch.inference_mode(), autocast(device, precision):
        return model.logits_and_unfamiliarity(images)


class Ensemble:
    """One model or several. Their probabilities are averaged, in the first one's order of classes."""

    def __init__(self, paths: Sequence[str | Path], accelerator: str = "auto", bit_depth: int | None = None) -> None:
        self.bit_depth = bit_depth
        device = torch.device(choose_accelerator(accelerator, 1))
        self.models = [load_model(path).to(device) for path in paths]
        self.classes = self.models[0].classes
        self.task = Classes.from_json(self.models[0].card.origin["classes"])
        class_keys = sorted(map(label_key, self.classes))
        for path, model in zip(paths, self.models, strict=True):
            if sorted(map(label_key, model.classes)) != class_keys:
                raise UserError(
                    f"{path} has the classes {short_list(model.classes)}, "
                    f"and {paths[0]} has {short_list(self.classes)}. "
                    "--ensemble needs models of one task."
                )
            if model.threshold is not None and len(paths) > 1:
                raise UserError(
                    f"{path} has a threshold, whose rate would not hold for the mean of several models. Predict with "
                    "it alone, or give --ensemble models that were made without --sensitivity and --specificity."
                )
        self.threshold = self.models[0].threshold

    def __call__(self, batch: Batch) -> Iterator["Predicted"]:
        """Return what the models say of each image. Its unfamiliarity is the mean over those models that have one."""
        probabilities = []
        log_probabilities = []
        unfamiliarities = []
        for model in self.models:
            logits, unfamiliarity = in_run_precision(model, batch)
            order = self.class_order(model)
            probabilities.append(model.probabilities_of(logits).cpu().numpy()[:, order])
            log_probabilities.append(model.log_probabilities_of(logits).cpu().double().numpy()[:, order])
            if unfamiliarity is not None:
                unfamiliarities.append(unfamiliarity.cpu().numpy())
        mean = np.mean(probabilities, axis=0)
        labels = decide(mean, self.threshold).tolist()
        mean_logits = logsumexp(log_probabilities, axis=0)
        are_unfamiliar = [None] * len(batch.images)
        if unfamiliarities:
            are_unfamiliar = (np.mean(unfamiliarities, axis=0) > 1).tolist()
        return map(Predicted, batch.images, mean, labels, mean_logits, are_unfamiliar)

    def class_order(self, model: SavedModel) -> list[int]:
        """Return where each of the ensemble's classes is among the model's."""
        model_keys = [label_key(name) for name in model.classes]
        return [model_keys.index(label_key(name)) for name in self.classes]

    def rule(self) -> str | None:
        """Return a sentence on how the threshold decides the label, or None if there is none."""
        if self.threshold is None:
            return None
        positive = self.classes[POSITIVE]
        return f"The label is {positive} where p_{positive} is at least the model's threshold, {self.threshold:.6g}."


class Predicted(NamedTuple):
    """What the models say of one image."""

    image: GivenImage
    probabilities: np.ndarray  # (classes,)
    label: int
    logits: np.ndarray  # (classes,), whose softmax the probabilities are
    is_unfamiliar: bool | None  # None if no model can tell


def predict(models: Ensemble, images: Sequence[GivenImage]) -> list[Predicted]:
    """Return what the models say of each usable image, and name the others. There must be one."""
    predicted: list[Predicted] = []
    for batch in batches_of(images, models.models, models.bit_depth):
        predicted += models(batch)
    if not predicted:
        raise UserError("There is no usable image, so nothing is written. Check the paths.")
    return predicted


def labelled_predictions(models: Ensemble, predicted: Sequence[Predicted]) -> Predictions | None:
    """Return the predictions of those images that can be scored, if any: new ones, with a label of a known class."""
    labelled = [row for row in predicted if row.image.truth is not None and not row.image.is_remembered]
    if not labelled:
        return None
    truth = np.array([row.image.truth for row in labelled])
    scores = np.array([row.probabilities for row in labelled])
    logits = np.array([row.logits for row in labelled])
    return Predictions(truth, scores, models.threshold, models.classes, logits=logits)


def predictions_file(images: Sequence[GivenImage], classes: Sequence[str]) -> FileKind:
    """Return the kind of file that predictions of these images may replace: predictions that nobody has edited."""

    def recognises(path: Path) -> bool:
        if _checksum_file(path).exists():
            return _checksum_file(path).read_text() == checksums.of_file(path)
        # The file was moved, or is of an earlier release. It may go if no column goes with it.
        header = csv_header(path)
        new_header = map(spreadsheet_text, fixed_columns(classes) + _further_columns(images, classes))
        return holds_predictions(header) and set(header) <= {*new_header, TRAINED_ON}

    return FileKind("a table as `kacim predict` wrote it", ".csv", recognises)


def _checksum_file(predictions: Path) -> Path:
    """Return the hidden file that has the checksum of some predictions. A CSV file has no place for its own."""
    return predictions.with_name(f".{predictions.name}.kacim")


def fixed_columns(classes: Sequence[str]) -> list[str]:
    """Return the first columns of a table of predictions, by which kacim knows its own."""
    return ["path", "label", *(f"p_{name}" for name in classes)]


def _further_columns(images: Sequence[GivenImage], classes: Sequence[str]) -> list[str]:
    """Return the ids of the images' tables, by which the predictions join back, and `truth` if there are labels.

    Where the models were trained on some of those images, one more column marks them, so that no audit scores them.
    """
    ids = dict.fromkeys(name for image in images for name in image.entry.cells)
    columns = [name for name in ids if name not in (*fixed_columns(classes), _UNFAMILIAR)]
    if any(image.entry.label for image in images):
        columns.append("truth")
    if any(image.is_remembered for image in images):
        columns.append(TRAINED_ON)
    return [*columns, _UNFAMILIAR]


def write_predictions(out: Path, predicted: Sequence[Predicted], classes: Sequence[str]) -> None:
    """Write a row for each image. One whose label belongs to no class has no truth."""
    columns = _further_columns([row.image for row in predicted], classes)
    rows = []
    for (entry, truth, is_remembered), probabilities, label, _, is_unfamiliar in predicted:
        cells = entry.cells | {"truth": "" if truth is None else classes[truth], TRAINED_ON: str(is_remembered).lower()}
        cells[_UNFAMILIAR] = "" if is_unfamiliar is None else str(is_unfamiliar).lower()
        rows.append([entry.name, classes[label], *shortest_floats(probabilities), *map(cells.get, columns)])
    atomic.write_text(out, csv_text(fixed_columns(classes) + columns, rows))
    atomic.write_text(_checksum_file(out), checksums.of_file(out))
