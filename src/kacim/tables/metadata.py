"""How a table names images and their groups, and the join of a second table to images by those names."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Self

from kacim.plumbing.errors import UserError, short_list
from kacim.tables.reading import Table, read_table
from kacim.tables.spelling import text_key

# The usual names of columns, in order of preference.
ID_COLUMNS = ("image_id", "image_name", "isic_id", "id")
PATH_COLUMNS = ("path", "image_path", "file_path", "file", "file_name", "image", *ID_COLUMNS)
GROUP_COLUMNS = ("group", "group_id", "lesion_id", "lesion", "patient_id", "patient")

_READABLE_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif"}
# These files count as images, though they can't be read, so that they are reported and not passed over.
_UNREADABLE_SUFFIXES = {".dcm", ".dicom", ".heic", ".heif"}
IMAGE_SUFFIXES = _READABLE_SUFFIXES | _UNREADABLE_SUFFIXES

_PATTERN_FIELD = re.compile(r"\{([^{}]+)\}")  # the name of a column, in braces

_NameParts = tuple[str, ...]  # the folders and the stem of an image's name


def columns_in_pattern(text: str) -> list[str]:
    """Return the columns that a pattern such as 'patient_{patient}/{view}.png' names. Other text names none."""
    return _PATTERN_FIELD.findall(text)


def is_pattern(table: Table, path_column: str) -> bool:
    """Return whether a value of `--path-column` is a pattern. A column with braces in its own name is not."""
    return table.find(path_column) is None and bool(columns_in_pattern(path_column))


def columns_behind(table: Table, path_column: str) -> list[str]:
    """Return the columns that `image_names` reads."""
    return columns_in_pattern(path_column) if is_pattern(table, path_column) else [path_column]


def image_names(table: Table, path_column: str) -> list[str]:
    """Return each row's name for its image: its cell of `path_column`, or that pattern filled in with its cells.

    A row with an empty cell in one of a pattern's columns names no image, and gets an empty name.
    """
    if not is_pattern(table, path_column):
        return table.column(path_column)
    columns = {name: table.column(name) for name in columns_in_pattern(path_column)}
    names = []
    for row in range(len(table.rows)):
        cells = {name: column[row] for name, column in columns.items()}
        names.append(_filled_in(path_column, cells) if all(cells.values()) else "")
    return names


def _filled_in(pattern: str, cells: dict[str, str]) -> str:
    # `str.format` would take a dot, a colon or a number in a column's name for an instruction.
    return _PATTERN_FIELD.sub(lambda field: cells[field[1]], pattern)


def column_of_file_names(table: Table) -> str | None:
    """Return the column whose first cell is the name of an image file, if exactly one has such a cell."""
    first_row = zip(table.header, table.rows[0], strict=True) if table.rows else []
    columns = [name for name, cell in first_row if PurePosixPath(cell).suffix.lower() in IMAGE_SUFFIXES]
    return columns[0] if len(columns) == 1 else None


@dataclass(frozen=True)
class Joined:
    """What a second table says of some images. A column has a cell for each image, empty where it has no row."""

    cells: dict[str, list[str]]  # the columns that were asked for, by the names that they were asked for under
    groups: dict[str, list[str]]  # the columns of group ids, in the same way
    unmatched: list[str]  # the images that have no row
    key: str  # the table's column that names the images


class Metadata:
    """A second table about the images, which is joined to them by their names.

    Args:
        table: It has a row for each image.
        path_column: A column, or a pattern of columns, that may name the images beside those with a usual name.
            The table need not have it.
    """

    def __init__(self, table: Table, path_column: str | None = None) -> None:
        self.table = table
        self._key_columns = self.present(PATH_COLUMNS)
        if path_column and all(table.find(name) for name in columns_behind(table, path_column)):
            self._key_columns.insert(0, path_column)
        self._column_of_files = column_of_file_names(table)
        if not self._key_columns and self._column_of_files is None:
            raise UserError(f"{table.path} has no column that names the images. Call it {short_list(PATH_COLUMNS)}.")

    @classmethod
    def read(cls, path: Path, expected: Collection[str], path_column: str | None = None) -> Self:
        """Read the file of `--metadata`. Column names in `expected` help to tell its header from a title."""
        if not path.is_file():
            raise UserError(f"--metadata {path} is not a file. Give a table: CSV, TSV, xlsx or Parquet.")
        return cls(read_table(path, [*expected, *PATH_COLUMNS]), path_column)

    def present(self, names: Sequence[str]) -> list[str]:
        """Return those of `names` that the table has a column for."""
        return [name for name in names if self.table.find(name)]

    def join(
        self, images: Sequence[str], columns: Sequence[str], group_columns: Sequence[str] = (), key: str | None = None
    ) -> Joined:
        """Return each image's cells of `columns` and of `group_columns`.

        `images` are paths or ids, and may repeat. They are looked up in the column `key`. Without one, the key is the
        column with a usual name that names the most of them, or else the one column that holds image files' names.
        """
        table_cells = {name: self.table.column(name) for name in (*columns, *group_columns)}
        key, rows_by_image = self._match(images, key)
        for image, rows in zip(images, rows_by_image, strict=True):
            self._require_agreement(image, rows, table_cells.values())

        def by_image(name: str) -> list[str]:
            return [table_cells[name][rows[0]] if rows else "" for rows in rows_by_image]

        return Joined(
            cells={name: by_image(name) for name in columns},
            groups={name: by_image(name) for name in group_columns},
            unmatched=[image for image, rows in zip(images, rows_by_image, strict=True) if not rows],
            key=self.table.find(key) or key,
        )

    def _match(self, images: Sequence[str], key: str | None) -> tuple[str, list[list[int]]]:
        """Return the key, and each image's rows by it."""
        keys = self._key_columns if key is None else [key]
        matches = {name: self._rows_of(images, name) for name in keys}
        any_image_is_named = any(any(rows_by_image) for rows_by_image in matches.values())
        if key is None and not any_image_is_named and self._column_of_files is not None:
            matches[self._column_of_files] = self._rows_of(images, self._column_of_files)

        best_key = min(matches, key=lambda name: matches[name].count([]))
        if len(images) > 0 and not any(matches[best_key]):
            example = image_names(self.table, best_key)[0]
            raise UserError(
                f"{self.table.path} names none of the images. It has {example!r} "
                f"where they are called like {images[0]!r}."
            )
        return best_key, matches[best_key]

    def _rows_of(self, images: Sequence[str], key: str) -> list[list[int]]:
        """Return for each image the rows whose name in `key` ends like the image's own in the most parts."""
        row_parts = [_name_parts(name) for name in image_names(self.table, key)]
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
                        f"{self.table.path} has one name for both {first_image} and {image}. Give it their folders too."
                    )
            rows_by_image.append(rows)
        return rows_by_image

    def _require_agreement(self, image: str, rows: list[int], columns: Collection[list[str]]) -> None:
        """Refuse several rows for one image, unless they agree in all of `columns`."""
        if len(rows) < 2:
            return
        versions = {tuple(text_key(column[row]) for column in columns) for row in rows}
        if len(versions) > 1:
            numbers = short_list((self.table.row_numbers[row] for row in rows), 3)
            raise UserError(
                f"{self.table.path}, rows {numbers} all fit {image}, and differ. Keep one, or give whole paths."
            )


def _name_parts(name: str) -> _NameParts:
    """Return the folders and the stem of an image's name, in a form that is equal for its spellings."""
    path = PurePosixPath(text_key(name).replace("\\", "/"))
    if path.suffix in IMAGE_SUFFIXES:
        path = path.with_suffix("")
    return path.parts


def _endings(parts: _NameParts) -> list[_NameParts]:
    """Return the name without none, one or more of its top folders, the longest first."""
    return [parts[start:] for start in range(len(parts))]
