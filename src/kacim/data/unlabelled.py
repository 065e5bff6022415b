"""The images that files, folders, archives and tables name, for prediction."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

from kacim.config.settings import SourceSettings
from kacim.data.archives import is_archive, unpacked
from kacim.data.images import IMAGE_SUFFIXES
from kacim.data.listing import Named
from kacim.data.manifest import images_in_table
from kacim.data.tree import walk
from kacim.errors import UserError
from kacim.progress import say
from kacim.tables.reading import TABLE_SUFFIXES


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
