"""What labels the images of a folder or archive: its table, a table for each side of a split, or its folders."""

import posixpath
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from kacim.config.settings import SourceSettings
from kacim.data.formats.decoder import FORMATS
from kacim.data.manifest import Manifest
from kacim.data.sources import ham10000
from kacim.data.sources.archives import is_archive
from kacim.data.sources.class_folders import list_class_folders, other_reading
from kacim.data.sources.columns import (
    LABEL_COLUMNS,
    choose_path_column,
    expected_columns,
    holds_predictions,
    read_labels,
)
from kacim.data.sources.files import Finder, Tree, masks_among
from kacim.data.sources.hubs import holds_images, table_of_cls_files
from kacim.data.sources.sides import has_own_split
from kacim.data.sources.table import NoImagesFound, list_table
from kacim.plumbing.errors import UserError, short_list
from kacim.tables.cells import ROWS_SAMPLED
from kacim.tables.reading import TABLE_SUFFIXES, Table, read_table
from kacim.tables.roles import columns_behind, image_names
from kacim.tables.spelling import column_key, label_key, side_in
from kacim.tables.writing import csv_header

_GIVE_A_TABLE = "Give a table of labels in place of the folder"
_OR_FOLDERS = "If the folders are the classes, give --folder-labels."


def list_folder(finder: Finder, settings: SourceSettings, columns: Sequence[str] = ()) -> Manifest:
    """Return the labelled images of the finder's folder or archive, with their cells of those `columns` that it has."""
    for name, file in finder.tree.items():
        if ham10000.is_metadata(name) and not settings.folder_labels:
            return _list_file(file, settings, columns, finder)

    if not finder.images:
        archives = [name for name, file in finder.tree.items() if is_archive(name) or holds_images(file)]
        tops = _first_rows(_tables_in({name: finder.tree[name] for name in finder.tree.keys() - archives}), settings)
        has_labels = any(_labels_images(top, settings) for top in tops.values())
        if len(archives) == 1 and is_archive(archives[0]) and not has_labels:
            return list_folder(Finder(finder.tree[archives[0]], finder.cache_dir), settings, columns)
        finder.open_archives(archives)
    images = finder.images
    if not images:
        raise UserError(
            f"{finder.root} holds no {FORMATS} images. For HAM10000, `kacim fetch ham10000` completes the download."
        )

    masks = masks_among(images)
    photographs = {name: file for name, file in images.items() if name not in masks}
    manifest = list_class_folders(finder.root, photographs, columns)
    if not settings.folder_labels and (cls_table := table_of_cls_files(finder.files, photographs)):
        manifest = list_table(cls_table, settings, columns, finder)
    elif not settings.folder_labels:
        manifest = _tables_or_folders(finder, manifest, settings, columns)
    manifest.notes.warnings += _notes_on_unread_files(manifest, finder, masks)
    if settings.image_root and not manifest.tables:
        manifest.notes.warnings.append("--image-root has no effect on class folders: it is for a table.")
    return manifest


def is_table_of_a_folder(file: Path) -> bool:
    """Return whether a file that lies in a folder counts as a table. A text file does only where the user names it."""
    return file.suffix.lower() in TABLE_SUFFIXES - {".txt"}


def _tables_in(tree: Tree) -> Tree:
    """Return the tables that may label images. In kacim's own predictions, `label` is only the predicted class."""
    tables = {name: file for name, file in tree.items() if is_table_of_a_folder(file)}
    return {name: file for name, file in tables.items() if not holds_predictions(csv_header(file))}


def _first_rows(tables: Tree, settings: SourceSettings) -> dict[str, Table]:
    """Return the top of each table that can be read. One that merely lies in the folder is read no further."""
    tops = {}
    for name, file in tables.items():
        with suppress(UserError):
            tops[name] = read_table(file, expected_columns(settings), ROWS_SAMPLED)
    return tops


def _list_file(file: Path, settings: SourceSettings, columns: Sequence[str], finder: Finder) -> Manifest:
    """Return the images of one of the folder's tables. They lie in the folder too, unless --image-root is given."""
    table = read_table(file, expected_columns(settings))
    return list_table(table, settings, columns, None if settings.image_root else finder)


def _notes_on_unread_files(manifest: Manifest, finder: Finder, masks: set[str]) -> list[str]:
    """Return a note for each kind of file that the folder holds and the manifest does not account for."""
    read_tables = [table.path for table in manifest.tables]
    files = {name for name, file in finder.files.items() if file not in read_tables and file.suffix != ".cls"}
    images = set(finder.images)
    accounted_for = {entry.name for entry in manifest.entries} | {*manifest.problems, *manifest.unlabelled}
    if finder.inside_archives:
        accounted_for.update(parent.as_posix() for name in finder.inside_archives for parent in Path(name).parents)

    files_by_kind = {
        "Masks and overlays": masks,
        "Images that no row names": images - masks,
        "Other files": files - images,
    }
    notes = []
    for kind, names in files_by_kind.items():
        if unread := sorted(names - accounted_for):
            notes.append(f"{kind} are left out: {len(unread)} ({short_list(unread, 3)}).")
    return notes


def _tables_or_folders(
    finder: Finder, class_folders: Manifest, settings: SourceSettings, columns: Sequence[str]
) -> Manifest:
    """Return the manifest of the folder's tables, or else that of its class folders if nothing speaks against them."""
    table_flags = settings.column_flags()
    lacking_columns = [name for name in columns if not class_folders.has_column(name)]
    folder_names = class_folders.distinct_labels()
    look_like_classes = len(folder_names) > 1 and not other_reading(class_folders)

    # Parquet files beside images often hold other things, such as embeddings, so they come after all other labels.
    tables = _tables_in(finder.files)
    usual_tables = {name: file for name, file in tables.items() if file.suffix.lower() != ".parquet"}
    if usual_tables or (look_like_classes and not table_flags and not lacking_columns):
        tables = usual_tables
    tops = _first_rows(tables, settings)

    # The names of the tables may stand for a column `split`.
    supplies_columns = any(
        top.find(name) or column_key(name) == "split" for top in tops.values() for name in lacking_columns
    )
    needs_table = bool(table_flags) or supplies_columns
    folders_suffice = len(folder_names) > 1 and not needs_table
    are_optional = look_like_classes and not needs_table
    label_tables = [
        name for name, top in tops.items() if _labels_images(top, settings, () if needs_table else folder_names)
    ]
    if not label_tables and len(tables) == 1 and not folders_suffice:
        label_tables = list(tables)  # its own error will say what it lacks

    manifests = {}
    for name in label_tables:
        try:
            manifests[name] = _list_file(tables[name], settings, columns, finder)
        except UserError as error:
            # A table whose images are not found is passed over, if there are other labels.
            if not (isinstance(error, NoImagesFound) and (are_optional or len(label_tables) > 1)):
                raise UserError(f"{error} {_OR_FOLDERS}" if folders_suffice else str(error)) from None
    if manifests:
        from_tables = _merged(manifests)
        return _reconcile(class_folders, from_tables) if are_optional else from_tables

    if table_flags:
        raise UserError(f"{table_flags[0]} needs a table, and none is known in {class_folders.root}. {_GIVE_A_TABLE}.")
    _require_classes(class_folders, tops.values())
    if other_tables := [name for name in tables if name not in label_tables]:
        note = (
            f"Labels come from folder names. If {other_tables[0]} has the right ones, give it in place of the folder."
        )
        class_folders.notes.warnings.append(note)
    return class_folders


def _require_classes(class_folders: Manifest, tops: Iterable[Table]) -> None:
    """Refuse folders that are something other than classes, or that a table gives other labels."""
    folder_names = class_folders.distinct_labels()
    for top in tops:
        if column := _column_of_folders(top, folder_names):
            raise UserError(
                f"{top.path.name} gives the folders labels. To use those, give --path-column {column}. {_OR_FOLDERS}"
            )
    if looks_like := other_reading(class_folders):
        examples = short_list(sorted(folder_names), 4)
        raise UserError(f"The folders {examples} look like {looks_like}. {_GIVE_A_TABLE}. {_OR_FOLDERS}")
    if not folder_names:
        raise UserError(
            f"{class_folders.root} has no class folders. {_GIVE_A_TABLE}, or put the images in one folder a class."
        )


def _labels_images(top: Table, settings: SourceSettings, class_names: Collection[str] = ()) -> bool:
    """Return whether a table gives images their labels, to judge by its first rows.

    A key to the class folders, whose rows are `class_names`, does not.
    """
    try:
        path_column = choose_path_column(top, settings)
        if all(cell in class_names for cell in image_names(top, path_column)):
            return False
        # A table with several usual label columns counts too. It is refused when it is listed, with the remedy.
        if settings.label_column or not top.present(LABEL_COLUMNS):
            read_labels(top, settings.label_column, taken=columns_behind(top, path_column))
    except UserError:
        return False
    return True


def _column_of_folders(top: Table, folder_names: Collection[str]) -> str | None:
    """Return the column in which a table names the folders, if it gives several of them one label."""
    with suppress(UserError):  # the table is about something else
        for name in top.header:
            cells = top.column(name)
            if cells[0] in folder_names and len(set(read_labels(top, None, taken=[name]).cells)) < len(set(cells)):
                return name
    return None


def _merged(manifests: dict[str, Manifest]) -> Manifest:
    """Return the manifests of a folder's tables as one. They must be one for each side, or for each subfolder."""
    merged, *others = manifests.values()
    if not others:
        return merged
    sides = {name: next(filter(None, map(side_in, reversed(name.split("/")))), None) for name in manifests}
    one_for_each_side = len(set(sides.values()) - {None}) == len(manifests)
    for name, manifest in manifests.items():
        if sides[name] == "test" and manifest.is_without_labels:  # as in a challenge
            manifest.unlabelled = list(manifest.problems)
            manifest.problems = {}
            manifest.notes.facts.append(f"{name} has no labels, so its {len(manifest.unlabelled)} images are left out.")
    one_for_each_folder = all(
        entry.name.startswith(f"{posixpath.dirname(name)}/") for name in manifests for entry in manifests[name].entries
    )
    are_numbers = {
        name: all(map(str.isdecimal, manifest.distinct_labels()))
        for name, manifest in manifests.items()
        if manifest.entries
    }
    if len(set(are_numbers.values())) > 1:
        numbered = short_list([name for name in are_numbers if are_numbers[name]], 3)
        raise UserError(
            f"In {merged.root}, the classes are numbers in {numbered}, and names elsewhere. Save all alike."
        )
    for manifest in others:
        merged.entries += manifest.entries
        merged.problems |= manifest.problems
        merged.tables += manifest.tables
        merged.notes.warnings += manifest.notes.warnings
        merged.notes.facts += manifest.notes.facts
        merged.doubts_on_ids |= manifest.doubts_on_ids
        merged.unlabelled += manifest.unlabelled
        merged.unused_splits |= manifest.unused_splits
    share_images = len({entry.name for entry in merged.entries}) < len(merged.entries)
    if share_images or not (one_for_each_side or one_for_each_folder):
        raise UserError(
            f"{merged.root} has several tables of labels: {short_list(manifests, 6)}. Give one in place of the folder."
        )
    merged.how += f"; in all, the tables {short_list(manifests)}"
    return merged


def _reconcile(class_folders: Manifest, table: Manifest) -> Manifest:
    """Return the one to use of two manifests of the same images, and refuse them if they disagree.

    A table that sorts the images as the folders do is needed only if it has groups, or sides that they lack.
    """
    if _sort_alike(class_folders, table):
        adds_sides = has_own_split(table) and not has_own_split(class_folders)
        if not table.id_origins() and not adds_sides:
            return class_folders
        lists_every_image = len(table.entries) + len(table.problems) >= len(class_folders.entries)
        if lists_every_image:
            return table
    raise UserError(
        f"{table.tables[0].path.name} and the folders' names both label the images of {class_folders.root}, and they "
        f"differ. For the table, give it in place of the folder, or name its --label-column. {_OR_FOLDERS}"
    )


def _sort_alike(class_folders: Manifest, table: Manifest) -> bool:
    """Return whether each folder has one label of its own in the table, which is not another folder's name."""
    folder_by_file = {entry.file: label_key(entry.label) for entry in class_folders.entries}
    folder_names = set(folder_by_file.values())
    pairs = {(folder_by_file.get(entry.file), label_key(entry.label)) for entry in table.entries}
    paired_folders = {folder for folder, _ in pairs}
    paired_labels = {label for _, label in pairs}
    is_one_to_one = len(pairs) == len(paired_folders) == len(paired_labels)
    return is_one_to_one and all(folder == label for folder, label in pairs if label in folder_names)
