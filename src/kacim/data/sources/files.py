"""The user's files under a folder: listing them, finding an image among them, and telling masks from images."""

import filecmp
import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from functools import cache, cached_property
from pathlib import Path, PurePosixPath

from kacim.data.sources import ham10000
from kacim.data.sources.archives import is_archive, unpacked
from kacim.data.sources.scans import is_unnamed_dicom
from kacim.plumbing.caches import LIST_FILE, is_litter
from kacim.plumbing.errors import UserError
from kacim.results.outputs import own_files
from kacim.tables.roles import IMAGE_SUFFIXES
from kacim.tables.spelling import side_of, text_key

Tree = dict[str, Path]  # name below the root, with forward slashes → the file


_MASK_WORD = "(masks?|seg|segmentations?|overlays?|gt|ground.?truths?|anno|annotations?|labels?|superpixels|lesion|roi)"
_MASK_MARK = re.compile(rf"[-_ .]{_MASK_WORD}([-_ ]?\d+)?$|^{_MASK_WORD}[-_ ]")  # as in x_mask, x_mask_2 and mask_x
_MASK_FOLDER = re.compile(_MASK_WORD)
_IMAGE_FOLDER = re.compile("images?|imgs?|photos?|originals?")


def files_under(root: Path) -> Tree:
    """Return the files under `root` that are neither hidden nor kacim's own, in the order of their names."""
    return dict(sorted(_walk(root, "", ancestors=set(), passed_over=set())))


def _walk(folder: Path, prefix: str, ancestors: Set[Path], passed_over: set[Path]) -> Iterator[tuple[str, Path]]:
    """Yield the name and the path of each of those files. Links are followed.

    `prefix` is the folder's name below the root, and `ancestors` are the resolved folders above it. The files of each
    result that is met are added to `passed_over`.
    """
    with os.scandir(folder) as entries:
        is_folder_by_name = {entry.name: entry.is_dir() for entry in entries}
    resolved = folder.resolve()
    is_link_to_ancestor = resolved in ancestors
    is_cache_below_root = bool(ancestors) and LIST_FILE in is_folder_by_name
    if is_link_to_ancestor or is_cache_below_root:
        return

    if any(is_folder_by_name.values()):  # every result has a subfolder, if only that of its marks
        passed_over |= own_files(folder)
    for name, is_folder in is_folder_by_name.items():
        path = folder / name
        if is_litter(name) or path in passed_over:
            continue
        if is_folder:
            yield from _walk(path, f"{prefix}{as_name(name)}/", ancestors | {resolved}, passed_over)
        else:
            yield prefix + as_name(name), path


def as_name(file_name: str) -> str:
    """Return a file's name with escapes for bytes that are not UTF-8, and with accents as tables spell them."""
    return unicodedata.normalize("NFC", os.fsencode(file_name).decode(errors="backslashreplace"))


class Finder:
    """Finds the images that a table names, in a folder or an archive.

    An image is looked for by its path, and then by its file name, with or without the suffix. The folder is listed
    only once a path fails.
    """

    def __init__(self, root: Path, cache_dir: Path) -> None:
        self.root = root
        self.cache_dir = cache_dir
        self.folder = unpacked(root, cache_dir)
        self.inside_archives: Tree = {}  # filled by `open_archives`
        self._images_by_name: dict[str, Tree] | None = None
        self._is_image = cache(lambda file: file.suffix.lower() in IMAGE_SUFFIXES or is_unnamed_dicom(file))

    @cached_property
    def tree(self) -> Tree:
        """The files in the folder itself."""
        return files_under(self.folder)

    @property
    def files(self) -> Tree:
        """The files in the folder, and in those of its archives that were opened."""
        return self.inside_archives | self.tree

    @property
    def images(self) -> Tree:
        """The images among `files`."""
        return {name: file for name, file in self.files.items() if self._is_image(file)}

    def open_archives(self, archives: Iterable[str]) -> None:
        """Add the files in these archives of the tree, each under its archive's name, unless some are open already."""
        if self.inside_archives:
            return
        for archive in archives:
            contents = files_under(unpacked(self.tree[archive], self.cache_dir))
            self.inside_archives |= {f"{archive}/{name}": file for name, file in contents.items()}
        self._images_by_name = None

    def find_all(self, references: list[str], table: Path) -> list[Tree]:
        """Return the images of each of a table's references: one, none, or those of the folder that it names."""
        references = [reference.replace("\\", "/") for reference in references]
        table_folder = self._folder_of(table)
        images = [self._find(reference, table_folder) for reference in references]
        all_are_found = all(image for image, reference in zip(images, references, strict=True) if reference)
        archives = [] if all_are_found else list(filter(is_archive, self.tree))
        # HAM10000 comes as two archives, of which only one may have been unpacked.
        parts = list(filter(ham10000.is_image_archive, archives))
        if all_are_found or (any(images) and not parts):
            return images

        self.open_archives(parts or archives)
        for row, reference in enumerate(references):
            images[row] = images[row] or self._find(reference, table_folder)
        if any(images):
            return images
        return self._find_without_top_folders(references) or self._find_folders(references)

    def _folder_of(self, table: Path) -> Path:
        """Return the name of the folder that holds a table, below the root. For one that lies elsewhere it is empty."""
        for name, file in self.inside_archives.items():
            if file == table:
                return Path(name).parent
        return table.parent.relative_to(self.folder) if table.is_relative_to(self.folder) else Path()

    def _find(self, reference: str, table_folder: Path) -> Tree:
        """Return the one image that `reference` names, from the root or from the table's folder, or else nothing."""
        path = PurePosixPath(reference)
        found = self._at(str(path))
        if not found and table_folder.parts:
            found = self._at(str(table_folder.as_posix() / path))
        return found or self._find_by_name(reference)

    def _at(self, name: str) -> Tree:
        """Return the file at exactly that path, or else nothing."""
        file = self.inside_archives.get(name, self.folder / name)
        exists = os.path.isfile(file)  # noqa: PTH113, as Path's raises for a cell that is too long to be a name
        return {name: file} if exists else {}

    def _find_by_name(self, reference: str) -> Tree:
        """Return the image whose name ends as `reference` does, in any letter case, or else nothing."""
        wanted = PurePosixPath(text_key(str(PurePosixPath(reference))))
        matches = sorted(self._images_called(wanted.name).items())
        if len(wanted.parts) != 1:
            matches = [(name, file) for name, file in matches if _lies_in(name, wanted.parent)]
        if not matches:
            return {}

        first_name, first_file = matches[0]
        for name, file in matches[1:]:
            # Equal files are no question: Kaggle ships every image twice, in folders that differ in letter case.
            if not filecmp.cmp(file, first_file, shallow=False):
                raise UserError(
                    f"{reference!r} could be {first_name} or {name}, which differ. "
                    "Put paths in the table, or narrow --image-root or --test-image-root."
                )
        return {first_name: first_file}

    def _images_called(self, file_name: str) -> Tree:
        """Return the images in any folder that have this `text_key` of a file name, with or without its suffix."""
        if self._images_by_name is None:
            self._images_by_name = defaultdict(dict)
            for name, file in self.images.items():
                path = PurePosixPath(text_key(name))
                self._images_by_name[path.name][name] = file
                self._images_by_name[path.stem][name] = file
        return self._images_by_name.get(file_name, {})

    def _find_without_top_folders(self, references: list[str]) -> list[Tree]:
        """Return the images of paths that all start in a folder of another machine, or in the root's former name.

        The folders that all paths share are dropped one by one. The list is empty if that never finds an image.
        """
        paths = [reference.split("/") for reference in references]
        shared_folders = posixpath.commonprefix([path[:-1] for path in paths if path != [""]])
        side_of_root = side_of(self.root.resolve().name)
        for dropped, folder in enumerate(shared_folders, start=1):
            if side_of(folder) not in (None, side_of_root):  # test/1.png is not train/1.png
                break
            images = [self._at("/".join(path[dropped:])) for path in paths]
            if any(images):
                return images
        return []

    def _find_folders(self, references: list[str]) -> list[Tree]:
        """Return the images in the folder that each reference names, as for a table with a row for each lesion."""
        images = self.images
        images_by_folder: dict[str, Tree] = defaultdict(dict)  # under each ending of the folder's path
        for name in sorted(images.keys() - masks_among(images)):
            folders = text_key(name).split("/")[:-1]
            for start in range(len(folders)):
                images_by_folder["/".join(folders[start:])][name] = images[name]

        images_by_row = []
        for reference in references:
            row_images = images_by_folder.get(text_key(reference).strip("/"), {})
            places = sorted({posixpath.dirname(name) for name in row_images})
            if len(places) > 1:
                raise UserError(
                    f"{reference!r} could be the folder {places[0]} or {places[1]}. Put paths in the table."
                )
            images_by_row.append(row_images)
        return images_by_row


def _lies_in(name: str, folders: PurePosixPath) -> bool:
    """Return whether the innermost folders of the file `name` are `folders`, which are given as a `text_key`."""
    return f"/{PurePosixPath(text_key(name)).parent}".endswith(f"/{folders}")


def masks_among(names: Iterable[str]) -> set[str]:
    """Return the names that belong to masks and overlays.

    A mask is marked by its name, as x_mask.png is, or by its folder, as masks/x.png is. But `mask` may also be a class.
    So each kind of mark counts only if most files that bear it have a twin: the unmarked image that they belong to.
    """
    unmarked_stems = set()
    unmarked_places = set()
    twin_stems = {}  # of the files that are marked by their name; the twin may lie in any folder
    twin_places = {}  # of those that are marked by their folder
    for name in names:
        path = PurePosixPath(text_key(name))
        if _MASK_MARK.search(path.stem):
            twin_stems[name] = _MASK_MARK.sub("", path.stem)
        elif any(_MASK_FOLDER.fullmatch(folder) for folder in path.parent.parts):
            twin_places[name] = _place(path)
        else:
            unmarked_stems.add(path.stem)
            unmarked_places.add(_place(path))
    return _if_most_have_twins(twin_stems, unmarked_stems) | _if_most_have_twins(twin_places, unmarked_places)


def _place(path: PurePosixPath) -> str:
    """Return a path without its suffix and without folders such as images/ and masks/, which is equal for twins."""
    folders = [name for name in path.parent.parts if not _MASK_FOLDER.fullmatch(name)]
    folders = [name for name in folders if not _IMAGE_FOLDER.fullmatch(name)]
    return "/".join([*folders, path.stem])


def _if_most_have_twins(twin_by_name: dict[str, str], unmarked: set[str]) -> set[str]:
    """Return all the marked names if over half of their twins are among `unmarked`, and otherwise none."""
    with_twin = [name for name, twin in twin_by_name.items() if twin in unmarked]
    return set(twin_by_name) if len(with_twin) > len(twin_by_name) / 2 else set()
