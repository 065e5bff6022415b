"""Joining a second table to images by their names."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

import pandas as pd

from kacim.plumbing.errors import UserError, short_list
from kacim.tables.reading import Table
from kacim.tables.roles import IMAGE_SUFFIXES, PATH_COLUMNS, image_columns, image_names
from kacim.tables.spelling import text_key

_NameParts = tuple[str, ...]  # the folders and the stem of an image's name


class Joined(NamedTuple):
    """What a second table says of some images."""

    table: Table  # a row for each image, which is empty where the second table has none
    unmatched: list[str]  # the images that have no row
    key: str  # the second table's column that names the images

    @property
    def lack(self) -> str:
        """The start of a sentence on the `unmatched` images."""
        return f"{self.table.path} has no row for {len(self.unmatched)} of the images ({short_list(self.unmatched, 3)})"


class NoRowFits(UserError):
    """A second table is about other images."""


def join(images: Sequence[str], second: Table, columns: Collection[str], keys: Sequence[str] = ()) -> Joined:
    """Return each image's cells of the second table's `columns`.

    `images` are paths or ids, and may repeat. They are looked up in that one of the columns `keys` which names the most
    of them. By default the keys are all the columns that may name images.
    """
    rows_by_key = {key: _rows_of(images, second, key) for key in keys or image_columns(second)}
    if not rows_by_key:
        raise NoRowFits(f"{second.path} has no column that names the images. Call it {short_list(PATH_COLUMNS)}.")
    key = min(rows_by_key, key=lambda name: rows_by_key[name].count([]))
    rows_by_image = dict(zip(images, rows_by_key[key], strict=True))
    if not any(rows_by_image.values()):
        example = image_names(second, key)[0]
        raise NoRowFits(
            f"{second.path} names none of the images. It has {example!r} where they are called like {images[0]!r}."
        )

    cells = [second.column(name) for name in columns]
    for image, rows in rows_by_image.items():
        if len({tuple(text_key(column[row]) for column in cells) for row in rows}) > 1:
            numbers = short_list(second.frame.index[rows], 3)
            raise UserError(
                f"{second.path}, rows {numbers} all fit {image}, and differ. Keep one, or give whole paths."
            )

    frame = pd.DataFrame({name: second.with_clear_numbers.values(name) for name in columns}, index=second.frame.index)
    first_rows = [rows[0] if rows else -1 for rows in rows_by_key[key]]  # no row has the position −1
    frame = frame.reset_index(drop=True).reindex(first_rows)
    return Joined(Table(second.path, frame), [image for image in images if not rows_by_image[image]], key)


def _rows_of(images: Sequence[str], second: Table, key: str) -> list[list[int]]:
    """Return for each image the rows whose name in `key` ends like the image's own in the most parts."""
    row_parts = [_name_parts(name) for name in image_names(second, key)]
    rows_by_ending: dict[_NameParts, list[int]] = defaultdict(list)
    for row, parts in enumerate(row_parts):
        for ending in _endings(parts):
            rows_by_ending[ending].append(row)

    rows_by_image = []
    first_image_by_ending: dict[_NameParts, str] = {}
    for image in images:
        image_parts = _name_parts(image)
        shared_ending = next((ending for ending in _endings(image_parts) if ending in rows_by_ending), ())
        # benign/1.jpg is not malignant/1.jpg: the shared ending must be the whole of one of the two names.
        candidates = rows_by_ending.get(shared_ending, [])
        rows = [row for row in candidates if shared_ending in (image_parts, row_parts[row])]
        if rows:
            first_image = first_image_by_ending.setdefault(shared_ending, image)
            if _name_parts(first_image) != image_parts:
                raise UserError(
                    f"{second.path} has one name for both {first_image} and {image}. Give it their folders too."
                )
        rows_by_image.append(rows)
    return rows_by_image


def _name_parts(name: str) -> _NameParts:
    """Return the folders and the stem of an image's name, in a form that is equal for its spellings."""
    path = PurePosixPath(text_key(name).replace("\\", "/"))
    if path.suffix in IMAGE_SUFFIXES:
        path = path.with_suffix("")
    return path.parts


def _endings(parts: _NameParts) -> list[_NameParts]:
    """Return the name without none, one or more of its top folders, the longest first."""
    return [parts[start:] for start in range(len(parts))]
