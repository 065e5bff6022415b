"""The files under a folder or inside an archive."""

import hashlib
import os
import shutil
import tarfile
import unicodedata
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from kacim import atomic
from kacim.errors import UserError

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")

Tree = dict[str, Path]  # name below the root, with forward slashes → the file


def is_archive(name: str) -> bool:
    return name.lower().endswith(ARCHIVE_SUFFIXES)


def files_under(root: Path) -> Tree:
    """Every file that is not hidden, following links."""
    return dict(sorted(walk(root)))


def walk(folder: Path, prefix: str = "", above: frozenset[Path] = frozenset()) -> Iterator[tuple[str, Path]]:
    """`files_under`, one at a time."""
    real = folder.resolve()
    if real in above:  # a link to a folder above it
        return
    with os.scandir(folder) as entries:
        found = sorted((entry.name, entry.is_dir()) for entry in entries)
    for entry, is_folder in found:
        if entry.startswith(".") or entry == "__MACOSX":
            continue
        name = prefix + unicodedata.normalize("NFC", entry)
        if is_folder:
            yield from walk(folder / entry, name + "/", above | {real})
        else:
            yield name, folder / entry


def files_inside(tree: Tree, archives: Iterable[str], cache_dir: Path) -> Tree:
    """The files in the tree's named archives, each under its archive's name."""
    return {
        f"{archive}/{name}": path
        for archive in archives
        for name, path in files_under(unpacked(tree[archive], cache_dir)).items()
    }


def unpacked(source: Path, cache_dir: Path) -> Path:
    """`source` itself if it is a folder; for an archive, its content, unpacked once into the cache."""
    if source.is_dir():
        return source
    status = source.stat()
    stamp = hashlib.sha256(os.fsencode(f"{source.resolve()} {status.st_size} {status.st_mtime_ns}"))
    folder = cache_dir / f"unpacked-{stamp.hexdigest()[:16]}"
    if not folder.is_dir():
        with atomic.new_folder(folder) as draft:
            try:
                (_unzip if source.suffix.lower() == ".zip" else _untar)(source, draft)
            except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, RuntimeError) as error:
                raise UserError(
                    f"{source} can't be unpacked ({error}). Download it again, or unpack it yourself."
                ) from None
    return folder


def _require_room(source: Path, size: int, folder: Path) -> None:
    if size > shutil.disk_usage(folder).free:
        raise UserError(f"{folder.parent} has no room to unpack {source}. Give a --cache-dir on a larger disk.")


def _unzip(source: Path, folder: Path) -> None:
    with zipfile.ZipFile(source) as archive:
        _require_room(source, sum(member.file_size for member in archive.infolist()), folder)
        archive.extractall(folder)  # zipfile keeps every member inside the folder


def _untar(source: Path, folder: Path) -> None:
    with tarfile.open(source) as archive:
        for member in archive:
            name = PurePosixPath(member.name)
            if name.is_absolute() or ".." in name.parts:
                raise tarfile.TarError(f"{member.name} lies outside the archive")
            if member.issym() or not (content := archive.extractfile(member)):
                continue
            _require_room(source, member.size, folder)
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("wb") as file:
                shutil.copyfileobj(content, file)
