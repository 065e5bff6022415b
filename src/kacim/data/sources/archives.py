"""Archives and Parquet files of images, which are unpacked once into the cache. All comes out, or it is refused."""

import hashlib
import io
import lzma
import os
import shutil
import tarfile
import zipfile
import zlib
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO

from kacim.data.sources.hubs import holds_images, unpack_parquet
from kacim.plumbing.caches import cached_folder, no_room_in
from kacim.plumbing.checksums import FORMAT, check_zip
from kacim.plumbing.errors import UserError, is_lack_of_room

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")

# What the libraries raise for an archive that is cut, damaged or encrypted.
_DAMAGE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    KeyError,  # a hard link to a member that it lacks
    RuntimeError,
    ValueError,
    OSError,
)
_BYTES_A_READ = 1 << 20


def is_archive(name: str) -> bool:
    """Return whether a file of this name is an archive."""
    return name.lower().endswith(ARCHIVE_SUFFIXES)


def is_folder_or_archive(path: Path) -> bool:
    """Return whether `path` exists, and is something that `unpacked` takes."""
    return path.is_dir() or (path.is_file() and (is_archive(path.name) or holds_images(path)))


def unpacked(source: Path, cache_dir: Path) -> Path:
    """Return `source` itself if it is a folder, and for an archive the folder in the cache that has its content."""
    if source.is_dir():
        return source
    status = source.stat()
    version = f"{FORMAT} {source.resolve()} {status.st_size} {status.st_mtime_ns}"
    digest = hashlib.sha256(os.fsencode(version)).hexdigest()
    return cached_folder(cache_dir / f"unpacked-{digest[:16]}", partial(_unpack, source))


def _unpack(source: Path, folder: Path) -> None:
    try:
        if source.suffix.lower() == ".zip":
            _unzip(source, folder)
        elif source.suffix.lower() == ".parquet":
            unpack_parquet(source, folder)
        else:
            _untar(source, folder)
    except _DAMAGE as error:
        if is_lack_of_room(error):  # that is the disk's fault, and not the archive's
            raise
        raise UserError(f"{source} can't be unpacked ({error}). Download it again, or unpack it yourself.") from None


def _unzip(source: Path, folder: Path) -> None:
    """Unpack a zip file member by member, since zipfile's own extraction can't tell of a name that comes twice."""
    with zipfile.ZipFile(source) as archive:
        check_zip(archive)
        _require_room(sum(member.file_size for member in archive.infolist()), folder)
        for member in archive.infolist():
            name = member.filename.replace("\\", "/")  # some Windows programs write backslashes
            if name.endswith("/"):
                continue
            # Only those parts are kept that can't lead out of the folder, as zipfile would do.
            safe_parts = [part for part in name.split("/") if part not in ("", "..") and not Path(part).drive]
            _write(folder, "/".join(safe_parts), archive.open(member))


def _untar(source: Path, folder: Path) -> None:
    """Unpack a tar file through tarfile's data filter, which lets nothing point or lie outside `folder`."""
    links = []
    with tarfile.open(source) as archive:
        for member in archive:
            if member.issym() or member.islnk():
                links.append(member)
            elif content := archive.extractfile(member):
                _require_room(member.size, folder)
                _write(folder, tarfile.data_filter(member, str(folder)).name, content)
        _require_end(archive)
        # Links are made last, so that no file is written through one.
        for link in links:
            with suppress(tarfile.LinkOutsideDestinationError, tarfile.AbsoluteLinkError):
                archive.extract(link, folder, filter="data")
    for path in (folder / link.name.lstrip("/") for link in links):
        if not path.exists():  # an empty file is later named among the images that can't be used
            path.unlink(missing_ok=True)
            _save(io.BytesIO(), path)


def _require_end(archive: tarfile.TarFile) -> None:
    """Refuse an archive whose last member is not followed by a block of zeros, and by nothing but zeros.

    tarfile takes a cut or damaged header for the end, and stops before the compression's own checksum.
    """
    file = archive.fileobj
    has_end_block = file.tell() - archive.offset == tarfile.BLOCKSIZE
    remaining_blocks = iter(partial(file.read, _BYTES_A_READ), b"")
    if not has_end_block or any(block.strip(b"\0") for block in remaining_blocks):
        raise tarfile.TarError(f"it is cut or damaged after {len(archive.getmembers())} members")


def _write(folder: Path, name: str, content: IO[bytes]) -> None:
    """Write one member. A name may come twice only with the same content."""
    path = folder / name
    if not path.exists():
        _save(content, path)
        return
    second_copy = folder / ".again"
    _save(content, second_copy)
    if second_copy.read_bytes() != path.read_bytes():
        raise ValueError(f"it has two different files called {name}")
    second_copy.unlink()


def _save(content: IO[bytes], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        shutil.copyfileobj(content, file)


def _require_room(size: int, folder: Path) -> None:
    if size > shutil.disk_usage(folder).free:
        raise no_room_in(folder.parent)
