"""What `--data` names → a listing of images."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kacim.config.settings import SourceSettings
from kacim.data import ham10000
from kacim.data.archives import is_archive
from kacim.data.demo import demo_table
from kacim.data.layouts import list_folder
from kacim.data.listing import Listing
from kacim.data.manifest import NoImagesFound, list_table
from kacim.errors import UserError
from kacim.named_sources import find_ham10000
from kacim.tables.reading import TABLE_SUFFIXES


def list_source(source: str, settings: SourceSettings, columns: Sequence[str] = ()) -> Listing:
    """Entries carry their cells of `columns`."""
    cache_dir = Path(settings.cache_dir)
    if source == "demo":
        demo = list_table(demo_table(cache_dir), SourceSettings(cache_dir=settings.cache_dir), columns)
        unused = settings.changed("path_column", "label_column", "group_column", "image_root", "folder_labels")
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
        return list_folder(path, settings, columns)
    if path.suffix.lower() in TABLE_SUFFIXES or ham10000.is_metadata(path.name):
        if settings.folder_labels:
            raise UserError(f"--folder-labels is for a folder or an archive, and {source} is a table. Leave it out.")
        return list_table(path, settings, columns)
    raise UserError(f"{source} is not a folder, an archive (zip, tar) or a table (CSV, TSV, xlsx, JSON Lines).")


def list_test_source(source: str, settings: SourceSettings, columns: Sequence[str], trained: Listing) -> Listing:
    """A test table's images lie beside it, or else under the training table's --image-root."""

    is_table = Path(source).suffix.lower() in TABLE_SUFFIXES

    def under(root: str | None) -> Listing:
        return list_source(
            source, replace(settings, image_root=root, folder_labels=settings.folder_labels and not is_table), columns
        )

    if settings.test_image_root or not settings.image_root or not is_table:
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
