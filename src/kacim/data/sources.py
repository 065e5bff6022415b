"""What `--data` names → a listing of images."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kacim.config.settings import SourceSettings
from kacim.data import ham10000
from kacim.data.demo import demo_table
from kacim.data.folders import list_class_folders
from kacim.data.images import FORMATS, IMAGE_SUFFIXES
from kacim.data.listing import Listing
from kacim.data.manifest import NoImagesFound, list_table
from kacim.data.tree import files_inside, files_under, is_archive, unpacked
from kacim.errors import UserError
from kacim.named_sources import find_ham10000
from kacim.tables.reading import TABLE_SUFFIXES


def list_source(source: str, settings: SourceSettings, columns: Sequence[str] = ()) -> Listing:
    """Entries carry their cells of `columns`."""
    cache_dir = Path(settings.cache_dir)
    if source == "demo":
        demo = list_table(demo_table(cache_dir), SourceSettings(cache_dir=settings.cache_dir), columns)
        unused = settings.changed("path_column", "label_column", "group_column", "image_root")
        demo.notes += [f"{flag} has no effect on the demo. Name your own images with --data." for flag in unused]
        return demo
    path = Path(source).expanduser()
    if source.lower() == "ham10000" and not path.exists():
        if (found := find_ham10000()) is None:
            raise UserError("HAM10000 is not in data/. Run `kacim fetch ham10000`, or give --data its folder.")
        path = found
    if not path.exists():
        raise UserError(f"{source} does not exist. Give demo, ham10000, or a folder, archive or table.")
    if path.is_dir() or is_archive(path.name):
        return _list_folder(path, settings, columns)
    if path.suffix.lower() in TABLE_SUFFIXES or ham10000.is_metadata(path.name):
        return list_table(path, settings, columns)
    raise UserError(f"{source} is not a folder, an archive (zip, tar) or a table (CSV, TSV, xlsx).")


def list_test_source(source: str, settings: SourceSettings, columns: Sequence[str], trained: Listing) -> Listing:
    """A test table's images lie beside it, or else under the training table's --image-root."""

    def under(root: str | None) -> Listing:
        return list_source(source, replace(settings, image_root=root), columns)

    if settings.test_image_root or not settings.image_root or Path(source).suffix.lower() not in TABLE_SUFFIXES:
        return under(settings.test_image_root)
    try:
        shared = under(settings.image_root)
    except UserError:
        return under(None)
    folder, taken = Path(source).expanduser().parent, {entry.file for entry in trained.entries}
    # Files of the same names may lie in both places.
    if shared.problems or any(entry.file in taken or (folder / entry.name).is_file() for entry in shared.entries):
        with suppress(NoImagesFound):
            return min(under(None), shared, key=lambda listing: len(listing.problems))
    return shared


def source_name(source: str) -> str:
    """A short name that is safe in a folder's name."""
    name = source if source == "demo" else Path(source).expanduser().resolve().name
    return re.sub(r"[^\w-]+", "_", name.split(".")[0]).strip("_-")[:40] or "data"


def _list_folder(source: Path, settings: SourceSettings, columns: Sequence[str]) -> Listing:
    cache_dir = Path(settings.cache_dir)
    tree = files_under(unpacked(source, cache_dir))
    if metadata := [file for name, file in tree.items() if ham10000.is_metadata(name)]:
        return list_table(metadata[0], replace(settings, image_root=settings.image_root or str(source)), columns)

    images = {name: file for name, file in tree.items() if file.suffix.lower() in IMAGE_SUFFIXES}
    archives = list(filter(is_archive, tree))
    if not images and len(archives) == 1:
        return _list_folder(tree[archives[0]], settings, columns)
    images = images or {
        name: file
        for name, file in files_inside(tree, archives, cache_dir).items()
        if file.suffix.lower() in IMAGE_SUFFIXES
    }
    if not images:
        raise UserError(
            f"{source} holds no {FORMATS} images (DICOM is not read). "
            "For HAM10000, `kacim fetch ham10000` completes the download."
        )

    listing = list_class_folders(source, images, columns)
    tables = [file for file in tree.values() if file.suffix.lower() in TABLE_SUFFIXES - {".txt"}]
    wants_table = settings.changed("path_column", "label_column", "group_column")
    wants_table += [name for name in columns if not any(name in dict(entry.cells) for entry in listing.entries)]
    if not wants_table and len({entry.label for entry in listing.entries}) > 1:
        if tables:
            listing.notes.append(f"Labels come from folder names. To use {tables[0].name}, give it as --data.")
        if settings.image_root:
            listing.notes.append("--image-root has no effect on class folders: it is for a table.")
        return listing
    if len(tables) == 1:
        return list_table(tables[0], replace(settings, image_root=settings.image_root or str(source)), columns)
    if wants_table or not listing.entries:
        raise UserError(
            f"{source} has {len(tables)} tables of labels{f', and {wants_table[0]} needs one' if wants_table else ''}. "
            "Give one as --data, or give no column flags "
            "and put the images in one folder a class."
        )
    return listing
