"""Images labelled by a table: a column of paths or ids, labels or one-hot columns, and optional groups."""

import posixpath
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path, PurePosixPath

from kacim.config.settings import SourceSettings
from kacim.data.sources import ham10000
from kacim.data.sources.archives import is_archive
from kacim.data.sources.files import Finder, Tree
from kacim.data.sources.listing import Entry, Listing, Named
from kacim.plumbing.errors import UserError, short_list
from kacim.plumbing.progress import say
from kacim.tables.metadata import GROUP_COLUMNS, ID_COLUMNS, IMAGE_SUFFIXES, PATH_COLUMNS
from kacim.tables.reading import Table, read_table, table_blocks
from kacim.tables.spelling import column_key, group_key, is_missing, label_key, side_in, side_of

LABEL_COLUMNS = ("label", "class", "dx", "diagnosis", "target", "category")
POOLED = "The sides of a split are pooled, then split anew. To keep them apart, give --split-column split."
_FLAGS = {"1": True, "true": True, "0": False, "false": False, "": False}


class NoImagesFound(UserError):
    """None of a table's images is where it was looked for."""


def _expected(settings: SourceSettings) -> list[str]:
    named = filter(None, (settings.path_column, settings.label_column, settings.group_column))
    return [*named, *PATH_COLUMNS, *LABEL_COLUMNS, *GROUP_COLUMNS]


def labels_images(path: Path, settings: SourceSettings, folders: Collection[str] = ()) -> bool:
    """Whether a table's first rows have images and labels, as neither a key to `folders` nor predictions have."""
    try:
        table = next(table_blocks(path, _expected(settings), 200))
        column = _path_column(table, settings)
        if table.header[:2] == ["path", "label"] and table.header[2:3] and table.header[2].startswith("p_"):
            return False
        if all(cell in folders for cell in table.column(column)):
            return False
        known = not settings.label_column and any(map(table.find, LABEL_COLUMNS))
        return known or bool(_labels(table, settings.label_column, {table.find(column)}))
    except UserError:
        return False


def column_of_folders(path: Path, folders: Collection[str], settings: SourceSettings) -> str | None:
    """The column in which a table names `folders`, if it gives several of them one label."""
    with suppress(UserError):
        table = next(table_blocks(path, _expected(settings), 200))
        for name, cell in zip(table.header, table.rows[0], strict=True):
            if cell in folders and len(set(_labels(table, None, {name})[1])) < len(set(table.column(name))):
                return name
    return None


def list_table(
    path: Path, settings: SourceSettings, columns: Sequence[str] = (), finder: Finder | None = None
) -> Listing:
    """Entries carry their cells of `columns`. A table with no column `split` takes it from the images' folders."""
    table = read_table(path, _expected(settings))
    path_column = _path_column(table, settings)
    references = table.column(path_column)
    group_columns = [settings.group_column] if settings.group_column else list(filter(table.find, GROUP_COLUMNS))
    groups = {column: table.column(column) for column in group_columns}
    taken = {table.find(name) for name in (path_column, *groups, *columns)}
    label_source, labels = _labels(table, settings.label_column, taken)
    is_ham10000 = all(map(table.find, ham10000.COLUMNS)) and labels == table.column("dx")
    in_folder, finder = finder is not None, finder or _finder(path, settings)
    found = _find(references, path, finder, is_ham10000)
    sides = [_side(posixpath.dirname(next(iter(images), "")), path.stem) for images in found]
    several_sides = len(set(sides) - {""}) > 1
    has_sides = (several_sides or (in_folder and any(sides))) and not table.find("split")
    carried = {name: sides if column_key(name) == "split" and has_sides else table.column(name) for name in columns}
    if is_ham10000 and not settings.attributes:
        carried |= {name: table.column(name) for name in ham10000.ATTRIBUTES if table.header.count(name) == 1}
    if any(len(images) > 1 for images in found):  # a folder's images stay together
        groups[path_column] = references

    grouped = " and ".join(repr(table.find(name)) for name in groups) or "no column"
    named = repr(table.find(path_column)) if path_column else "the unnamed column"
    how = f"images from {named}, labels from {label_source}, groups from {grouped}"
    notes = list(_unused_splits(table, columns))
    if several_sides and not (notes or set(columns) - set(settings.attributes)):
        notes.append(POOLED)
    result = Listing(finder.root, f"the table {path.name}: {how}", notes=notes, is_ham10000=is_ham10000)
    asked_for = set(map(label_key, (*settings.positive, *settings.keep_labels))) - {""}
    entries: dict[str, Entry] = {}
    repeats = []
    for row, (reference, label, images) in enumerate(zip(references, labels, found, strict=True)):
        where = f"{path.name}, row {table.row_numbers[row]}"
        if not reference:
            result.problems[where] = "names no image"
        elif not images:
            result.problems[reference] = f"missing ({where})"
        elif is_missing(label) and label_key(label) not in asked_for:
            hint = f"; if {label} is a class, give --keep-labels {label}" if label else ", or more than one"
            result.problems[reference] = f"has no label{hint} ({where})"
        else:
            keys = tuple((column, cells[row]) for column, cells in groups.items() if group_key(cells[row]) is not None)
            for name, file in images.items():
                entry = Entry(name, file, label, keys, tuple((column, cells[row]) for column, cells in carried.items()))
                if name in entries:
                    if entries[name] != entry:
                        raise UserError(
                            f"{where} lists {reference!r} again, with another label, group or split. Keep one row."
                        )
                    repeats.append(where)
                entries[name] = entry
    if repeats:
        notes.append(f"Rows that repeat an earlier one are left out: {len(repeats)} ({short_list(repeats, 3, '; ')}).")
    result.entries = list(entries.values())
    return result


@lru_cache(1000)
def _side(folder: str, table: str) -> str:
    names = [*reversed(folder.split("/")), table]
    return next(filter(None, [*map(side_of, names), *map(side_in, names)]), "")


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
    path_column, finder = _path_column(table, settings), _finder(path, settings)
    references = table.column(path_column)
    names = dict.fromkeys(filter(None, map(table.find, (path_column, *ID_COLUMNS))))
    ids = {name: table.column(name) for name in names if table.header.count(name) == 1}
    try:
        labels: Sequence[str | None] = _labels(table, settings.label_column or table.find("truth"), set(ids))[1]
    except UserError as error:
        if settings.label_column:
            raise
        labels = [None] * len(references)
        if any(map(table.find, LABEL_COLUMNS)):
            say(f"Nothing is scored: {error}", "yellow")
    named = []
    for row, (cell, images) in enumerate(zip(references, _find(references, path, finder, False), strict=True)):
        if not cell:
            say(f"Left out: {path.name}, row {table.row_numbers[row]}: names no image", "yellow")
            continue
        own = {name: cells[row] for name, cells in ids.items()}
        files = images if len(images) > 1 else {cell: next(iter(images.values()), finder.root / cell)}
        named += [Named(name, file, own, labels[row]) for name, file in files.items()]
    return named


def _path_column(table: Table, settings: SourceSettings) -> str:
    """The one that is named, known by its name, or alone in holding images' file names."""
    if column := settings.path_column or next(filter(table.find, PATH_COLUMNS), None):
        return column
    first = zip(table.header, table.rows[0], strict=True)
    if len(found := [name for name, cell in first if PurePosixPath(cell).suffix.lower() in IMAGE_SUFFIXES]) != 1:
        raise UserError(f"{table.path} has no column of images that is known by name. {_offer('--path-column', table)}")
    return found[0]


def _finder(table: Path, settings: SourceSettings) -> Finder:
    root = Path(settings.image_root).expanduser() if settings.image_root else table.parent
    if not (root.is_dir() or (root.is_file() and is_archive(root.name))):
        raise UserError(f"--image-root {root} is not a folder or an archive.")
    return Finder(root, Path(settings.cache_dir))


def _find(references: list[str], table: Path, finder: Finder, is_ham10000: bool) -> list[Tree]:
    if not any(found := finder.find_all(references, table, is_ham10000)):
        raise NoImagesFound(
            f"None of the images in {table} (such as {references[0]!r}) is under {finder.root}. "
            "Name their folder or archive with --image-root, or for --test-data with --test-image-root."
        )
    return found


def _offer(flag: str, table: Table) -> str:
    return f"Give {flag}, one of {short_list(map(repr, filter(None, table.header)), most=30)}."


def _labels(table: Table, given: str | None, taken: set[str | None]) -> tuple[str, list[str]]:
    """Where they come from, and each row's label."""
    candidates = [given] if given else list(filter(table.find, LABEL_COLUMNS))
    if len(candidates) > 1:
        raise UserError(f"{table.path} has several columns that may be labels. {_offer('--label-column', table)}")
    if candidates:
        return repr(table.find(candidates[0])), table.column(candidates[0])

    others = [name for name in table.header if name and name not in taken]
    flags = {name: [_FLAGS.get(label_key(cell)) for cell in table.column(name)] for name in others}
    one_hot = {name: cells for name, cells in flags.items() if None not in cells}
    chosen = [[name for name, cells in one_hot.items() if cells[row]] for row in range(len(table.rows))]
    # A few rows with no class or two are reported one by one. Many mean that these columns are something else.
    if len(one_hot) < 2 or sum(len(names) == 1 for names in chosen) < 0.8 * len(chosen):
        raise UserError(
            f"{table.path} has no label column that is known by name, and no 0/1 columns with one 1 a row. "
            + _offer("--label-column", table)
        )
    origin = f"the 0/1 columns {short_list(map(repr, one_hot))}"
    return origin, [names[0] if len(names) == 1 else "" for names in chosen]
