"""From a table's cells to the images that they name."""

import filecmp
import os
import posixpath
from collections import defaultdict
from functools import cached_property
from pathlib import Path, PurePosixPath

from kacim.data.archives import is_archive, unpacked
from kacim.data.masks import masks_among
from kacim.data.tree import Tree, files_inside, files_under, images_in
from kacim.errors import UserError
from kacim.tables.spelling import column_key, side_of, text_key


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
