"""Images labelled by the folder that they lie in."""

from collections.abc import Collection, Sequence
from pathlib import Path

from kacim.data.classes import names_an_outcome
from kacim.data.listing import Entry, Listing
from kacim.data.tree import Tree
from kacim.errors import listing
from kacim.tables.spelling import column_key, side_in, side_of, words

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
    result.how += f": {listing(sorted({entry.label for entry in result.entries}))}"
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
        return f"sources, with the classes {listing(sorted(inner))} inside"
    return None


def _look_like_sides(names: Collection[str]) -> bool:
    """One alone may be a class: a train, or a test tube."""
    return len(set(map(side_in, names)) - {None}) > 1 and 2 * sum(map(bool, map(side_in, names))) >= len(names)
