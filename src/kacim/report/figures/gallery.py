"""The baseline's most confident mistakes."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image

from kacim.report.formats import percent, shortened
from kacim.results.evaluation import Mistake

_COLUMNS = 6
# What fits above and under an image, in characters.
_LONGEST_CLASS_NAME = 16
_PATH_LINE_LENGTH = 26
_PATH_LINES = 2


def gallery_figure(mistakes: Mapping[Path, Mistake], classes: Sequence[str]) -> Figure:
    """Draw each mistake's image, which is in the file that is its key, with its true and its predicted class."""
    rows = math.ceil(len(mistakes) / _COLUMNS)
    figure = Figure(figsize=(11, 2.4 * rows), layout="constrained")
    names = [shortened(name, _LONGEST_CLASS_NAME) for name in classes]
    for place, (file, mistake) in enumerate(mistakes.items(), start=1):
        axes = figure.add_subplot(rows, _COLUMNS, place, xticks=[], yticks=[])
        with Image.open(file) as image:
            axes.imshow(image)
        title = f"is {names[mistake.truth]}\n{percent(mistake.confidence)}% {names[mistake.predicted]}"
        axes.set_title(title, fontsize=9)
        path = shortened(mistake.path, _PATH_LINES * _PATH_LINE_LENGTH)
        axes.set_xlabel(textwrap.fill(path, _PATH_LINE_LENGTH), fontsize=7)
    return figure
