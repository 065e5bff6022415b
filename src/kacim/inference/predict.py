"""Saved models' probabilities for any number of images, a batch at a time."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from kacim.data.classes import class_of
from kacim.data.pixels import decode_all
from kacim.data.sources.listing import Named
from kacim.data.transforms import Normalize
from kacim.plumbing import atomic
from kacim.plumbing.errors import UserError, short_list
from kacim.plumbing.progress import bar, say
from kacim.results.metrics import Predictions
from kacim.tables.spelling import is_missing, label_key
from kacim.tables.writing import spreadsheet_text
from kacim.training.devices import choose_accelerator
from kacim.training.model_file import load_model
from kacim.training.network import autocast, probabilities, view_logits

_BATCH = 64


class Ensemble:
    """The mean of the models' probabilities, in the first one's order of classes."""

    def __init__(self, paths: Sequence[Path], accelerator: str = "auto") -> None:
        self.device = torch.device(choose_accelerator(accelerator, 1))
        self.models = [(network.to(self.device), card) for network, card in map(load_model, paths)]
        self.classes = self.models[0][1].classes
        for path, (_, card) in zip(paths, self.models, strict=True):
            if sorted(map(label_key, card.classes)) != sorted(map(label_key, self.classes)):
                raise UserError(
                    f"{path} has the classes {short_list(card.classes)}, "
                    f"and {paths[0]} has {short_list(self.classes)}. "
                    "--ensemble needs models of one task."
                )

    def __call__(self, images: Iterable[Named]) -> Iterator[tuple[Named, np.ndarray | str]]:
        """Each image with its probabilities, or with why it has none."""
        stream, sizes = iter(images), {card.image_size for _, card in self.models}
        while batch := list(islice(stream, _BATCH)):
            decoded = {size: list(decode_all([image.file for image in batch], size, title=None)) for size in sizes}
            bad = {row: why for own in decoded.values() for row, why in enumerate(own) if isinstance(why, str)}
            good = {size: [own[row] for row in range(len(batch)) if row not in bad] for size, own in decoded.items()}
            found = iter(self._mean(good) if len(bad) < len(batch) else ())
            yield from ((image, bad.get(row) or next(found)) for row, image in enumerate(batch))

    def _mean(self, pixels: dict[int, list[np.ndarray | str]]) -> np.ndarray:
        each = []
        for network, card in self.models:
            # On the kind of device that it was tested on, the run's precision gives the run's probabilities.
            precision = card.precision if self.device.type == card.accelerator else "32-true"
            with torch.inference_mode(), autocast(self.device, precision):
                raw = torch.from_numpy(np.stack(pixels[card.image_size])).to(self.device)
                logits = view_logits(network, Normalize(tuple(card.mean), tuple(card.std))(raw), card.test_flips)
            order = [list(map(label_key, card.classes)).index(label_key(name)) for name in self.classes]
            each.append(probabilities(logits).cpu().numpy()[:, order])
        return np.asarray(np.mean(each, axis=0))


@dataclass(frozen=True)
class Outcome:
    written: int
    left_out: int
    labelled: Predictions | None  # of the images whose label is one of the models' classes


def predict(models: Ensemble, images: Iterable[Named], columns: Sequence[str], out: Path) -> Outcome:
    """Write a row for each good image, with the tables' `columns` last, and name the other images."""
    header = ["path", "label", *(f"p_{name}" for name in models.classes)]
    columns = [name for name in columns if name not in header]
    written, left_out, truths, kept, strangers = 0, 0, [], [], set()
    with atomic.new_file(out) as draft, bar("Predicting", None) as advance:
        with draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(map(spreadsheet_text, header + columns))
            for image, row in models(images):
                advance()
                if isinstance(row, str):
                    say(f"Left out: {image.name}: {row}", "yellow")
                    left_out += 1
                    continue
                cells = image.ids | {"truth": image.label or ""}
                if (truth := class_of(cells["truth"], models.classes)) is not None:
                    cells["truth"] = models.classes[truth]
                    truths.append(truth)
                    kept.append(row)
                elif not is_missing(cells["truth"]):
                    strangers.add(cells["truth"])
                texts = [image.name, models.classes[row.argmax()], *(cells.get(name, "") for name in columns)]
                texts = list(map(spreadsheet_text, texts))
                writer.writerow([*texts[:2], *(f"{p:.9g}" for p in row), *texts[2:]])
                written += 1
        if not written:
            raise UserError(f"There is no usable image, so {out} is not written. Check the paths.")
    if strangers:
        say(f"Not scored, as the model has no such class: {short_list(map(repr, sorted(strangers)))}.", "yellow")
    return Outcome(written, left_out, Predictions([], [], np.array(truths), np.array(kept)) if truths else None)
