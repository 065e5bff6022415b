"""Images labelled by a table: a column of paths or ids, labels or one-hot columns, and optional groups."""

import filecmp
from collections import defaultdict
from functools import cached_property
from pathlib import Path, PurePosixPath

from kacim.config.settings import SourceSettings
from kacim.data import ham10000
from kacim.data.images import IMAGE_SUFFIXES
from kacim.data.listing import Entry, Listing
from kacim.data.tree import Tree, files_inside, files_under, is_archive, unpacked
from kacim.errors import UserError, listing
from kacim.tables.reading import Table, read_table
from kacim.tables.spelling import column_key, text_key

# In order of preference.
PATH_COLUMNS = (
    *("path", "image_path", "file_path", "file", "file_name"),
    *("image", "image_id", "image_name", "isic_id", "id"),
)
LABEL_COLUMNS = ("label", "class", "dx", "diagnosis", "target", "category")
GROUP_COLUMNS = ("group", "group_id", "lesion_id", "lesion", "patient_id", "patient")
_NO_VALUE = {"", "nan", "n/a", "#n/a", "null"}
_NO_GROUP = _NO_VALUE | {"na", "none", "unknown", "-"}
_FLAGS = {
    "1": True,
    "1.0": True,
    "1,0": True,
    "true": True,
    "0": False,
    "0.0": False,
    "0,0": False,
    "false": False,
}


def list_table(path: Path, settings: SourceSettings) -> Listing:
    named = filter(None, (settings.path_column, settings.label_column, settings.group_column))
    table = read_table(path, (*named, *PATH_COLUMNS, *LABEL_COLUMNS, *GROUP_COLUMNS))
    path_column = _path_column(table, settings)
    references = table.column(path_column)
    group_columns = [settings.group_column] if settings.group_column else list(filter(table.find, GROUP_COLUMNS))
    groups = {column: table.column(column) for column in group_columns}
    labels = _labels(table, settings.label_column, {table.find(name) for name in (path_column, *groups)})

    is_ham10000 = all(map(table.find, ham10000.COLUMNS)) and labels == table.column("dx")
    root, found = _find(references, path, settings, is_ham10000)

    result = Listing(root, is_ham10000=is_ham10000)
    entries: dict[str, Entry] = {}
    for row, (reference, label, image) in enumerate(zip(references, labels, found, strict=True)):
        where = f"{path.name}, row {table.row_numbers[row]}"
        if not reference:
            result.problems[where] = "names no image"
        elif image is None:
            result.problems[reference] = f"missing ({where})"
        elif label.lower() in _NO_VALUE:
            result.problems[reference] = f"has no label, or more than one ({where})"
        else:
            keys = [(column, cells[row]) for column, cells in groups.items() if cells[row].lower() not in _NO_GROUP]
            entry = Entry(*image, label, tuple(keys))
            if entries.setdefault(entry.name, entry) != entry:
                raise UserError(f"{where} lists {reference!r} again, with another label or group. Keep one row.")
    result.entries = list(entries.values())
    return result


def images_in_table(path: Path, settings: SourceSettings) -> list[tuple[str, Path]]:
    """Each cell of the table's column of images, and its file or the place where that is missing."""
    table = read_table(path, (settings.path_column or "path", *PATH_COLUMNS))
    references = list(filter(None, table.column(_path_column(table, settings)))) or [""]
    root, found = _find(references, path, settings, False)
    return [(cell, image[1] if image else root / cell) for cell, image in zip(references, found, strict=True)]


def _path_column(table: Table, settings: SourceSettings) -> str:
    column = settings.path_column or next(filter(table.find, PATH_COLUMNS), None)
    if column is None:
        raise UserError(f"{table.path} has no column of images that is known by name. {_offer('--path-column', table)}")
    return column


def _find(
    references: list[str], table: Path, settings: SourceSettings, is_ham10000: bool
) -> tuple[Path, list[tuple[str, Path] | None]]:
    root = Path(settings.image_root).expanduser() if settings.image_root else table.parent
    if not (root.is_dir() or (root.is_file() and is_archive(root.name))):
        raise UserError(f"--image-root {root} is not a folder or an archive.")
    found = _Finder(root, Path(settings.cache_dir)).find_all(references, is_ham10000)
    if not any(found):
        raise UserError(
            f"None of the images in {table} (such as {references[0]!r}) is under {root}. "
            "Name their folder or archive with --image-root."
        )
    return root, found


def _offer(flag: str, table: Table) -> str:
    return f"Give {flag}, one of {listing(map(repr, filter(None, table.header)), most=30)}."


def _labels(table: Table, given: str | None, taken: set[str | None]) -> list[str]:
    candidates = [given] if given else list(filter(table.find, LABEL_COLUMNS))
    if len(candidates) > 1:
        raise UserError(f"{table.path} has several columns that may be labels. {_offer('--label-column', table)}")
    if candidates:
        return table.column(candidates[0])

    others = [name for name in table.header if name and name not in taken]
    flags = {name: [_FLAGS.get(cell.lower() or "0") for cell in table.column(name)] for name in others}
    one_hot = {name: cells for name, cells in flags.items() if None not in cells}
    chosen = [[name for name, cells in one_hot.items() if cells[row]] for row in range(len(table.rows))]
    # A few rows with no class or two are reported one by one. Many mean that these columns are something else.
    if len(one_hot) < 2 or sum(len(names) == 1 for names in chosen) < 0.8 * len(chosen):
        raise UserError(
            f"{table.path} has no label column that is known by name, and no 0/1 columns with one 1 a row. "
            + _offer("--label-column", table)
        )
    return [names[0] if len(names) == 1 else "" for names in chosen]


class _Finder:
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
        if all(found):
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
                    "Put paths in the table, or narrow --image-root."
                )
        return matches[0] if matches else None
