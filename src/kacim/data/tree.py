"""The user's files under a folder."""

import os
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

from kacim.checksums import LIST_FILE
from kacim.data.archives import unpacked
from kacim.data.images import IMAGE_SUFFIXES
from kacim.own_files import MARKS
from kacim.results.folder import CONTENTS

Tree = dict[str, Path]  # name below the root, with forward slashes → the file

_LITTER = {"__MACOSX", "Thumbs.db", "desktop.ini"}


def files_under(root: Path) -> Tree:
    """Every file that is neither hidden nor kacim's own, following links."""
    return dict(sorted(walk(root)))


def images_in(tree: Tree) -> Tree:
    return {name: file for name, file in tree.items() if file.suffix.lower() in IMAGE_SUFFIXES}


def walk(folder: Path, prefix: str = "", above: frozenset[Path] = frozenset()) -> Iterator[tuple[str, Path]]:
    """`files_under`, one at a time."""
    with os.scandir(folder) as entries:
        found = {entry.name: entry.is_dir() for entry in entries}
    real = folder.resolve()
    if real in above or (above and LIST_FILE in found):  # a link to a folder above it, or a cache
        return
    holds_results = MARKS in found or {"study.json", "plans"} <= found.keys() or {"fits", "fits.csv"} <= found.keys()
    for entry, is_folder in sorted(found.items()):
        if entry.startswith(".") or entry in _LITTER or (holds_results and entry in CONTENTS):
            continue
        name = prefix + unicodedata.normalize("NFC", os.fsencode(entry).decode(errors="backslashreplace"))
        if is_folder:
            yield from walk(folder / entry, name + "/", above | {real})
        else:
            yield name, folder / entry


def files_inside(tree: Tree, archives: Iterable[str], cache_dir: Path) -> Tree:
    """The files in the tree's named archives, each under its archive's name."""
    return {
        f"{archive}/{name}": path
        for archive in archives
        for name, path in files_under(unpacked(tree[archive], cache_dir)).items()
    }
