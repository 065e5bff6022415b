"""Saved models' probabilities for any number of images, a batch at a time."""

import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kacim.data.classes import Classes
from kacim.data.pixels import decode_all
from kacim.data.sources.listing import Named
from kacim.inference.calibration import POSITIVE, Decisions, decide
from kacim.inference.model import SavedModel, as_images, load_model
from kacim.plumbing import atomic
from kacim.plumbing.errors import UserError, short_list
from kacim.plumbing.progress import bar, say
from kacim.tables.spelling import is_missing, label_key
from kacim.tables.writing import spreadsheet_text
from kacim.training.devices import choose_accelerator
from kacim.training.model_file import ModelCard
from kacim.training.network import autocast

_BATCH_SIZE = 64


class Batch(NamedTuple):
    """Images that could be decoded."""

    images: list[Named]
    pixels: dict[int, np.ndarray]  # size → (n, size, size, 3) uint8


class ImageReader:
    """Decodes images in batches, at each of `sizes`. It names on standard error those that it has to leave out."""

    def __init__(self, sizes: Iterable[int]) -> None:
        self.sizes = set(sizes)
        self.left_out = 0

    def batches(self, images: Iterable[Named]) -> Iterator[Batch]:
        """Yield the usable images, in their order, under a progress bar."""
        remaining = iter(images)
        with bar("Predicting", None) as advance:
            while next_images := list(islice(remaining, _BATCH_SIZE)):
                batch = self._decoded(next_images)
                if batch is not None:
                    yield batch
                for _ in next_images:
                    advance()

    def _decoded(self, images: list[Named]) -> Batch | None:
        """Return the batch of those images that can be decoded, or None if none can."""
        files = [image.file for image in images]
        decoded = {size: list(decode_all(files, size, title=None)) for size in self.sizes}

        usable_rows = []
        for row, image in enumerate(images):
            reasons = [results[row] for results in decoded.values() if isinstance(results[row], str)]
            if reasons:
                say(f"Left out: {image.name}: {reasons[0]}", "yellow")
                self.left_out += 1
            else:
                usable_rows.append(row)
        if not usable_rows:
            return None

        pixels = {size: np.stack([results[row] for row in usable_rows]) for size, results in decoded.items()}
        return Batch([images[row] for row in usable_rows], pixels)


def in_run_precision(model: SavedModel, function: Callable[[Tensor], Tensor], batch: Batch) -> np.ndarray:
    """Return what the model, or one of its methods, gives for the batch.

    On the kind of device that the run was tested on, its own precision is used, and so gives its own probabilities.
    """
    device = model.mean.device
    precision = model.card.precision if device.type == model.card.accelerator else "32-true"
    # They are scaled on the CPU, because a GPU's division rounds otherwise.
    images = as_images(batch.pixels[model.image_size]).to(device)
    with torch.inference_mode(), autocast(device, precision):
        return function(images).cpu().numpy()


def task_of(card: ModelCard) -> Classes:
    """Return a model's classes with the labels that belong to each. An older file has only their names."""
    if "classes" in card.origin:
        return Classes.from_json(card.origin["classes"])
    return Classes.from_stored_names(card.classes)


class Ensemble:
    """One model or several. Their probabilities are averaged, in the first one's order of classes."""

    def __init__(self, paths: Sequence[Path], accelerator: str = "auto") -> None:
        device = torch.device(choose_accelerator(accelerator, 1))
        self.models = [load_model(path).to(device) for path in paths]
        self.classes = self.models[0].classes
        self.task = task_of(self.models[0].card)
        class_keys = sorted(map(label_key, self.classes))
        for path, model in zip(paths, self.models, strict=True):
            if sorted(map(label_key, model.classes)) != class_keys:
                raise UserError(
                    f"{path} has the classes {short_list(model.classes)}, "
                    f"and {paths[0]} has {short_list(self.classes)}. "
                    "--ensemble needs models of one task."
                )
        # A threshold was chosen for one model's probabilities, and promises nothing about a mean of several.
        self.threshold = self.models[0].threshold if len(self.models) == 1 else None

    def __call__(self, batch: Batch) -> np.ndarray:
        """Return the mean probabilities (n, classes)."""
        by_model = [in_run_precision(model, model, batch)[:, self.class_order(model)] for model in self.models]
        return np.asarray(np.mean(by_model, axis=0))

    def class_order(self, model: SavedModel) -> list[int]:
        """Return where each of the ensemble's classes is among the model's."""
        model_keys = [label_key(name) for name in model.classes]
        return [model_keys.index(label_key(name)) for name in self.classes]

    def rule(self) -> str | None:
        """Return a sentence on how thresholds decide the label, or None if no model has one."""
        if self.threshold is not None:
            positive = self.classes[POSITIVE]
            return (
                f"The label is {positive} where p_{positive} is at least the model's threshold, {self.threshold:.6g}."
            )
        if any(model.threshold is not None for model in self.models):
            return (
                "The models' thresholds are not used, because each was chosen for one model alone. "
                "The label is the likeliest class of the mean probabilities."
            )
        return None


class Predicted(NamedTuple):
    """What the models say of one image."""

    image: Named
    probabilities: np.ndarray  # (classes,)
    label: int


@dataclass
class LabelReader:
    """Places users' labels among a model's classes, as `mel` in `malignant`, and remembers those that fit none."""

    classes: Classes
    strangers: set[str] = field(default_factory=set)

    def index_of(self, label: str | None) -> int | None:
        """Return the label's class, or None if it is missing or belongs to no class."""
        label = label or ""
        index = self.classes.index_of(label)
        if index is None and not is_missing(label):
            self.strangers.add(label)
        return index

    def name_strangers(self, consequence: str) -> None:
        """Say which labels belonged to no class, if any, and what became of their images."""
        if self.strangers:
            names = short_list(map(repr, sorted(self.strangers)))
            say(f"{consequence}, as the model has no such class: {names}.", "yellow")


@dataclass(frozen=True)
class Outcome:
    """What `predict` did."""

    written: int
    left_out: int
    labelled: Decisions | None  # of the images whose label is one of the models' classes


def predict(
    models: Ensemble,
    images: Iterable[Named],
    columns: Sequence[str],
    out: Path,
    on_image: Callable[[Predicted], None] | None = None,
) -> Outcome:
    """Write a row for each good image, with the tables' `columns` last, and name the other images.

    `on_image` is called with each prediction once its row is written.
    """
    header = ["path", "label", *(f"p_{name}" for name in models.classes)]
    columns = [name for name in columns if name not in header]
    reader = ImageReader(model.image_size for model in models.models)
    labels = LabelReader(models.task)
    written = 0
    truths = []
    labelled_probabilities = []

    with (
        atomic.new_file(out) as draft,
        draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(spreadsheet_text, header + columns))
        for predicted in _predictions(models, reader.batches(images)):
            truth = labels.index_of(predicted.image.label)
            if truth is not None:
                truths.append(truth)
                labelled_probabilities.append(predicted.probabilities)
            writer.writerow(_row(predicted, truth, models.classes, columns))
            written += 1
            if on_image is not None:
                on_image(predicted)
        if not written:
            raise UserError(f"There is no usable image, so {out} is not written. Check the paths.")

    labels.name_strangers("Not scored")
    labelled = None
    if truths:
        labelled = Decisions([], [], np.array(truths), np.array(labelled_probabilities), threshold=models.threshold)
    return Outcome(written, reader.left_out, labelled)


def _predictions(models: Ensemble, batches: Iterable[Batch]) -> Iterator[Predicted]:
    for batch in batches:
        probabilities = models(batch)
        labels = decide(probabilities, models.threshold).tolist()
        yield from map(Predicted, batch.images, probabilities, labels)


def _row(predicted: Predicted, truth: int | None, classes: Sequence[str], columns: Sequence[str]) -> list[str]:
    """Return an image's cells. A label that belongs to no class stays as its table has it."""
    image = predicted.image
    truth_cell = (image.label or "") if truth is None else classes[truth]
    table_cells = image.ids | {"truth": truth_cell}
    return [
        spreadsheet_text(image.name),
        spreadsheet_text(classes[predicted.label]),
        *(f"{probability:.9g}" for probability in predicted.probabilities),  # nine digits give back a float32
        *(spreadsheet_text(table_cells.get(name, "")) for name in columns),
    ]
