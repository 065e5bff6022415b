"""Images labelled by a table: a column of paths or ids, labels or one-hot columns, and optional groups."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from kacim.config.settings import SourceSettings
from kacim.data import ham10000
from kacim.data.finder import Finder
from kacim.data.listing import Entry, Listing, Named
from kacim.data.tree import is_archive
from kacim.errors import UserError, listing
from kacim.progress import say
from kacim.tables.reading import Table, read_table
from kacim.tables.spelling import column_key, is_missing, side_of

# In order of preference.
_ID_COLUMNS = ("image_id", "image_name", "isic_id", "id")
PATH_COLUMNS = ("path", "image_path", "file_path", "file", "file_name", "image", *_ID_COLUMNS)
LABEL_COLUMNS = ("label", "class", "dx", "diagnosis", "target", "category")
GROUP_COLUMNS = ("group", "group_id", "lesion_id", "lesion", "patient_id", "patient")
_NO_VALUE = {"", "nan", "n/a", "#n/a", "null"}
_NO_GROUP = _NO_VALUE | {"na", "none", "unknown", "-"}
_FLAGS = {
    "1": True,
    "1.0": True,
    "1,0": True,
    "true": True,
    "0": False,
    "0.0": False,
    "0,0": False,
    "false": False,
}


class NoImagesFound(UserError):
    """None of a table's images is where it was looked for."""


def list_table(path: Path, settings: SourceSettings, columns: Sequence[str] = ()) -> Listing:
    """Entries carry their cells of `columns`."""
    named = filter(None, (settings.path_column, settings.label_column, settings.group_column))
    table = read_table(path, (*named, *PATH_COLUMNS, *LABEL_COLUMNS, *GROUP_COLUMNS))
    path_column = _path_column(table, settings)
    references = table.column(path_column)
    group_columns = [settings.group_column] if settings.group_column else list(filter(table.find, GROUP_COLUMNS))
    groups = {column: table.column(column) for column in group_columns}
    carried = {column: table.column(column) for column in columns}
    labels = _labels(table, settings.label_column, {table.find(name) for name in (path_column, *groups, *columns)})

    is_ham10000 = all(map(table.find, ham10000.COLUMNS)) and labels == table.column("dx")
    root, found = _find(references, path, settings, is_ham10000)

    result = Listing(root, notes=list(_unused_splits(table, columns)), is_ham10000=is_ham10000)
    entries: dict[str, Entry] = {}
    for row, (reference, label, image) in enumerate(zip(references, labels, found, strict=True)):
        where = f"{path.name}, row {table.row_numbers[row]}"
        if not reference:
            result.problems[where] = "names no image"
        elif image is None:
            result.problems[reference] = f"missing ({where})"
        elif label.lower() in _NO_VALUE:
            result.problems[reference] = f"has no label, or more than one ({where})"
        else:
            keys = [(column, cells[row]) for column, cells in groups.items() if cells[row].lower() not in _NO_GROUP]
            entry = Entry(*image, label, tuple(keys), tuple((name, cells[row]) for name, cells in carried.items()))
            if entries.setdefault(entry.name, entry) != entry:
                raise UserError(f"{where} lists {reference!r} again, with another label, group or split. Keep one row.")
    result.entries = list(entries.values())
    return result


def _unused_splits(table: Table, used: Sequence[str]) -> Iterator[str]:
    for position, name in enumerate(table.header):
        values = {cell for cell in {row[position] for row in table.rows} if not is_missing(cell)}
        if name not in map(table.find, used) and len(values) > 1:
            if all(map(side_of, values)) or column_key(name) == "split":
                yield f"The column {name!r} looks like a split, and is not used. To use it, give --split-column."
            elif column_key(name) in ("fold", "kfold"):
                yield f"The column {name!r} looks like a split, and is not used. To use it, give --leave-out."


def images_in_table(path: Path, settings: SourceSettings) -> list[Named]:
    """Each row's image, or the place where that is missing, with the row's ids and its label if it has one."""
    table = read_table(path, (settings.path_column or "path", *PATH_COLUMNS))
    path_column = _path_column(table, settings)
    references = table.column(path_column)
    root, found = _find(references, path, settings, False)
    names = dict.fromkeys(filter(None, map(table.find, (path_column, *_ID_COLUMNS))))
    ids = {name: table.column(name) for name in names if table.header.count(name) == 1}
    try:
        labels: Sequence[str | None] = _labels(table, settings.label_column or table.find("truth"), set(ids))
    except UserError as error:
        if settings.label_column:
            raise
        labels = [None] * len(references)
        if any(map(table.find, LABEL_COLUMNS)):
            say(f"Nothing is scored: {error}", "yellow")
    return [
        Named(cell, image[1] if image else root / cell, {name: cells[row] for name, cells in ids.items()}, labels[row])
        for row, (cell, image) in enumerate(zip(references, found, strict=True))
        if cell
    ]


def _path_column(table: Table, settings: SourceSettings) -> str:
    column = settings.path_column or next(filter(table.find, PATH_COLUMNS), None)
    if column is None:
        raise UserError(f"{table.path} has no column of images that is known by name. {_offer('--path-column', table)}")
    return column


def _find(
    references: list[str], table: Path, settings: SourceSettings, is_ham10000: bool
) -> tuple[Path, list[tuple[str, Path] | None]]:
    root = Path(settings.image_root).expanduser() if settings.image_root else table.parent
    if not (root.is_dir() or (root.is_file() and is_archive(root.name))):
        raise UserError(f"--image-root {root} is not a folder or an archive.")
    found = Finder(root, Path(settings.cache_dir)).find_all(references, is_ham10000)
    if not any(found):
        raise NoImagesFound(
            f"None of the images in {table} (such as {references[0]!r}) is under {root}. "
            "Name their folder or archive with --image-root, or for --test-data with --test-image-root."
        )
    return root, found


def _offer(flag: str, table: Table) -> str:
    return f"Give {flag}, one of {listing(map(repr, filter(None, table.header)), most=30)}."


def _labels(table: Table, given: str | None, taken: set[str | None]) -> list[str]:
    candidates = [given] if given else list(filter(table.find, LABEL_COLUMNS))
    if len(candidates) > 1:
        raise UserError(f"{table.path} has several columns that may be labels. {_offer('--label-column', table)}")
    if candidates:
        return table.column(candidates[0])

    others = [name for name in table.header if name and name not in taken]
    flags = {name: [_FLAGS.get(cell.lower() or "0") for cell in table.column(name)] for name in others}
    one_hot = {name: cells for name, cells in flags.items() if None not in cells}
    chosen = [[name for name, cells in one_hot.items() if cells[row]] for row in range(len(table.rows))]
    # A few rows with no class or two are reported one by one. Many mean that these columns are something else.
    if len(one_hot) < 2 or sum(len(names) == 1 for names in chosen) < 0.8 * len(chosen):
        raise UserError(
            f"{table.path} has no label column that is known by name, and no 0/1 columns with one 1 a row. "
            + _offer("--label-column", table)
        )
    return [names[0] if len(names) == 1 else "" for names in chosen]
