"""Which columns of a table are meant: those that a flag names, and those that name the images and their groups."""

import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from kacim.tables import NO_COLUMN
from kacim.tables.groups import FEW_GROUPS, id_keys
from kacim.tables.reading import Table
from kacim.tables.spelling import column_key, spaced_at_capitals, text_key

# The usual names of columns, in order of preference.
ID_COLUMNS = ("image_id", "image_name", "isic_id", "id")
PATH_COLUMNS = ("path", "image_path", "file_path", "file", "file_name", "image", *ID_COLUMNS)
GROUP_COLUMNS = (
    *("group", "group_id", "lesion_id", "lesion", "patient_id", "patient"),
    *("subject_id", "subject", "case_id", "case", "participant_id", "participant"),
)
_VAGUE_GROUP_COLUMNS = ("group", "case")  # with few values, these may hold a label or a trial's arm

_READABLE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif", ".dcm", ".dicom")
}
# These files count as images, though they can't be read, so that they are reported and not passed over.
_UNREADABLE_SUFFIXES = {".heic", ".heif"}
IMAGE_SUFFIXES = _READABLE_SUFFIXES | _UNREADABLE_SUFFIXES

_PATTERN_FIELD = re.compile(r"\{([^{}]+)\}")  # the name of a column, in braces


# Columns that a flag names


def listed_names(entries: Iterable[str]) -> list[str]:
    """Return the names in the entries of a flag, each of which may list several with commas."""
    return [name for entry in entries for name in entry.split(",")]


def select_columns(table: Table, wanted: Iterable[str], apart: Collection[str] = ()) -> list[str]:
    """Return the columns that names and patterns such as `V*` stand for. A pattern passes over those in `apart`.

    One entry may list several, with commas.
    """
    selected: list[str] = []
    for entry in filter(None, wanted):
        matches = [] if table.find(entry) else _matching_columns(table, entry)
        if matches:
            selected += [name for name in matches if name not in apart]
        elif "," in entry and not table.find(entry):
            selected += select_columns(table, map(str.strip, entry.split(",")), apart)
        else:
            selected.append(table.spelling_of(entry))
    return list(dict.fromkeys(selected))


def _matching_columns(table: Table, pattern: str) -> list[str]:
    """Return the columns that fit a pattern. If none does, any separator of words fits: `p_*` then takes `P Benign`."""
    for spelling_of in (text_key, _with_underscores):
        matches = [name for name in table.header if name and fnmatchcase(spelling_of(name), spelling_of(pattern))]
        if matches:
            return matches
    return []


def _with_underscores(name: str) -> str:
    """Return a name in lower case, with an underscore between its words."""
    return re.sub(r"[\s_-]+", "_", text_key(spaced_at_capitals(name)))


# The groups


def group_columns(table: Table, named: Collection[str], taken: Collection[str] = ()) -> list[str]:
    """Return the columns of ids that a flag has `named`, which may be none.

    Without the flag, they are all that have a usual name and are not `taken` for another role.
    """
    if [column_key(name) for name in named] == [NO_COLUMN]:
        return []
    if named:
        return [name for entry in named for name in ([entry] if table.find(entry) else entry.split(","))]
    taken_keys = set(map(column_key, taken))
    return [name for name in table.present(GROUP_COLUMNS) if column_key(name) not in taken_keys]


def doubt_on_ids(column: str, cells: Iterable[object]) -> str | None:
    """Return why a column that was only found by its name may hold no ids, as a part of a sentence, or None."""
    if column_key(column) not in _VAGUE_GROUP_COLUMNS:
        return None
    id_count = len(set(id_keys(cells)) - {None})
    return f"has only {id_count} values" if id_count < FEW_GROUPS else None


# The images


def image_columns(table: Table) -> list[str]:
    """Return the columns that may name images: those with a usual name, and then the one that holds files' names."""
    of_files = [name for name, cells in table.frame.items() if _is_image_file(str(cells.iloc[0]))]
    usual = map(table.spelling_of, table.present(PATH_COLUMNS))
    return list(dict.fromkeys([*usual, *of_files] if len(of_files) == 1 else usual))


def _is_image_file(name: str) -> bool:
    return PurePosixPath(name).suffix.lower() in IMAGE_SUFFIXES


def columns_in_pattern(text: str) -> list[str]:
    """Return the columns that a pattern such as 'patient_{patient}/{view}.png' names. Other text names none."""
    return _PATTERN_FIELD.findall(text)


def columns_behind(table: Table, path_column: str) -> list[str]:
    """Return the columns that a value of `--path-column` reads. A column with braces in its own name is no pattern."""
    if table.find(path_column) is None:
        return columns_in_pattern(path_column) or [path_column]
    return [path_column]


def image_names(table: Table, path_column: str) -> list[str]:
    """Return each row's name for its image: its cell of `path_column`, or that pattern filled in with its cells.

    A row with an empty cell in one of a pattern's columns names no image, and gets an empty name.
    """
    columns = {name: table.column(name) for name in columns_behind(table, path_column)}
    if path_column in columns:
        return columns[path_column]

    def filled_in(row: int) -> str:
        # `str.format` would take a dot, a colon or a number in a column's name for an instruction.
        return _PATTERN_FIELD.sub(lambda field: columns[field[1]][row], path_column)

    return [filled_in(row) if all(cells[row] for cells in columns.values()) else "" for row in range(len(table))]
