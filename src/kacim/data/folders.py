"""Images labelled by the folder that they lie in."""

from collections.abc import Sequence
from pathlib import Path

from kacim.data.listing import Entry, Listing
from kacim.data.tree import Tree
from kacim.tables.spelling import column_key, side_of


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
    sides = set(filter(side_of, nested))
    asked = [column for column in columns if sides and column_key(column) == "split"]

    listing = Listing(root)
    if sides and not asked:
        listing.notes.append(
            f"The folders {' and '.join(sorted(sides))} are pooled, then split anew. To keep them apart, give "
            "--split-column split."
        )
    class_depth = depth + bool(sides)
    for name, parts in folders.items():
        if len(parts) <= class_depth or (sides and parts[depth] not in sides):
            listing.problems[name] = "lies in no class folder"
        else:
            cells = tuple((column, parts[depth]) for column in asked)
            listing.entries.append(Entry(name, images[name], parts[class_depth], cells=cells))
    return listing
