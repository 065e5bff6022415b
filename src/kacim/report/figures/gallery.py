"""The figures of the gallery: the most confident mistakes, rims with the middle greyed out, and pairs of copies."""

import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from kacim.analysis.gallery import Gallery, Picture
from kacim.plumbing.formats import percent, shortened
from kacim.scoring.evaluation import Mistake

_COLUMNS = 6
# What fits beside an image, in characters.
_LONGEST_CLASS_NAME = 16
_PATH_LINE_LENGTH = 26
_PATH_LINES = 2


def gallery_figures(gallery: Gallery, classes: Sequence[str], with_rim: bool) -> Iterator[tuple[str, Figure]]:
    """Yield the figures whose pictures are in the results folder, with their names."""
    names = [shortened(name, _LONGEST_CLASS_NAME) for name in classes]
    mistakes = {picture: mistake for picture, mistake in gallery.mistakes.items() if picture.is_whole}
    if mistakes:
        yield "mistakes", _mistakes_figure(mistakes, names)
    name = names[gallery.shown_class]
    rims = {f"most like\n{name}": gallery.most_alike, f"least like\n{name}": gallery.least_alike}
    copies = {"tested": gallery.tested_copies, "on the\ntraining side": gallery.trained_copies}
    if with_rim and _are_present(rims):
        yield "rim", _rows_of_pictures(rims)
    if _are_present(copies):
        yield "copies", _rows_of_pictures(copies)


def _are_present(rows: Mapping[str, Sequence[Picture]]) -> bool:
    return all(pictures and all(picture.is_whole for picture in pictures) for pictures in rows.values())


def _mistakes_figure(mistakes: Mapping[Picture, Mistake], names: Sequence[str]) -> Figure:
    """Draw each mistake's image, with the names of its true and its predicted class."""
    row_count = math.ceil(len(mistakes) / _COLUMNS)
    figure = Figure(figsize=(11, 2.4 * row_count), layout="constrained")
    for place, (picture, mistake) in enumerate(mistakes.items()):
        title = f"is {names[mistake.truth]}\n{percent(mistake.confidence)}% {names[mistake.predicted]}"
        _draw(picture, figure, row_count, place).set_title(title, fontsize=9)
    return figure


def _rows_of_pictures(rows: Mapping[str, Sequence[Picture]]) -> Figure:
    """Draw each row of pictures, with its title at the left."""
    figure = Figure(figsize=(11, 2.05 * len(rows)), layout="constrained")
    for row, (title, pictures) in enumerate(rows.items()):
        panels = [_draw(picture, figure, len(rows), place) for place, picture in enumerate(pictures, row * _COLUMNS)]
        panels[0].set_ylabel(title)
    return figure


def _draw(picture: Picture, figure: Figure, row_count: int, place: int) -> Axes:
    """Draw a picture above its path, in a place of the figure that is counted from 0, and return its panel."""
    axes = figure.add_subplot(row_count, _COLUMNS, place + 1, xticks=[], yticks=[])
    with Image.open(picture.file) as image:
        axes.imshow(image)
    path = shortened(picture.path, _PATH_LINES * _PATH_LINE_LENGTH)
    axes.set_xlabel(textwrap.fill(path, _PATH_LINE_LENGTH), fontsize=7)
    return axes
