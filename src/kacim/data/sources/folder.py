"""What labels the images of a folder or archive: its table, a table for each side of a split, or its folders."""

import posixpath
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from kacim.config.settings import SourceSettings
from kacim.data.classes import names_an_outcome
from kacim.data.pixels import FORMATS
from kacim.data.sources import ham10000
from kacim.data.sources.archives import is_archive
from kacim.data.sources.files import Finder, Tree, masks_among
from kacim.data.sources.listing import Entry, Listing
from kacim.data.sources.table import POOLED, NoImagesFound, column_of_folders, labels_images, list_table
from kacim.plumbing.errors import UserError, short_list
from kacim.tables.reading import TABLE_SUFFIXES
from kacim.tables.spelling import column_key, label_key, side_in, side_of, words

_OR_FOLDERS = "If the folders are the classes, give --folder-labels."


def list_folder(source: Path, settings: SourceSettings, columns: Sequence[str]) -> Listing:
    finder = Finder(source, Path(settings.cache_dir))
    tree, table_finder = finder.tree, None if settings.image_root else finder
    if not settings.folder_labels and (metadata := [file for name, file in tree.items() if ham10000.is_metadata(name)]):
        return list_table(metadata[0], settings, columns, table_finder)
    if not finder.images:
        archives = list(filter(is_archive, tree))
        if len(archives) == 1 and not any(labels_images(file, settings) for file in _tables(tree).values()):
            return list_folder(tree[archives[0]], settings, columns)
        finder.open_archives(archives)
    if not (images := finder.images):
        raise UserError(
            f"{source} holds no {FORMATS} images (DICOM is not read). "
            "For HAM10000, `kacim fetch ham10000` completes the download."
        )
    masks, files = masks_among(images), finder.inside_archives | tree
    folders = list_class_folders(source, {name: images[name] for name in images if name not in masks}, columns)
    tables = _tables(files)
    chosen = folders if settings.folder_labels else _choose(folders, tables, settings, columns, table_finder)

    unread = files.keys() - {entry.name for entry in chosen.entries} - chosen.problems.keys() - set(chosen.tables)
    unread -= {name for name in tree if is_archive(name) and finder.inside_archives}
    kinds = {"Masks and overlays": masks, "Images that no row names": images.keys() - masks}
    for kind, names in (kinds | {"Other files": files.keys() - images.keys()}).items():
        if own := sorted(unread & names):
            chosen.notes.append(f"{kind} are left out: {len(own)} ({short_list(own, 3)}).")
    if chosen is folders and settings.image_root:
        chosen.notes.append("--image-root has no effect on class folders: it is for a table.")
    return chosen


def _tables(tree: Tree) -> Tree:
    return {name: file for name, file in tree.items() if file.suffix.lower() in TABLE_SUFFIXES - {".txt"}}


def _choose(
    folders: Listing, tables: Tree, settings: SourceSettings, columns: Sequence[str], finder: Finder | None
) -> Listing:
    """Tables come first. Folders are classes where nothing speaks against that."""
    flags = settings.changed("path_column", "label_column", "group_column")
    flags += [name for name in columns if not any(name in dict(entry.cells) for entry in folders.entries)]
    names, looks_like = {entry.label for entry in folders.entries}, doubt(folders)
    could_be_classes = len(names) > 1 and not looks_like and not flags
    labelling = {name: file for name, file in tables.items() if labels_images(file, settings, () if flags else names)}
    if not labelling and len(tables) == 1 and (flags or len(names) < 2):
        labelling = tables  # its own error says what it lacks
    try:
        tabled = _list_tables(labelling, settings, columns, finder, optional=could_be_classes)
    except UserError as error:
        raise UserError(f"{error} {_OR_FOLDERS}" if len(names) > 1 and not flags else str(error)) from None
    if tabled:
        return _reconcile(folders, tabled) if could_be_classes else tabled
    remedy = "Give a table of labels as --data"
    if flags:
        raise UserError(f"{flags[0]} needs a table of labels, and none is known in {folders.root}. {remedy}.")
    for name, file in tables.items():
        if column := column_of_folders(file, names, settings):
            raise UserError(
                f"{name} gives the folders labels. To use those, give --path-column {column}. {_OR_FOLDERS}"
            )
    if looks_like:
        raise UserError(f"The folders {short_list(sorted(names), 4)} look like {looks_like}. {remedy}. {_OR_FOLDERS}")
    if not names:
        raise UserError(f"{folders.root} has no class folders. {remedy}, or put the images in one folder a class.")
    if unread := [name for name in tables if name not in labelling]:
        folders.notes.append(f"Labels come from folder names. If {unread[0]} has the right ones, give it as --data.")
    return folders


def _list_tables(
    tables: Tree, settings: SourceSettings, columns: Sequence[str], finder: Finder | None, optional: bool
) -> Listing | None:
    """One table, or one for each side of a split or in each folder of images."""
    listings = {}
    for name, file in tables.items():
        with suppress(*[NoImagesFound] * (optional or len(tables) > 1)):
            listings[name] = list_table(file, settings, columns, finder)
    if not listings:
        return None
    joined, *others = listings.values()
    joined.tables = list(listings)
    if others:
        sides = {next(filter(None, map(side_in, reversed(name.split("/")))), None) for name in listings}
        entries = [entry for each in listings.values() for entry in each.entries]
        homes = {name: posixpath.dirname(name) + "/" for name in listings}
        apart = all(entry.name.startswith(homes[name]) for name in listings for entry in listings[name].entries)
        if not (apart or len(sides - {None}) == len(listings)) or len({entry.name for entry in entries}) < len(entries):
            raise UserError(
                f"{joined.root} has several tables of labels: {short_list(listings, 6)}. Give one as --data."
            )
        joined.entries, joined.how = entries, f"the tables {short_list(listings)}:{joined.how.partition(':')[2]}"
        joined.problems = {name: why for each in listings.values() for name, why in each.problems.items()}
        joined.notes = list(dict.fromkeys(note for each in listings.values() for note in each.notes))
        if None not in sides and "split" not in map(column_key, columns):
            joined.notes.append(POOLED)
    return joined


def _reconcile(folders: Listing, table: Listing) -> Listing:
    """A table that sorts the images as the folders do is needed only for its groups. Any other is a question."""
    in_folder = {entry.file: label_key(entry.label) for entry in folders.entries}
    pairs = {(in_folder.get(entry.file), label_key(entry.label)) for entry in table.entries}
    names = set(in_folder.values())
    alike = len(pairs) == len(dict(pairs)) == len({label for _, label in pairs})
    alike &= all(folder == label for folder, label in pairs if label in names)
    if alike and not any(entry.groups for entry in table.entries):
        return folders
    if alike and len(table.entries) + len(table.problems) >= len(folders.entries):
        return table
    raise UserError(
        f"{table.tables[0]} and the folders' names both label the images of {folders.root}, and they differ. "
        f"For the table, give it as --data, or name its --label-column. {_OR_FOLDERS}"
    )


_PARTS = {"part", "fold", "batch", "chunk", "shard", "split", "set", "subset", "folder", "archive", "vol", "data"}
_PARTS |= {"image", "images", "img", "imgs", "patient", "subject", "case", "lesion", "site", "center", "hospital"}
_CLASSES = {"class", "grade", "stage", "type", "label", "level", "category"}


def list_class_folders(root: Path, images: Tree, columns: Sequence[str]) -> Listing:
    """Read `<class>/…` and `<train, test or val>/<class>/…`, below any folders that only wrap them.

    The folders above the classes are the column `split`.
    """
    folders = {name: name.split("/")[:-1] for name in images}
    depth = 0
    while True:
        tops = {parts[depth] for parts in folders.values() if len(parts) > depth}
        nested = {parts[depth] for parts in folders.values() if len(parts) > depth + 1}
        if len(tops) != 1 or not nested:
            break
        depth += 1
    sides = set(filter(side_in if _look_like_sides(nested) else side_of, nested))
    asked = [column for column in columns if sides and column_key(column) == "split"]

    result = Listing(root, "folder names as classes")
    if sides and not asked:
        result.notes.append(
            f"The folders {' and '.join(sorted(sides))} are pooled, then split anew. To keep them apart, give "
            "--split-column split."
        )
    for name, parts in folders.items():
        below = parts[depth:]
        if sides:  # an unpacked archive may repeat its side's name
            below = below[1 + (below[1:2] == below[:1] and len(below) > 2) :] if below and below[0] in sides else []
        if below:
            cells = tuple(
                (column, parts[depth] if side_of(parts[depth]) else str(side_in(parts[depth]))) for column in asked
            )
            result.entries.append(Entry(name, images[name], below[0], cells=cells))
        else:
            result.problems[name] = "lies in no class folder"
    result.how += f": {short_list(sorted({entry.label for entry in result.entries}))}"
    return result


def doubt(folders: Listing) -> str | None:
    """What the folders that would be classes look like, if that is something else."""
    names = {entry.label for entry in folders.entries}
    if _look_like_sides(names):
        return "the sides of a split"
    stems = {tuple(words(name)) for name in names}
    if len(stems) == 1 < len(names) and _PARTS.intersection(stem := stems.pop()) and not _CLASSES.intersection(stem):
        return "numbered parts"
    inner = {entry.name.split("/")[-2] for entry in folders.entries} - names
    if len(inner) > 1 and all(map(names_an_outcome, inner)) and not any(map(names_an_outcome, names)):
        return f"sources, with the classes {short_list(sorted(inner))} inside"
    return None


def _look_like_sides(names: Collection[str]) -> bool:
    """One alone may be a class: a train, or a test tube."""
    return len(set(map(side_in, names)) - {None}) > 1 and 2 * sum(map(bool, map(side_in, names))) >= len(names)
