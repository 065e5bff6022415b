"""Images labelled by the folder that they lie in."""

from pathlib import Path

from kacim.data.listing import Entry, Listing
from kacim.data.tree import Tree

_SIDES = {"train", "training", "test", "testing", "val", "valid", "validation"}


def list_class_folders(root: Path, images: Tree) -> Listing:
    """Read `<class>/…` and `<train, test or val>/<class>/…`, below any folders that only wrap them."""
    folders = {name: name.split("/")[:-1] for name in images}
    depth = 0
    while True:
        tops = {parts[depth] for parts in folders.values() if len(parts) > depth}
        nested = {parts[depth] for parts in folders.values() if len(parts) > depth + 1}
        if len(tops) != 1 or not nested:
            break
        depth += 1
    sides = {top for top in nested if top.lower() in _SIDES}

    listing = Listing(root)
    if sides:
        listing.notes.append(f"The folders {' and '.join(sorted(sides))} are pooled, then split anew.")
    class_depth = depth + bool(sides)
    for name, parts in folders.items():
        if len(parts) <= class_depth or (sides and parts[depth] not in sides):
            listing.problems[name] = "lies in no class folder"
        else:
            listing.entries.append(Entry(name, images[name], parts[class_depth]))
    return listing
