"""The user's files under a folder."""

import filecmp
import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path, PurePosixPath

from kacim.data.sources.archives import is_archive, unpacked
from kacim.plumbing.checksums import LIST_FILE
from kacim.plumbing.errors import UserError
from kacim.plumbing.own_files import MARKS
from kacim.results.folder import CONTENTS
from kacim.tables.metadata import IMAGE_SUFFIXES
from kacim.tables.spelling import column_key, side_of, text_key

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


class Finder:
    """Finds an image by its path, or else by its file name, with or without the suffix."""

    def __init__(self, root: Path, cache_dir: Path) -> None:
        self.root = root
        self.cache_dir = cache_dir
        self.folder = unpacked(root, cache_dir)
        self.inside_archives: Tree = {}

    @cached_property
    def tree(self) -> Tree:
        return files_under(self.folder)

    @property
    def images(self) -> Tree:
        return images_in(self.inside_archives | self.tree)

    @cached_property
    def index(self) -> dict[str, Tree]:
        index: dict[str, Tree] = defaultdict(dict)
        for name, file in self.images.items():
            path = PurePosixPath(text_key(name))
            index[path.name][name] = index[path.stem][name] = file
        return dict(index)

    def open_archives(self, names: list[str]) -> None:
        self.inside_archives = self.inside_archives or files_inside(self.tree, names, self.cache_dir)
        self.__dict__.pop("index", None)

    def find_all(self, cells: list[str], table: Path, is_ham10000: bool) -> list[Tree]:
        """Each cell's images: one, none, or those of the folder that it names."""
        cells = [cell.replace("\\", "/") for cell in cells]
        near = table.parent.relative_to(self.folder) if table.is_relative_to(self.folder) else Path()
        found = [self._find(cell, near) for cell in cells]
        if all(image or not cell for image, cell in zip(found, cells, strict=True)) or (any(found) and not is_ham10000):
            return found
        archives = filter(is_archive, self.tree)
        self.open_archives([name for name in archives if not is_ham10000 or "ham10000images" in column_key(name)])
        found = [image or self._find(cell, near) for image, cell in zip(found, cells, strict=True)]
        return found if any(found) else self._without_top_folders(cells) or self._in_folders(cells)

    def _find(self, cell: str, near: Path) -> Tree:
        path = PurePosixPath(cell)
        for place in dict.fromkeys((path, near.as_posix() / path)):
            if _is_file(self.folder / place):
                return {str(place): self.folder / place}
        wanted = PurePosixPath(text_key(str(path)))
        matches = sorted(
            (name, file)
            for name, file in self.index.get(wanted.name, {}).items()
            if f"/{PurePosixPath(text_key(name)).parent}".endswith(f"/{wanted.parent}") or len(wanted.parts) == 1
        )
        for name, file in matches[1:]:
            # Kaggle ships every image twice, in folders that differ in letter case.
            if not filecmp.cmp(file, matches[0][1], shallow=False):
                raise UserError(
                    f"{cell!r} could be {matches[0][0]} or {name}, which differ. "
                    "Put paths in the table, or narrow --image-root or --test-image-root."
                )
        return dict(matches[:1])

    def _without_top_folders(self, cells: list[str]) -> list[Tree]:
        """For paths that all start in a folder of another machine, or in the root's former name."""
        paths = [cell.split("/") for cell in cells]
        for depth, top in enumerate(posixpath.commonprefix([path[:-1] for path in paths if path != [""]]), 1):
            if side_of(top) not in (None, side_of(self.root.resolve().name)):  # test/1.png is not train/1.png
                break
            rests = ["/".join(path[depth:]) for path in paths]
            if any(found := [{rest: self.folder / rest} if _is_file(self.folder / rest) else {} for rest in rests]):
                return found
        return []

    def _in_folders(self, cells: list[str]) -> list[Tree]:
        """For a row a lesion, whose images lie in a folder of that name."""
        folders: dict[str, Tree] = defaultdict(dict)
        masks = masks_among(images := self.images)
        for name in sorted(images.keys() - masks):
            parts = text_key(name).split("/")[:-1]
            for start in range(len(parts)):
                folders["/".join(parts[start:])][name] = images[name]
        found = [folders.get(text_key(cell).strip("/"), {}) for cell in cells]
        for cell, own in zip(cells, found, strict=True):
            if len(places := sorted(set(map(posixpath.dirname, own)))) > 1:
                raise UserError(f"{cell!r} could be the folder {places[0]} or {places[1]}. Put paths in the table.")
        return found


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113, as Path's raises for a cell that is too long to be a name


_KINDS = "(masks?|seg|segmentations?|overlays?|gt|ground.?truths?|anno|annotations?|labels?|superpixels|lesion|roi)"
_IN_NAME = re.compile(rf"[-_ .]{_KINDS}([-_ ]?\d+)?$|^{_KINDS}[-_ ]")
_FOLDER = re.compile(_KINDS)
_IMAGE_FOLDER = re.compile("images?|imgs?|photos?|originals?")


def masks_among(names: Iterable[str]) -> set[str]:
    """Those marked as masks by name or folder, if most have an unmarked twin: `mask` may also be a class."""
    plain, by_name, by_folder = set(), {}, {}
    for name in names:
        path = PurePosixPath(text_key(name))
        place = tuple(
            part for part in path.parent.parts if not (_FOLDER.fullmatch(part) or _IMAGE_FOLDER.fullmatch(part))
        )
        if _IN_NAME.search(path.stem):
            by_name[name] = (_IN_NAME.sub("", path.stem),)
        elif any(map(_FOLDER.fullmatch, path.parent.parts)):
            by_folder[name] = (*place, "/", path.stem)
        else:
            plain |= {(path.stem,), (*place, "/", path.stem)}
    masks: set[str] = set()
    for marked in (by_name, by_folder):
        twinned = {name for name, twin in marked.items() if twin in plain}
        masks |= marked.keys() if 2 * len(twinned) > len(marked) else set()
    return masks
