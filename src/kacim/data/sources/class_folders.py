"""Images that are labelled by the names of their folders, and folders that only look like classes."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from kacim.data.manifest import FOLDER_IDS, SPLIT_COLUMN, Entry, Manifest
from kacim.data.sources.files import Tree
from kacim.data.sources.sides import leave_out_unlabelled_test_side
from kacim.plumbing.errors import short_list
from kacim.tables.groups import FEW_GROUPS
from kacim.tables.spelling import column_key, group_key, names_an_outcome, side_in, side_of, words

# Numbered folders with one of these words, such as images_001 and images_002, are no classes.
_WORDS_FOR_PARTS = {
    *("part", "fold", "batch", "chunk", "shard", "split", "set", "subset", "folder", "archive", "vol", "data"),
    *("image", "images", "img", "imgs", "patient", "subject", "case", "lesion", "site", "center", "hospital"),
}
# But with one of these too, as in lesion_type_1, they are.
_WORDS_FOR_CLASSES = {"class", "grade", "stage", "type", "label", "level", "category"}
_SHARD = re.compile(r"(^|[-_.])\d{3,}\.(tar|tgz)|\.parquet$", re.IGNORECASE)  # as train-0007.tar is


def list_class_folders(root: Path, images: Tree, columns: Sequence[str]) -> Manifest:
    """Return the images in `<class>/…` or `<train, val or test>/<class>/…`, below any folders that only wrap those.

    The sides are the column `split`, also under any spelling of that among `columns`. Folders below a class are ids.
    """
    folders_by_image = _without_wrappers({name: name.split("/")[:-1] for name in images})
    side_folders = _side_folders(folders_by_image.values())
    split_columns = [SPLIT_COLUMN, *(column for column in columns if column_key(column) == SPLIT_COLUMN)]

    manifest = Manifest(root, "folder names as classes")
    subfolders = {}
    for name, folders in folders_by_image.items():
        below_side = _below_side(folders, side_folders) if side_folders else folders
        entry = Entry(name, images[name], label=below_side[0] if below_side else "")
        if side_folders and folders and (folders[0] in side_folders or side_in(folders[0]) == "test"):
            entry.cells = dict.fromkeys(split_columns, _side_cell(folders[0]))
        subfolders[name] = below_side[1:]
        manifest.entries.append(entry)

    leave_out_unlabelled_test_side(manifest, lambda label: not label)
    manifest.problems = {entry.name: "lies in no class folder" for entry in manifest.entries if not entry.label}
    manifest.entries = [entry for entry in manifest.entries if entry.label]
    _read_subfolders(manifest, subfolders, split_columns)
    manifest.how += f": {short_list(sorted(manifest.distinct_labels()))}"
    return manifest


def _read_subfolders(manifest: Manifest, subfolders: dict[str, list[str]], split_columns: list[str]) -> None:
    """Give the entries their ids from the first level at which a class has several folders. That may be the sides'."""
    for level in range(max(map(len, subfolders.values()), default=0)):
        deep_enough = [entry for entry in manifest.entries if len(subfolders[entry.name]) > level]
        folders = [subfolders[entry.name][level] for entry in deep_enough]
        labels = [entry.label for entry in deep_enough]
        if len(set(zip(labels, folders, strict=True))) == len(set(labels)):
            continue
        are_sides = all(map(side_of, set(folders))) and not manifest.has_column(SPLIT_COLUMN)
        for entry, folder in zip(deep_enough, folders, strict=True):
            if are_sides:
                entry.cells = dict.fromkeys(split_columns, folder)
            elif group_key(folder) is not None:
                entry.groups = ((FOLDER_IDS, folder),)
        if not are_sides:
            if doubt := _doubt_on_folders(deep_enough, subfolders, level):
                manifest.doubts_on_ids[FOLDER_IDS] = f"In {manifest.root}, {doubt}"
            return


def _doubt_on_folders(entries: list[Entry], subfolders: dict[str, list[str]], level: int) -> str | None:
    """Return why the folders at that level below the classes may not be patients, with the remedies, or None."""
    names = sorted({subfolders[entry.name][level] for entry in entries})
    depth = entries[0].name.count("/") - len(subfolders[entries[0].name]) + level
    remedy = (
        f"If each must stay on one side of a split, give --group-pattern '^(?:[^/]+/){{{depth}}}([^/]+)/'. If not, "
        "give a pattern of your own, or --group-column none."
    )
    if len(set(map(group_key, names))) < FEW_GROUPS:
        listed = short_list(names, 4)
        return f"the classes hold {len(names)} folders ({listed}), which may be patients or mere batches. {remedy}"

    paths_by_class = defaultdict(set)
    for entry in entries:
        paths_by_class[entry.label].add(tuple(subfolders[entry.name][level : level + 2]))
    for label, paths in paths_by_class.items():
        folder, *others = {path[0] for path in paths}
        if not others and len(paths) > 1:
            return (
                f"the class {label} has the one folder {folder} where others have patients, and that has several "
                f"inside. It may be a patient like those, or only wrap its patients. {remedy}"
            )
    return None


def _without_wrappers(folders_by_image: dict[str, list[str]]) -> dict[str, list[str]]:
    """Return each image's folders, without those at the top that have no sibling and hold further folders."""
    while True:
        top_folders = {folders[0] for folders in folders_by_image.values() if folders}
        has_subfolders = any(len(folders) > 1 for folders in folders_by_image.values())
        if len(top_folders) != 1 or not has_subfolders:
            return folders_by_image
        folders_by_image = {name: folders[1:] for name, folders in folders_by_image.items()}


def _side_folders(folder_lists: Collection[list[str]]) -> set[str]:
    """Return the top folders that are sides of a split, with further folders inside them."""
    parents = {folders[0] for folders in folder_lists if len(folders) > 1}
    # A name that only mentions a side, such as seg_train, counts where its siblings do so too.
    read_side = side_in if _look_like_sides(parents) else side_of
    return {name for name in parents if read_side(name)}


def _below_side(folders: list[str], side_folders: set[str]) -> list[str]:
    """Return an image's folders below its side's. There are none for an image that lies in no side."""
    if not folders or folders[0] not in side_folders:
        return []
    # An unpacked archive may repeat its side's name, as in seg_train/seg_train/forest.
    side_is_repeated = len(folders) > 2 and folders[1] == folders[0]
    return folders[2:] if side_is_repeated else folders[1:]


def _side_cell(side_folder: str) -> str:
    """Return a side's value in the column `split`: its folder's name, or else the side that the name mentions."""
    return side_folder if side_of(side_folder) else str(side_in(side_folder))


def other_reading(class_folders: Manifest) -> str | None:
    """Return what the folders look like if that is something other than classes, such as "numbered parts"."""
    names = class_folders.distinct_labels()
    if names and all(map(_SHARD.search, names)):
        return "the shards of a set, in which no labels were found"
    if _look_like_sides(names):
        return "the sides of a split"
    if _look_like_numbered_parts(names):
        return "numbered parts"
    inner_names = {entry.name.split("/")[-2] for entry in class_folders.entries} - names
    inner_are_classes = len(inner_names) > 1 and all(names_an_outcome(name) for name in inner_names)
    if inner_are_classes and not any(names_an_outcome(name) for name in names):
        return f"sources, with the classes {short_list(sorted(inner_names))} inside"
    return None


def _look_like_sides(names: Collection[str]) -> bool:
    """Return whether at least half of `names` mention a side, and not all of them the same.

    One side alone may well be a class: a train, or a test tube.
    """
    sides = [side_in(name) for name in names if side_in(name)]
    return len(set(sides)) > 1 and len(sides) >= len(names) / 2


def _look_like_numbered_parts(names: Collection[str]) -> bool:
    """Return whether `names` differ only in their numbers, and their words speak of parts and not of classes."""
    wordings = {tuple(words(name)) for name in names}
    if len(names) < 2 or len(wordings) > 1:
        return False
    shared_words = set(wordings.pop())
    return bool(shared_words & _WORDS_FOR_PARTS) and not shared_words & _WORDS_FOR_CLASSES
