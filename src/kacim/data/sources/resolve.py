"""What `--data` names → a listing of images."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from kacim.config.named_sources import find_ham10000
from kacim.config.settings import DataSettings, SourceSettings
from kacim.data.sources import ham10000
from kacim.data.sources.archives import is_archive, unpacked
from kacim.data.sources.demo import demo_table
from kacim.data.sources.files import walk
from kacim.data.sources.folder import list_folder
from kacim.data.sources.listing import Listing, Named
from kacim.data.sources.table import NoImagesFound, images_in_table, list_table
from kacim.plumbing.errors import UserError, short_list, suggestion
from kacim.plumbing.progress import say
from kacim.tables.metadata import GROUP_COLUMNS, IMAGE_SUFFIXES, Metadata
from kacim.tables.reading import TABLE_SUFFIXES
from kacim.tables.spelling import column_key, group_key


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


def with_metadata(
    read: Callable[[DataSettings, Sequence[str]], Listing],
    settings: DataSettings,
    columns: Sequence[str],
    needed: bool = True,
) -> Listing:
    """`read` lists the source with the columns that the metadata lacks. Unless `needed`, that may name no image."""
    if not settings.metadata:
        return read(settings, columns)
    metadata = Metadata.read(Path(settings.metadata), columns, settings.path_column)
    table = metadata.table
    groups = list(filter(table.find, [settings.group_column] if settings.group_column else GROUP_COLUMNS))
    own = list(filter(table.find, columns))
    others = [name for name in columns if name not in own]
    try:
        source = read(replace(settings, group_column=None) if groups else settings, others)
    except UserError as error:
        if unknown := [name for name in others if name in str(error)]:
            raise UserError(
                f"{error} Nor has {table.path} {unknown[0]!r}. {suggestion(unknown[0], table.header)}"
            ) from None
        raise
    if source.is_ham10000 and not settings.attributes:
        own += filter(table.find, ham10000.ATTRIBUTES)
    try:
        cells, unnamed = metadata.columns(list(dict.fromkeys(own + groups)), [entry.name for entry in source.entries])
    except UserError:
        if needed and source.entries:
            raise
        return read(settings, columns)
    for row, entry in enumerate(source.entries):
        known = set() if settings.group_column and groups else set(entry.groups)
        keys = {(column_key(name), group_key(cell)) for name, cell in known}
        more = [(name, cells[name][row]) for name in groups if group_key(cells[name][row]) is not None]
        source.entries[row] = replace(
            entry,
            groups=(
                *filter(known.__contains__, entry.groups),
                *(each for each in more if (column_key(each[0]), group_key(each[1])) not in keys),
            ),
            cells=tuple((dict(entry.cells) | {name: cells[name][row] for name in own}).items()),
        )
    source.how += f"; from {table.path.name}, {short_list(map(repr, dict.fromkeys(own + groups))) or 'nothing'}"
    if unnamed:
        source.notes.append(f"Images that --metadata has no row for: {len(unnamed)} ({short_list(unnamed, 3)}).")
    return source


def named_images(sources: Sequence[str], settings: SourceSettings) -> tuple[Iterable[Named], list[str]]:
    """The images, and the columns that their tables add. A missing image is named too, and fails when it is read."""
    paths = {source: Path(source).expanduser() for source in sources}
    tables = {
        source: images_in_table(path, settings)
        for source, path in paths.items()
        if path.suffix.lower() in TABLE_SUFFIXES and not path.is_dir()
    }
    if settings.label_column and not tables:
        raise UserError("--label-column is for a table. Give one in place of the images.")
    firsts = [rows[0] for rows in tables.values()]
    columns = [name for row in firsts for name in row.ids] + ["truth" for row in firsts if row.label is not None]
    images = (tables.get(source) or _files(source, paths[source], Path(settings.cache_dir)) for source in sources)
    return chain.from_iterable(images), list(dict.fromkeys(columns))


def _files(source: str, path: Path, cache_dir: Path) -> Iterator[Named]:
    if not (path.is_dir() or (path.is_file() and is_archive(path.name))):
        yield Named(source, path)
        return
    found = 0
    for name, file in walk(unpacked(path, cache_dir)):
        if file.suffix.lower() in IMAGE_SUFFIXES:
            found += 1
            yield Named((Path(source) / name).as_posix(), file)
    if not found:
        say(f"{source} holds no images.", "yellow")
