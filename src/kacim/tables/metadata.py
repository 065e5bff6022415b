"""A second table about the images, joined to them by name."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path, PurePosixPath
from typing import Self

from kacim.plumbing.errors import UserError, short_list
from kacim.tables.reading import Table, read_table
from kacim.tables.spelling import text_key

# In order of preference.
ID_COLUMNS = ("image_id", "image_name", "isic_id", "id")
PATH_COLUMNS = ("path", "image_path", "file_path", "file", "file_name", "image", *ID_COLUMNS)
GROUP_COLUMNS = ("group", "group_id", "lesion_id", "lesion", "patient_id", "patient")

_READABLE_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif"}
# These files count as images, though they can't be read, so that they are reported and not passed over.
_UNREADABLE_SUFFIXES = {".dcm", ".dicom", ".heic", ".heif"}
IMAGE_SUFFIXES = _READABLE_SUFFIXES | _UNREADABLE_SUFFIXES


def _parts(name: str) -> tuple[str, ...]:
    path = PurePosixPath(text_key(name).replace("\\", "/"))
    return (path.with_suffix("") if path.suffix in IMAGE_SUFFIXES else path).parts


class Metadata:
    def __init__(self, table: Table, path_column: str | None = None) -> None:
        self.table = table
        self._keys = list(filter(table.find, [*filter(None, [path_column]), *PATH_COLUMNS]))
        if not self._keys:
            raise UserError(f"{table.path} has no column that names the images. Call it {short_list(PATH_COLUMNS)}.")

    @classmethod
    def read(cls, path: Path, expected: Collection[str], path_column: str | None = None) -> Self:
        if not path.is_file():
            raise UserError(f"--metadata {path} is not a file. Give a table: CSV, TSV or xlsx.")
        return cls(read_table(path, [*expected, *PATH_COLUMNS]), path_column)

    def columns(self, names: Sequence[str], images: Sequence[str]) -> tuple[dict[str, list[str]], list[str]]:
        """Each image's cell of those columns, which is empty where it has no row; and the images that have none."""
        cells = [self.table.column(name) for name in names]
        matches = max((self._rows_of(images, key) for key in self._keys), key=lambda found: sum(map(bool, found)))
        if not any(matches):
            raise UserError(
                f"{self.table.path} names none of the images. It has {self.table.column(self._keys[0])[0]!r} "
                f"where they are called like {images[0]!r}."
            )
        for image, rows in zip(images, matches, strict=True):
            if len(rows) > 1 and len({tuple(text_key(column[row]) for column in cells) for row in rows}) > 1:
                numbers = short_list((self.table.row_numbers[row] for row in rows), 3)
                raise UserError(
                    f"{self.table.path}, rows {numbers} all fit {image}, and differ. Keep one, or give whole paths."
                )
        joined = {
            name: [column[rows[0]] if rows else "" for rows in matches]
            for name, column in zip(names, cells, strict=True)
        }
        return joined, [image for image, rows in zip(images, matches, strict=True) if not rows]

    def _rows_of(self, images: Sequence[str], key: str) -> list[list[int]]:
        """The rows whose name, without its suffix, ends like the image's in the most parts."""
        by_end: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for row, parts in enumerate(map(_parts, self.table.column(key))):
            for start in range(len(parts)):
                by_end[parts[start:]].append(row)
        whole = list(map(_parts, self.table.column(key)))
        found, claimed = [], dict[tuple[str, ...], str]()
        for image, parts in zip(images, map(_parts, images), strict=True):
            end = next((parts[start:] for start in range(len(parts)) if parts[start:] in by_end), ())
            # benign/1.jpg is not malignant/1.jpg: one name must be the end of the other.
            found.append([row for row in by_end.get(end, []) if end in (parts, whole[row])])
            if found[-1] and _parts(other := claimed.setdefault(end, image)) != parts:
                raise UserError(
                    f"{self.table.path} has one name for both {other} and {image}. Give it their folders too."
                )
        return found
