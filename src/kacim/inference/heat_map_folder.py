"""The folder of `kacim predict --explain`: each image beside its heat map, and one page that shows them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import matplotlib
import numpy as np
from PIL import Image

from kacim.data.pixels import read_image
from kacim.data.sources.listing import Named
from kacim.inference.explain import heat_map
from kacim.inference.model import as_images
from kacim.inference.outputs import belongs_to_a_study
from kacim.inference.predict import Ensemble, Predicted
from kacim.plumbing import atomic
from kacim.plumbing.errors import UserError
from kacim.plumbing.own_files import OwnFiles
from kacim.plumbing.progress import printable
from kacim.report.page import render_page

_PAGE = "index.html"
_PICTURES = "gallery"  # a search for images passes over this name, so heat maps never become inputs
_SIDE = 224  # pixels of each half of a picture
_GAP = 4
_LONGEST_STEM = 60
_MOST_OPACITY = 0.8


@dataclass(frozen=True)
class _Entry:
    """One picture on the page."""

    picture: str  # its path inside the folder
    name: str
    label: str
    probability: float  # of that label
    truth: str | None


class HeatMapFolder:
    """Gets a picture for each prediction that is added, and at the end its page."""

    def __init__(self, path: Path, models: Ensemble, images: Sequence[Named]) -> None:
        """Take the folder for these images. It is refused if that would replace an input, or another's file."""
        _require_usable(path, images)
        self.models = models
        self.page = path / _PAGE
        self._pictures = {id(image): _picture_name(number, image) for number, image in enumerate(images, start=1)}
        self._files = OwnFiles(path, [_PAGE, *self._pictures.values()], is_ours=False, flag="--explain")
        self._entries: list[_Entry] = []

    def add(self, predicted: Predicted) -> None:
        """Write the image beside the heat map of its predicted label."""
        image = predicted.image
        picture = _side_by_side(read_image(image.file, _SIDE), self._mean_heat_map(image, predicted.label))
        name = self._pictures[id(image)]
        with atomic.new_file(self._files.claim(name)) as draft:
            picture.save(draft, format="PNG")

        label = self.models.classes[predicted.label]
        probability = float(predicted.probabilities[predicted.label])
        self._entries.append(_Entry(name, printable(image.name), label, probability, image.label))

    def finish(self) -> None:
        """Write the page, and delete the pictures of an earlier command, which would pass for this one's."""
        page = render_page("heat_maps.html", {}, entries=self._entries, rule=self.models.rule())
        atomic.write_text(self._files.claim(_PAGE), page)
        written = {entry.picture for entry in self._entries}
        for file in list((self._files.folder / _PICTURES).glob("*.png")):
            name = f"{_PICTURES}/{file.name}"
            if name not in written:
                self._files.remove(name)

    def _mean_heat_map(self, image: Named, label: int) -> np.ndarray:
        """Return the mean of the models' heat maps, at the size of a picture's half."""
        maps = []
        for model in self.models.models:
            pixels = np.stack([read_image(image.file, model.image_size)])
            heat = heat_map(model, as_images(pixels)[0], self.models.class_order(model)[label])
            resized = Image.fromarray(heat.astype(np.float32)).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
            maps.append(np.asarray(resized) * model.image_size**2)  # a smaller image has more in each pixel
        return np.asarray(np.mean(maps, axis=0))


def _require_usable(path: Path, images: Sequence[Named]) -> None:
    pictures = (path / _PICTURES).resolve()
    if path.exists() and not path.is_dir():
        raise UserError(f"--explain must name a folder, and {path} is a file.")
    if belongs_to_a_study(path) or belongs_to_a_study(pictures):
        raise UserError(f"--explain {path} would write among a study's own files. Give another folder.")
    for image in images:
        if image.file.resolve().is_relative_to(pictures):
            raise UserError(
                f"--explain {path} would write among its inputs, such as {image.name}. Give another folder."
            )


def _picture_name(number: int, image: Named) -> str:
    """Return a path that stays inside the folder, whatever the image is called. The number keeps equal names apart."""
    stem = re.sub(r"[^A-Za-z0-9_-]+", "_", PurePosixPath(image.name).stem)
    return f"{_PICTURES}/{number:04d}-{stem[:_LONGEST_STEM]}.png"


def _side_by_side(pixels: np.ndarray, heat: np.ndarray) -> Image.Image:
    """Return the image (side, side, 3) beside a grey copy, on which what speaks for the label glows."""
    in_favour = np.nan_to_num(heat).clip(min=0)
    strength = in_favour / (in_favour.max() or 1)
    glow = 255 * matplotlib.colormaps["inferno"](strength)[..., :3]
    grey = pixels.mean(axis=2, keepdims=True) / 2  # dimmed, so that nothing in it is as bright as the glow
    opacity = _MOST_OPACITY * np.sqrt(strength)[..., None]
    overlay = (1 - opacity) * grey + opacity * glow
    gap = np.full((_SIDE, _GAP, 3), 255)
    return Image.fromarray(np.hstack([pixels, gap, overlay]).round().astype(np.uint8))
