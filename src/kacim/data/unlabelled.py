"""The images that files, folders, archives and tables name, for prediction."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from kacim.config.settings import SourceSettings
from kacim.data.images import IMAGE_SUFFIXES
from kacim.data.manifest import images_in_table
from kacim.data.tree import is_archive, unpacked, walk
from kacim.progress import say
from kacim.tables.reading import TABLE_SUFFIXES


def named_images(sources: Sequence[str], settings: SourceSettings) -> Iterator[tuple[str, Path]]:
    """(name, file) for each image. A missing one is named too, and fails when it is read."""
    for source in sources:
        path = Path(source).expanduser()
        if path.is_dir() or (path.is_file() and is_archive(path.name)):
            found = 0
            for name, file in walk(unpacked(path, Path(settings.cache_dir))):
                if file.suffix.lower() in IMAGE_SUFFIXES:
                    found += 1
                    yield (Path(source) / name).as_posix(), file
            if not found:
                say(f"{source} holds no images.", "yellow")
        elif path.suffix.lower() in TABLE_SUFFIXES:
            yield from images_in_table(path, settings)
        else:
            yield source, path
