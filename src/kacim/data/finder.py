"""From a table's cell to the image that it names."""

import filecmp
from collections import defaultdict
from functools import cached_property
from pathlib import Path, PurePosixPath

from kacim.data.images import IMAGE_SUFFIXES
from kacim.data.tree import Tree, files_inside, files_under, is_archive, unpacked
from kacim.errors import UserError
from kacim.tables.spelling import column_key, text_key


class Finder:
    """Finds the image that a cell names, by its path or else by its file name, with or without the suffix."""

    def __init__(self, root: Path, cache_dir: Path) -> None:
        self.cache_dir = cache_dir
        self.folder = unpacked(root, cache_dir)
        self.inside_archives: Tree = {}

    @cached_property
    def tree(self) -> Tree:
        return files_under(self.folder)

    @cached_property
    def index(self) -> dict[str, Tree]:
        index: dict[str, Tree] = defaultdict(dict)
        for name, file in (self.inside_archives | self.tree).items():
            if file.suffix.lower() in IMAGE_SUFFIXES:
                path = PurePosixPath(text_key(name))
                index[path.name][name] = index[path.stem][name] = file
        return dict(index)

    def find_all(self, references: list[str], is_ham10000: bool) -> list[tuple[str, Path] | None]:
        found = list(map(self.find, references))
        if all(image or not cell for image, cell in zip(found, references, strict=True)):
            return found
        archives = list(filter(is_archive, self.tree))
        if is_ham10000:
            archives = [name for name in archives if "ham10000images" in column_key(name)]
        elif any(found):
            return found
        self.inside_archives = files_inside(self.tree, archives, self.cache_dir)
        self.__dict__.pop("index", None)
        return [image or self.find(reference) for image, reference in zip(found, references, strict=True)]

    def find(self, reference: str) -> tuple[str, Path] | None:
        path = PurePosixPath(reference.replace("\\", "/"))
        if len(path.name) < 250 and (self.folder / path).is_file():
            return str(path), self.folder / path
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
                    f"{reference!r} could be {matches[0][0]} or {name}, which differ. "
                    "Put paths in the table, or narrow --image-root or --test-image-root."
                )
        return matches[0] if matches else None
