"""What `--data` names → a listing of images."""

import re
from dataclasses import replace
from pathlib import Path

from kacim.config.settings import SourceSettings
from kacim.data import ham10000
from kacim.data.demo import demo_table
from kacim.data.folders import list_class_folders
from kacim.data.images import FORMATS, IMAGE_SUFFIXES
from kacim.data.listing import Listing
from kacim.data.manifest import list_table
from kacim.data.tree import files_inside, files_under, is_archive, unpacked
from kacim.errors import UserError
from kacim.named_sources import find_ham10000
from kacim.tables.reading import TABLE_SUFFIXES


def list_source(source: str, settings: SourceSettings) -> Listing:
    cache_dir = Path(settings.cache_dir)
    if source == "demo":
        return list_table(demo_table(cache_dir), SourceSettings(cache_dir=settings.cache_dir))
    path = Path(source).expanduser()
    if source.lower() == "ham10000" and not path.exists():
        if (found := find_ham10000()) is None:
            raise UserError("HAM10000 is not in data/. Run `kacim fetch ham10000`, or give --data its folder.")
        path = found
    if not path.exists():
        raise UserError(f"{source} does not exist. Give demo, ham10000, or a folder, archive or table.")
    if path.is_dir() or is_archive(path.name):
        return _list_folder(path, settings)
    if path.suffix.lower() in TABLE_SUFFIXES or ham10000.is_metadata(path.name):
        return list_table(path, settings)
    raise UserError(f"{source} is not a folder, an archive (zip, tar) or a table (CSV, TSV, xlsx).")


def source_name(source: str) -> str:
    """A short name that is safe in a folder's name."""
    name = source if source == "demo" else Path(source).expanduser().resolve().name
    return re.sub(r"[^\w-]+", "_", name.split(".")[0]).strip("_-")[:40] or "data"


def _list_folder(source: Path, settings: SourceSettings) -> Listing:
    cache_dir = Path(settings.cache_dir)
    tree = files_under(unpacked(source, cache_dir))
    if metadata := [file for name, file in tree.items() if ham10000.is_metadata(name)]:
        return list_table(metadata[0], replace(settings, image_root=settings.image_root or str(source)))

    images = {name: file for name, file in tree.items() if file.suffix.lower() in IMAGE_SUFFIXES}
    archives = list(filter(is_archive, tree))
    if not images and len(archives) == 1:
        return _list_folder(tree[archives[0]], settings)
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

    listing = list_class_folders(source, images)
    tables = [file for file in tree.values() if file.suffix.lower() in TABLE_SUFFIXES - {".txt"}]
    wants_table = settings.path_column or settings.label_column or settings.group_column
    if not wants_table and len({entry.label for entry in listing.entries}) > 1:
        if tables:
            listing.notes.append(f"Labels come from folder names. To use {tables[0].name}, give it as --data.")
        return listing
    if len(tables) == 1:
        return list_table(tables[0], replace(settings, image_root=settings.image_root or str(source)))
    if wants_table or not listing.entries:
        raise UserError(
            f"{source} has {len(tables)} tables of labels. Give one as --data, or give no column flags "
            "and put the images in one folder a class."
        )
    return listing
