"""The baseline's most confident mistakes."""

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image

from kacim.plumbing.progress import printable
from kacim.results.evaluation import Mistake

_COLUMNS = 6


def gallery_figure(mistakes: Mapping[Path, Mistake], classes: Sequence[str]) -> Figure:
    rows = -(-len(mistakes) // _COLUMNS)
    figure = Figure(figsize=(11, 2.4 * rows), layout="constrained")
    names = [printable(name if len(name) <= 16 else name[:15] + "…") for name in classes]
    for place, (file, mistake) in enumerate(mistakes.items(), 1):
        axes = figure.add_subplot(rows, _COLUMNS, place, xticks=[], yticks=[])
        with Image.open(file) as image:
            axes.imshow(image)
        confidence = f"{100 * mistake.confidence:.1f}%"
        axes.set_title(f"is {names[mistake.truth]}\n{confidence} {names[mistake.predicted]}", fontsize=9)
        path = printable(mistake.path if len(mistake.path) <= 52 else "…" + mistake.path[-51:])
        axes.set_xlabel("\n".join(textwrap.wrap(path, 26)), fontsize=7)
    return figure
