"""The figures of the controls: rims with the middle greyed out, and test images above their copies."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence

from matplotlib.figure import Figure
from PIL import Image

from kacim.audit.pictures import Picture, Pictures
from kacim.report.formats import shortened
from kacim.results.gallery import is_whole

_COLUMNS = 6
_PATH_LINE_LENGTH = 26  # characters
_PATH_LINES = 2


def control_figures(pictures: Pictures, classes: Sequence[str], with_rim: bool) -> Iterator[tuple[str, Figure]]:
    """Yield the figures whose pictures are all in the gallery, with their names."""
    if with_rim and _are_present(pictures.rims):
        name = shortened(classes[pictures.shown_class], 16)
        rows = {f"most like\n{name}": pictures.most_alike, f"least like\n{name}": pictures.least_alike}
        yield "rim", _rows_of_pictures(rows)
    if _are_present(pictures.copies):
        tested, trained = zip(*pictures.pairs, strict=True)
        yield "copies", _rows_of_pictures({"tested": tested, "on the\ntraining side": trained})


def _are_present(pictures: Sequence[Picture]) -> bool:
    return bool(pictures) and all(is_whole(picture.file) for picture in pictures)


def _rows_of_pictures(rows: Mapping[str, Sequence[Picture]]) -> Figure:
    """Draw each row of pictures, with its title at the left and each image's path below it."""
    figure = Figure(figsize=(11, 2.05 * len(rows)), layout="constrained")
    grid = figure.add_gridspec(len(rows), _COLUMNS)
    for row, (title, pictures) in enumerate(rows.items()):
        for column, picture in enumerate(pictures):
            axes = figure.add_subplot(grid[row, column], xticks=[], yticks=[])
            with Image.open(picture.file) as image:
                axes.imshow(image)
            path = shortened(picture.path, _PATH_LINES * _PATH_LINE_LENGTH)
            axes.set_xlabel(textwrap.fill(path, _PATH_LINE_LENGTH), fontsize=7)
            if column == 0:
                axes.set_ylabel(title)
    return figure
