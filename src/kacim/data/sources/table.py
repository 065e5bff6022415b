"""The images that a table lists: with labels and groups for a study, or with ids for a prediction."""

import posixpath
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from kacim.config.settings import SourceSettings
from kacim.data.sources import ham10000
from kacim.data.sources.archives import is_folder_or_archive
from kacim.data.sources.columns import (
    OR_PATTERN,
    choose_group_columns,
    choose_path_column,
    expected_columns,
    read_labels,
    usual_label_columns,
)
from kacim.data.sources.files import Finder, Tree
from kacim.data.sources.listing import Entry, Listing, Named
from kacim.plumbing.errors import UserError, short_list
from kacim.plumbing.progress import say
from kacim.tables.metadata import ID_COLUMNS, PATH_COLUMNS, columns_behind, columns_in_pattern, image_names, is_pattern
from kacim.tables.reading import Table, read_table
from kacim.tables.spelling import column_key, group_key, is_missing, label_key, side_in, side_of

POOLED = "The sides of a split are pooled, then split anew. To keep them apart, give --split-column split."


class NoImagesFound(UserError):
    """None of a table's images is where it was looked for."""


@dataclass(frozen=True)
class _Rows:
    """What a table says of its images. Each list has an item for each row."""

    references: list[str]  # the path, id or folder that the row names
    images: list[Tree]  # the files that were found for it
    labels: list[str]
    groups: dict[str, list[str]]  # by column
    cells: dict[str, list[str]]  # by column, for the further columns that were asked for

    def entries(self, row: int) -> list[Entry]:
        """Return an entry for each of the row's images."""
        groups = tuple((column, ids[row]) for column, ids in self.groups.items() if group_key(ids[row]) is not None)
        cells = tuple((column, values[row]) for column, values in self.cells.items())
        return [Entry(name, file, self.labels[row], groups, cells) for name, file in self.images[row].items()]


def list_table(
    source: Path | Table, settings: SourceSettings, columns: Sequence[str] = (), folder_finder: Finder | None = None
) -> Listing:
    """Return the labelled images of a table or a table's file, each with its cells of `columns`.

    For a table that was found inside a folder, `folder_finder` searches that folder. Otherwise the images are looked
    for under `--image-root`, or beside the table. A DataFrame counts as lying in the working folder.
    """
    table = source if isinstance(source, Table) else read_table(source, expected_columns(settings))
    path_column = choose_path_column(table, settings)
    references = image_names(table, path_column)
    groups = {name: table.column(name) for name in choose_group_columns(table, settings)}
    labels = read_labels(table, settings.label_column, taken=[*columns_behind(table, path_column), *groups, *columns])
    is_ham10000 = ham10000.is_labelled_by_diagnosis(table, labels.cells)

    finder = folder_finder or _finder_for(table, settings)
    images = _find_images(table, references, finder, is_ham10000)
    if any(len(row_images) > 1 for row_images in images):  # the images of a row's folder stay together
        groups[path_column] = references

    sides = _sides_in_names(table, images)
    cells = _further_cells(table, columns, sides, is_in_folder=folder_finder is not None)
    if is_ham10000 and not settings.attributes:
        cells |= ham10000.attribute_cells(table)

    listing = Listing(
        root=finder.root,
        how=_how_it_was_read(table, path_column, labels.origin, groups),
        notes=_notes_on_splits(table, settings, columns, sides),
        is_ham10000=is_ham10000,
    )
    _add_rows(listing, table, _Rows(references, images, labels.cells, groups, cells), settings)
    return listing


def _finder_for(table: Table, settings: SourceSettings) -> Finder:
    """Return a finder for `--image-root`, or else for the table's own folder."""
    root = Path(settings.image_root).expanduser() if settings.image_root else table.path.parent
    if not is_folder_or_archive(root):
        raise UserError(f"--image-root {root} is not a folder or an archive.")
    return Finder(root, Path(settings.cache_dir))


def _find_images(table: Table, references: list[str], finder: Finder, is_ham10000: bool) -> list[Tree]:
    """Return each row's images, and refuse a table of which none is found."""
    images = finder.find_all(references, table.path, is_ham10000)
    if any(images):
        return images
    root = "the working folder" if finder.root == Path() else finder.root
    sentences = [f"None of the images in {table.path} (such as {references[0]!r}) is under {root}."]
    if finder.images:
        sentences.append(f"The images there are called like {next(iter(finder.images))!r}.")
    sentences.append("Name their folder or archive with --image-root, or for --test-data with --test-image-root.")
    raise NoImagesFound(" ".join([*sentences, OR_PATTERN]))


def _sides_in_names(table: Table, images: list[Tree]) -> list[str]:
    """Return for each row the side of a split that its image's folders or the table's name mention, or else ''."""
    first_images = [next(iter(row_images), "") for row_images in images]
    return [_side_in_names(posixpath.dirname(image), table.path.stem) for image in first_images]


@lru_cache(1000)
def _side_in_names(folder: str, table_name: str) -> str:
    """Return the side of the name nearest to the image. A name that is a side beats one that only mentions it."""
    names = [*reversed(folder.split("/")), table_name]
    for read_side in (side_of, side_in):
        for name in names:
            if side := read_side(name):
                return side
    return ""


def _has_several_sides(sides: list[str]) -> bool:
    return len(set(sides) - {""}) > 1


def _further_cells(table: Table, columns: Sequence[str], sides: list[str], is_in_folder: bool) -> dict[str, list[str]]:
    """Return the cells of `columns`. Where the table has no column `split`, the `sides` in the names stand for it."""
    # A folder may hold a table for each side, so there a single side is enough.
    names_give_sides = any(sides) if is_in_folder else _has_several_sides(sides)
    cells = {}
    for name in columns:
        if column_key(name) == "split" and names_give_sides and not table.find("split"):
            cells[name] = sides
        else:
            cells[name] = table.column(name)
    return cells


def _how_it_was_read(table: Table, path_column: str, label_origin: str, group_columns: Collection[str]) -> str:
    """Return the phrase that tells the user which columns were used."""
    image_origin = _quoted(table, path_column) if path_column else "the unnamed column"
    group_origin = " and ".join(_quoted(table, name) for name in group_columns) or "no column"
    return (
        f"the table {table.path.name}: "
        f"images from {image_origin}, labels from {label_origin}, groups from {group_origin}"
    )


def _quoted(table: Table, column: str) -> str:
    """Return a column's name as the header spells it, or a pattern, in quotes."""
    return f"the pattern {column!r}" if is_pattern(table, column) else repr(table.find(column))


def _notes_on_splits(table: Table, settings: SourceSettings, columns: Sequence[str], sides: list[str]) -> list[str]:
    """Return notes on a split that the source seems to bring, in a column or in its folders, and that is not used."""
    notes = list(_notes_on_unused_columns(table, columns))
    only_attributes_are_asked_for = set(columns) <= set(settings.attributes)
    if not notes and only_attributes_are_asked_for and _has_several_sides(sides):
        notes.append(POOLED)
    return notes


def _notes_on_unused_columns(table: Table, used_columns: Sequence[str]) -> Iterator[str]:
    """Yield a note for each column that looks like a split, and is not among `used_columns`."""
    used_spellings = {table.find(name) for name in used_columns}
    for position, name in enumerate(table.header):
        distinct_cells = {row[position] for row in table.rows}
        values = {cell for cell in distinct_cells if not is_missing(cell)}
        if name in used_spellings or len(values) < 2:
            continue
        if column_key(name) == "split" or all(side_of(value) for value in values):
            yield f"The column {name!r} looks like a split, and is not used. To use it, give --split-column."
        elif column_key(name) in ("fold", "kfold"):
            yield f"The column {name!r} looks like a split, and is not used. To use it, give --leave-out."


def _add_rows(listing: Listing, table: Table, rows: _Rows, settings: SourceSettings) -> None:
    """Add each row to the listing, as entries or as a problem. An image that is listed twice is added once."""
    declared_classes = {label_key(label) for label in (*settings.positive, *settings.keep_labels)} - {""}
    entries: dict[str, Entry] = {}
    repeats = []
    for row, (reference, label) in enumerate(zip(rows.references, rows.labels, strict=True)):
        place = _place_of(table, row)
        if not reference:
            listing.problems[place] = "names no image"
        elif not rows.images[row]:
            listing.problems[reference] = f"missing ({place})"
        elif is_missing(label) and label_key(label) not in declared_classes:
            listing.problems[reference] = f"{_why_unlabelled(label)} ({place})"
        else:
            for entry in rows.entries(row):
                if entry.name not in entries:
                    entries[entry.name] = entry
                elif entry == entries[entry.name]:
                    repeats.append(place)
                else:
                    raise UserError(
                        f"{place} lists {reference!r} again, with another label, group or split. Keep one row."
                    )
    listing.entries = list(entries.values())
    if repeats:
        examples = short_list(repeats, 3, "; ")
        listing.notes.append(f"Rows that repeat an earlier one are left out: {len(repeats)} ({examples}).")


def _place_of(table: Table, row: int) -> str:
    """Return a row's place, as the user would look it up."""
    return f"{table.path.name}, row {table.row_numbers[row]}"


def _why_unlabelled(label: str) -> str:
    if label:  # such as NA
        return f"has no label; if {label} is a class, give --keep-labels {label}"
    return "has no label, or more than one"


def images_in_table(path: Path, settings: SourceSettings) -> list[Named]:
    """Return the images of a table to predict, each with its row's ids, and with its label if the table has labels.

    An image that is not found is returned too, with the place where it should be.
    """
    named_column = settings.path_column or "path"
    table = read_table(path, [named_column, *columns_in_pattern(named_column), *PATH_COLUMNS])
    path_column = choose_path_column(table, settings)
    finder = _finder_for(table, settings)
    references = image_names(table, path_column)
    ids = _id_cells(table, [*columns_behind(table, path_column), *ID_COLUMNS])
    labels = _labels_if_any(table, settings, taken=ids)
    images = _find_images(table, references, finder, is_ham10000=False)

    named = []
    for row, (reference, row_images) in enumerate(zip(references, images, strict=True)):
        if not reference:
            say(f"Left out: {_place_of(table, row)}: names no image", "yellow")
            continue
        if len(row_images) <= 1:  # a single image goes by the name that the table gives it
            row_images = {reference: next(iter(row_images.values()), finder.root / reference)}
        row_ids = {name: cells[row] for name, cells in ids.items()}
        named += [Named(name, file, row_ids, labels[row]) for name, file in row_images.items()]
    return named


def _id_cells(table: Table, names: Sequence[str]) -> dict[str, list[str]]:
    """Return the cells of those of `names` that the table has exactly once, by the header's own spelling."""
    spellings = [table.find(name) for name in names]
    return {name: table.column(name) for name in spellings if name and table.header.count(name) == 1}


def _labels_if_any(table: Table, settings: SourceSettings, taken: Collection[str]) -> Sequence[str | None]:
    """Return each row's label, or None for each where the table has no labels and none were asked for."""
    try:
        return read_labels(table, settings.label_column or table.find("truth"), taken).cells
    except UserError as error:
        if settings.label_column:
            raise
        if usual_label_columns(table):
            say(f"Nothing is scored: {error}", "yellow")
        return [None] * len(table.rows)
