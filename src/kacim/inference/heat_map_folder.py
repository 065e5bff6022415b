"""The folder of `kacim predict --explain`: each image beside its heat map, and one page that shows them."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import matplotlib
import numpy as np
from PIL import Image

from kacim.data.pixels import read_image
from kacim.inference.explain import heat_map
from kacim.inference.labelled import GivenImage
from kacim.inference.model import as_images
from kacim.inference.predict import Ensemble, Predicted
from kacim.plumbing import atomic
from kacim.plumbing.errors import UserError
from kacim.plumbing.progress import bar, printable
from kacim.report.page import page_html
from kacim.results.outputs import HEAT_MAPS, OutputFolder

_PAGE = "index.html"
_PICTURES = "gallery"
_SIDE = 224  # pixels of each half of a picture
_GAP = 4
_LONGEST_STEM = 60
_MOST_OPACITY = 0.8


class HeatMapFolder:
    """A folder that has been taken for the heat maps of some images."""

    def __init__(self, path: Path, images: Sequence[GivenImage]) -> None:
        for image in images:
            if image.entry.file.resolve().is_relative_to((path / _PICTURES).resolve()):
                raise UserError(
                    f"--explain {path} would write among its inputs, such as {image.entry.name}. Give another folder."
                )
        self._folder = OutputFolder(path, HEAT_MAPS, flag="--explain")

    def write(self, models: Ensemble, predicted: Sequence[Predicted]) -> Path:
        """Write each image beside the heat map of its predicted label, and return the page that shows them.

        The pictures are all drawn before any earlier one is touched, so a page and its pictures are of one model.
        """
        rows = {_picture_name(number, row.image.entry.name): row for number, row in enumerate(predicted, start=1)}
        page = self._folder.claim(_PAGE)
        files = [self._folder.claim(name) for name in rows]
        with atomic.scratch_folder(self._folder.path / _PICTURES) as drafts, bar("Explaining", len(rows)) as advance:
            for file, row in zip(files, predicted, strict=True):
                _picture(models, row).save(drafts / file.name)
                advance()
            page.write_text("")  # until the new page is there, it shows nothing
            self._folder.remove(f"{_PICTURES}/*")
            for file in files:
                file.parent.mkdir(exist_ok=True)
                (drafts / file.name).replace(file)
        html = page_html("heat_maps.html", rows=rows, classes=models.classes, rule=models.rule(), printable=printable)
        atomic.write_text(page, html)
        return page


def _picture_name(number: int, image_name: str) -> str:
    """Return a path that stays inside the folder, whatever the image is called. The number keeps equal names apart."""
    stem = re.sub(r"[^A-Za-z0-9_-]+", "_", PurePosixPath(image_name).stem)
    return f"{_PICTURES}/{number:04d}-{stem[:_LONGEST_STEM]}.png"


def _picture(models: Ensemble, predicted: Predicted) -> Image.Image:
    """Return an image beside the mean of the models' heat maps for its predicted label."""
    file = predicted.image.entry.file
    maps = []
    for model in models.models:
        pixels = np.stack([read_image(file, model.image_size, model.depth(models.bit_depth))])
        heat = heat_map(model, as_images(pixels)[0], models.class_order(model)[predicted.label])
        enlarged = np.asarray(
            Image.fromarray(heat.astype(np.float32)).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
        )
        maps.append(enlarged * model.image_size**2)  # a smaller image has more in each pixel
    return _side_by_side(read_image(file, _SIDE, models.models[0].depth(models.bit_depth)), np.mean(maps, axis=0))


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
