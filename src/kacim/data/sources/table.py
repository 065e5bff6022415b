"""The images that a table lists, with their labels, groups and further columns."""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from kacim.config.settings import SourceSettings
from kacim.data.classes import unlabelled_keys
from kacim.data.manifest import SPLIT_COLUMN, Entry, Manifest
from kacim.data.sources import ham10000
from kacim.data.sources.archives import is_folder_or_archive
from kacim.data.sources.columns import (
    LABEL_COLUMNS,
    OR_PATTERN,
    Labels,
    choose_path_column,
    read_labels,
)
from kacim.data.sources.files import Finder, Tree
from kacim.data.sources.ids import id_columns_of
from kacim.data.sources.sides import leave_out_unlabelled_test_side
from kacim.plumbing.errors import UserError, short_list
from kacim.tables.reading import Table
from kacim.tables.roles import ID_COLUMNS, columns_behind, image_names
from kacim.tables.spelling import column_key, group_key, is_missing, label_key, side_in, side_of


class NoImagesFound(UserError):
    """None of a table's images is where it was looked for."""


def list_table(
    table: Table,
    settings: SourceSettings,
    columns: Sequence[str] = (),
    folder_finder: Finder | None = None,
    to_predict: bool = False,
) -> Manifest:
    """Return the images of a table. The arguments are those of `read_manifest`.

    For a table that was found inside a folder, `folder_finder` searches that folder. Otherwise the images are looked
    for under `--image-root`, or beside the table. A DataFrame counts as lying in the working folder.
    """
    finder = folder_finder or _finder_for(table, settings)
    manifest = Manifest(finder.root, tables=[table])
    path_column = choose_path_column(table, settings)
    path_columns = columns_behind(table, path_column)
    references = image_names(table, path_column)
    id_columns, manifest.doubts_on_ids = id_columns_of(table, settings)
    groups = {name: table.column(name) for name in id_columns}
    taken = [*path_columns, *groups, *columns]
    if to_predict:
        columns = _named_once(table, [*path_columns, *ID_COLUMNS])
        labels = _labels_if_any(manifest, table, settings, taken + columns)
    else:
        labels = read_labels(table, settings.label_column, taken)
        if ham10000.is_labelled_by_diagnosis(table, labels.cells):
            manifest.default_task = "binary"
            manifest.default_attributes = () if settings.attributes else ham10000.ATTRIBUTES

    images = _find_images(table, references, finder)
    if any(len(row_images) > 1 for row_images in images):  # the images of a row's folder stay together
        groups[path_column] = references
    about = table if to_predict else table.with_clear_numbers  # ids are written out again as they are
    cells = {name: about.column(name) for name in table.present(columns)}
    cells |= {name: table.column(name) for name in manifest.default_attributes if table.header.count(name) == 1}
    sides = [_side_in_names(posixpath.dirname(next(iter(row_images), "")), table.path.stem) for row_images in images]
    has_several_sides = len(set(sides) - {""}) > 1
    # Where the table has no column `split`, the names stand for it. A folder may hold a table for each side.
    if not to_predict:
        if table.find(SPLIT_COLUMN):
            cells = {SPLIT_COLUMN: table.column(SPLIT_COLUMN)} | cells
        if any(sides) if folder_finder else has_several_sides:
            cells = {name: sides for name in (SPLIT_COLUMN, *columns) if column_key(name) == SPLIT_COLUMN} | cells

    manifest.unused_splits = dict(_unused_split_columns(table, columns))
    group_origin = " and ".join(repr(table.find(name) or name) for name in groups) or "no column"
    manifest.how = (
        f"the table {table.path.name}: images from {table.find(path_column) or path_column!r}, "
        f"labels from {labels.origin}, groups from {group_origin}"
    )

    for row, reference in enumerate(references):
        ids = tuple((name, column[row]) for name, column in groups.items() if group_key(column[row]) is not None)
        row_cells = {name: column[row] for name, column in cells.items()}
        entry = Entry(reference, finder.root / reference, labels.cells[row], ids, row_cells, row)
        if not reference:
            manifest.problems[_place_of(table, row)] = "names no image"
        elif to_predict and len(images[row]) <= 1:
            # It goes by the name that the table gives it. If it is missing, that shows when it is read.
            manifest.entries.append(replace(entry, file=next(iter(images[row].values()), entry.file)))
        elif not images[row]:
            manifest.problems[reference] = f"missing ({_place_of(table, row)})"
        else:
            manifest.entries += [replace(entry, name=name, file=file) for name, file in images[row].items()]
    if not to_predict:
        _keep_each_labelled_image_once(manifest, table, settings)
    if manifest.default_task and len(manifest.entries) != ham10000.IMAGES:
        manifest.notes.facts.append(
            f"This copy of HAM10000 has {len(manifest.entries)} of its {ham10000.IMAGES} images."
        )
    return manifest


def _named_once(table: Table, names: Sequence[str]) -> list[str]:
    """Return the header's spelling of those of `names` that the table has exactly once."""
    return [name for name in map(table.find, names) if name and table.header.count(name) == 1]


def _labels_if_any(manifest: Manifest, table: Table, settings: SourceSettings, taken: Sequence[str]) -> Labels:
    """Return the labels of images to predict. Unless --label-column asks for them, a table may have none."""
    try:
        return read_labels(table, settings.label_column or table.find("truth"), taken)
    except UserError as error:
        if settings.label_column:
            raise
        manifest.why_unlabelled = str(error)
        if table.present(LABEL_COLUMNS):
            manifest.notes.warnings.append(f"Nothing is scored: {error}")
        return Labels("nowhere", [""] * len(table))


def _finder_for(table: Table, settings: SourceSettings) -> Finder:
    """Return a finder for `--image-root`, or else for the table's own folder."""
    root = Path(settings.image_root).expanduser() if settings.image_root else table.path.parent
    if not is_folder_or_archive(root):
        raise UserError(f"--image-root {root} is not a folder or an archive.")
    return Finder(root, Path(settings.cache_dir))


def _find_images(table: Table, references: list[str], finder: Finder) -> list[Tree]:
    """Return each row's images, and refuse a table of which none is found."""
    images = finder.find_all(references, table.path)
    if any(images):
        return images
    root = "the working folder" if finder.root == Path() else finder.root
    sentences = [f"None of the images in {table.path} (such as {references[0]!r}) is under {root}."]
    if finder.images:
        sentences.append(f"The images there are called like {next(iter(finder.images))!r}.")
    sentences.append("Name their folder or archive with --image-root, or for --test-data with --test-image-root.")
    raise NoImagesFound(" ".join([*sentences, OR_PATTERN]))


@lru_cache(1000)
def _side_in_names(folder: str, table_name: str) -> str:
    """Return the side of a split that an image's folders or its table's name mention, or else ''.

    It is that of the name nearest to the image. A name that is a side beats one that only mentions it.
    """
    names = [*reversed(folder.split("/")), table_name]
    return next(filter(None, [*map(side_of, names), *map(side_in, names)]), "")


def _unused_split_columns(table: Table, used_columns: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield each column that looks like a split and is not among `used_columns`, with a sentence on it."""
    for name, column in table.frame.items():
        values = [cell for cell in map(str, column.dropna().unique()) if not is_missing(cell)]
        if name in map(table.find, used_columns) or len(values) < 2:
            continue
        if column_key(name) == "split" or all(map(side_of, values)):
            remedy = "give --split-column, with train, val or test in each row"
            yield name, f"The column {name!r} looks like a split, and is not used. To use it, {remedy}."
        elif column_key(name) in ("fold", "kfold"):
            yield name, f"The column {name!r} looks like a split, and is not used. To use it, give --leave-out."


def _keep_each_labelled_image_once(manifest: Manifest, table: Table, settings: SourceSettings) -> None:
    """Move the images with no label to the manifest's problems, and leave out rows that repeat an earlier one."""
    unlabelled = unlabelled_keys(manifest.distinct_labels(), [*settings.positive, *settings.keep_labels])
    manifest.is_without_labels = unlabelled >= set(map(label_key, manifest.distinct_labels()))
    leave_out_unlabelled_test_side(manifest, lambda label: label_key(label) in unlabelled)
    entries: dict[str, Entry] = {}
    repeats = []
    for entry in manifest.entries:
        place = _place_of(table, entry.row)
        if label_key(entry.label) in unlabelled:
            remedy = f"; if {entry.label} is a class, give --keep-labels {entry.label}"  # such as NA
            manifest.problems[entry.name] = f"has no label{remedy if entry.label else ', or more than one'} ({place})"
        elif entry.name not in entries:
            entries[entry.name] = entry
        elif entry == entries[entry.name]:
            repeats.append(place)
        else:
            raise UserError(f"{place} lists {entry.name!r} again, with another label, group or split. Keep one row.")
    manifest.entries = list(entries.values())
    if repeats:
        examples = short_list(repeats, 3, "; ")
        manifest.notes.warnings.append(f"Rows that repeat an earlier one are left out: {len(repeats)} ({examples}).")


def _place_of(table: Table, row: int) -> str:
    """Return a row's place, as the user would look it up."""
    return f"{table.path.name}, row {table.frame.index[row]}"
