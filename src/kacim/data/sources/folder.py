"""What labels the images of a folder or archive: its table, a table for each side of a split, or its folders."""

import posixpath
from collections.abc import Collection, Sequence
from pathlib import Path

from kacim.config.settings import SourceSettings
from kacim.data.pixels import FORMATS
from kacim.data.sources import ham10000
from kacim.data.sources.archives import is_archive
from kacim.data.sources.class_folders import list_class_folders, other_reading
from kacim.data.sources.columns import choose_path_column, expected_columns, read_labels, usual_label_columns
from kacim.data.sources.files import Finder, Tree, masks_among
from kacim.data.sources.listing import Listing
from kacim.data.sources.table import POOLED, NoImagesFound, list_table
from kacim.plumbing.errors import UserError, short_list
from kacim.tables.metadata import columns_behind, image_names
from kacim.tables.reading import TABLE_SUFFIXES, MissingColumn, Table, table_blocks
from kacim.tables.spelling import column_key, label_key, side_in

_GIVE_A_TABLE = "Give a table of labels as --data"
_OR_FOLDERS = "If the folders are the classes, give --folder-labels."
_ROWS_TO_JUDGE_BY = 200  # a table that merely lies in the folder is read no further


def list_folder(source: Path, settings: SourceSettings, columns: Sequence[str]) -> Listing:
    """Return the labelled images of a folder or an archive, each with its cells of `columns`."""
    finder = Finder(source, Path(settings.cache_dir))
    table_finder = None if settings.image_root else finder

    ham10000_tables = [file for name, file in finder.tree.items() if ham10000.is_metadata(name)]
    if ham10000_tables and not settings.folder_labels:
        return list_table(ham10000_tables[0], settings, columns, table_finder)

    if not finder.images:
        archives = [name for name in finder.tree if is_archive(name)]
        tables = _tables_in(finder.tree).values()
        if len(archives) == 1 and not any(_labels_images(file, settings) for file in tables):
            return list_folder(finder.tree[archives[0]], settings, columns)
        finder.open_archives(archives)
    images = finder.images
    if not images:
        raise UserError(
            f"{source} holds no {FORMATS} images (DICOM is not read). "
            "For HAM10000, `kacim fetch ham10000` completes the download."
        )

    masks = masks_among(images)
    photographs = {name: file for name, file in images.items() if name not in masks}
    class_folders = list_class_folders(source, photographs, columns)
    if settings.folder_labels:
        listing = class_folders
    else:
        listing = _tables_or_folders(_tables_in(finder.files), class_folders, settings, columns, table_finder)

    listing.notes += _notes_on_unread_files(listing, finder, masks)
    if listing is class_folders and settings.image_root:
        listing.notes.append("--image-root has no effect on class folders: it is for a table.")
    return listing


def _tables_in(tree: Tree) -> Tree:
    """Return the tables among the files. A text file counts as one only where the user names it."""
    suffixes = TABLE_SUFFIXES - {".txt"}
    return {name: file for name, file in tree.items() if file.suffix.lower() in suffixes}


def _notes_on_unread_files(listing: Listing, finder: Finder, masks: set[str]) -> list[str]:
    """Return a note for each kind of file that the folder holds and the listing does not account for."""
    files = set(finder.files)
    images = set(finder.images)
    accounted_for = {entry.name for entry in listing.entries} | set(listing.problems) | set(listing.tables)
    if finder.inside_archives:
        accounted_for |= {name for name in finder.tree if is_archive(name)}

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
    tables: Tree, class_folders: Listing, settings: SourceSettings, columns: Sequence[str], finder: Finder | None
) -> Listing:
    """Return the listing of the folder's tables, or else that of its class folders if nothing speaks against them."""
    table_flags = settings.column_flags()
    lacking_columns = [name for name in columns if not _carries(class_folders, name)]
    needs_table = bool(table_flags or lacking_columns)
    folder_names = class_folders.distinct_labels()
    folders_suffice = len(folder_names) > 1 and not needs_table
    folders_may_be_classes = folders_suffice and not other_reading(class_folders)

    # Parquet files beside images often hold other things, such as embeddings, so they come after all other labels.
    usual_tables = {name: file for name, file in tables.items() if file.suffix.lower() != ".parquet"}
    if usual_tables or folders_may_be_classes:
        tables = usual_tables

    class_names = () if needs_table else folder_names
    label_tables = {name: file for name, file in tables.items() if _labels_images(file, settings, class_names)}
    if not label_tables and len(tables) == 1 and not folders_suffice:
        label_tables = tables  # its own error will say what it lacks

    try:
        from_tables = _list_tables(label_tables, settings, columns, finder, folders_may_be_classes)
    except UserError as error:
        if folders_suffice:
            raise UserError(f"{error} {_OR_FOLDERS}") from None
        if len(folder_names) > 1 and not table_flags and not isinstance(error, MissingColumn):
            # Only a column called for the table, and the caller may be able to do without it.
            column = lacking_columns[0]
            raise MissingColumn(f"{column} needs a table of labels. {error}", column) from None
        raise
    if from_tables:
        return _reconcile(class_folders, from_tables) if folders_may_be_classes else from_tables

    no_table = f"needs a table of labels, and none is known in {class_folders.root}. {_GIVE_A_TABLE}."
    if table_flags:
        raise UserError(f"{table_flags[0]} {no_table}")
    if lacking_columns:
        raise MissingColumn(f"{lacking_columns[0]} {no_table}", lacking_columns[0])

    _require_classes(class_folders, tables, settings)
    if other_tables := [name for name in tables if name not in label_tables]:
        note = f"Labels come from folder names. If {other_tables[0]} has the right ones, give it as --data."
        class_folders.notes.append(note)
    return class_folders


def _carries(listing: Listing, column: str) -> bool:
    """Return whether any of the listing's entries has a cell of `column`."""
    return any(column in dict(entry.cells) for entry in listing.entries)


def _require_classes(class_folders: Listing, tables: Tree, settings: SourceSettings) -> None:
    """Refuse folders that are something other than classes, or that a table gives other labels."""
    folder_names = class_folders.distinct_labels()
    for name, file in tables.items():
        if column := _column_of_folders(file, settings, folder_names):
            raise UserError(
                f"{name} gives the folders labels. To use those, give --path-column {column}. {_OR_FOLDERS}"
            )
    if looks_like := other_reading(class_folders):
        examples = short_list(sorted(folder_names), 4)
        raise UserError(f"The folders {examples} look like {looks_like}. {_GIVE_A_TABLE}. {_OR_FOLDERS}")
    if not folder_names:
        raise UserError(
            f"{class_folders.root} has no class folders. {_GIVE_A_TABLE}, or put the images in one folder a class."
        )


def _first_rows(path: Path, settings: SourceSettings) -> Table:
    return next(table_blocks(path, expected_columns(settings), _ROWS_TO_JUDGE_BY))


def _labels_images(path: Path, settings: SourceSettings, class_names: Collection[str] = ()) -> bool:
    """Return whether a table gives images their labels, to judge by its first rows.

    A file of kacim's predictions does not. Nor does a key to the class folders, whose rows are `class_names`.
    """
    try:
        table = _first_rows(path, settings)
        path_column = choose_path_column(table, settings)
        if _holds_predictions(table) or all(cell in class_names for cell in image_names(table, path_column)):
            return False
        # A table with several usual label columns counts too. It is refused when it is listed, with the remedy.
        if settings.label_column or not usual_label_columns(table):
            read_labels(table, settings.label_column, taken=columns_behind(table, path_column))
    except UserError:
        return False
    return True


def _holds_predictions(table: Table) -> bool:
    """Return whether the table begins as those that kacim writes: path, label, and a class's probability."""
    return len(table.header) > 2 and table.header[:2] == ["path", "label"] and table.header[2].startswith("p_")


def _column_of_folders(path: Path, settings: SourceSettings, folder_names: Collection[str]) -> str | None:
    """Return the column in which a table names the folders, if it gives several of them one label."""
    try:
        table = _first_rows(path, settings)
        for name, first_cell in zip(table.header, table.rows[0], strict=True):
            if first_cell in folder_names:
                labels = read_labels(table, None, taken=[name]).cells
                if len(set(labels)) < len(set(table.column(name))):
                    return name
    except UserError:
        return None  # the table is about something else
    return None


def _list_tables(
    tables: Tree, settings: SourceSettings, columns: Sequence[str], finder: Finder | None, are_optional: bool
) -> Listing | None:
    """Return the images of `tables` as one listing, or None if no table's images are found.

    A table whose images are not found is passed over if there are others, or if the tables `are_optional`.
    """
    listings = {}
    for name, file in tables.items():
        try:
            listings[name] = list_table(file, settings, columns, finder)
        except NoImagesFound:
            if len(tables) == 1 and not are_optional:
                raise
    if not listings:
        return None
    listing = _merged(listings, columns) if len(listings) > 1 else next(iter(listings.values()))
    listing.tables = list(listings)
    return listing


def _merged(listings: dict[str, Listing], columns: Sequence[str]) -> Listing:
    """Return the listings of several tables as one. They must be one for each side, or for each folder of images."""
    first = next(iter(listings.values()))
    entries = [entry for listing in listings.values() for entry in listing.entries]
    sides = {_side_of_table(name) for name in listings}

    one_for_each_side = len(sides - {None}) == len(listings)
    one_for_each_folder = all(_lies_with_its_images(name, listing) for name, listing in listings.items())
    share_images = len({entry.name for entry in entries}) < len(entries)
    if share_images or not (one_for_each_side or one_for_each_folder):
        raise UserError(f"{first.root} has several tables of labels: {short_list(listings, 6)}. Give one as --data.")

    notes = list(dict.fromkeys(note for listing in listings.values() for note in listing.notes))
    split_is_used = any(column_key(name) == "split" for name in columns)
    if None not in sides and not split_is_used:
        notes.append(POOLED)
    _, _, columns_used = first.how.partition(":")
    return Listing(
        root=first.root,
        how=f"the tables {short_list(listings)}:{columns_used}",
        entries=entries,
        problems={name: why for listing in listings.values() for name, why in listing.problems.items()},
        notes=notes,
        is_ham10000=first.is_ham10000,
    )


def _side_of_table(name: str) -> str | None:
    """Return the side of a split that a table's own name mentions, or else the nearest of its folders."""
    for part in reversed(name.split("/")):
        if side := side_in(part):
            return side
    return None


def _lies_with_its_images(table_name: str, listing: Listing) -> bool:
    """Return whether all of a table's images are in the subfolder that holds the table."""
    subfolder = posixpath.dirname(table_name) + "/"
    return all(entry.name.startswith(subfolder) for entry in listing.entries)


def _reconcile(class_folders: Listing, table: Listing) -> Listing:
    """Return the one to use of two listings of the same images, and refuse them if they disagree.

    A table that sorts the images as the folders do is needed only if it has groups.
    """
    if _sort_alike(class_folders, table):
        if not any(entry.groups for entry in table.entries):
            return class_folders
        lists_every_image = len(table.entries) + len(table.problems) >= len(class_folders.entries)
        if lists_every_image:
            return table
    raise UserError(
        f"{table.tables[0]} and the folders' names both label the images of {class_folders.root}, and they differ. "
        f"For the table, give it as --data, or name its --label-column. {_OR_FOLDERS}"
    )


def _sort_alike(class_folders: Listing, table: Listing) -> bool:
    """Return whether each folder has one label of its own in the table, which is not another folder's name."""
    folder_by_file = {entry.file: label_key(entry.label) for entry in class_folders.entries}
    folder_names = set(folder_by_file.values())
    pairs = {(folder_by_file.get(entry.file), label_key(entry.label)) for entry in table.entries}
    paired_folders = {folder for folder, _ in pairs}
    paired_labels = {label for _, label in pairs}
    is_one_to_one = len(pairs) == len(paired_folders) == len(paired_labels)
    return is_one_to_one and all(folder == label for folder, label in pairs if label in folder_names)
