"""Archives, unpacked once into the cache. Every member comes out, or the archive is refused."""

import errno
import hashlib
import lzma
import os
import posixpath
import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path
from typing import IO

from kacim.plumbing.checksums import FORMAT, cached_folder, check_zip
from kacim.plumbing.errors import UserError

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_DAMAGE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    RuntimeError,
    ValueError,
    OSError,
)
_MOST_LINKS_IN_A_ROW = 8


def is_archive(name: str) -> bool:
    return name.lower().endswith(ARCHIVE_SUFFIXES)


def unpacked(source: Path, cache_dir: Path) -> Path:
    """`source` itself if it is a folder; for an archive, the folder of its content."""
    if source.is_dir():
        return source

    def unpack(folder: Path) -> None:
        try:
            (_unzip if source.suffix.lower() == ".zip" else _untar)(source, folder)
        except _DAMAGE as error:
            if isinstance(error, UserError) or getattr(error, "errno", 0) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise UserError(
                f"{source} can't be unpacked ({error}). Download it again, or unpack it yourself."
            ) from None

    status = source.stat()
    stamp = hashlib.sha256(os.fsencode(f"{FORMAT} {source.resolve()} {status.st_size} {status.st_mtime_ns}"))
    return cached_folder(cache_dir / f"unpacked-{stamp.hexdigest()[:16]}", unpack)


def _unzip(source: Path, folder: Path) -> None:
    with zipfile.ZipFile(source) as archive:
        check_zip(archive)
        _require_room(sum(member.file_size for member in archive.infolist()), folder)
        for member in archive.infolist():
            name = member.filename.replace("\\", "/")  # some Windows programs write those
            if not name.endswith("/"):
                # As zipfile's own extraction would, which can't tell us of a name that comes twice.
                _write(
                    folder, "/".join(part for part in name.split("/") if part not in ("", "..")), archive.open(member)
                )


def _untar(source: Path, folder: Path) -> None:
    links = {}
    with tarfile.open(source) as archive:
        for member in archive:
            name = posixpath.normpath(member.name)
            if member.issym() or member.islnk():
                start = posixpath.dirname(name) if member.issym() else ""
                links[name] = posixpath.normpath(posixpath.join(start, member.linkname)), member.islnk()
            elif content := archive.extractfile(member):
                _require_room(member.size, folder)
                _write(folder, name, content)
        _require_end(archive)
    for name, (target, is_hard) in links.items():
        for _ in range(_MOST_LINKS_IN_A_ROW):
            target = links.get(target, (target,))[0]
        is_here = _is_inside(target) and (folder / target).is_file()
        if is_hard and not is_here:
            raise tarfile.TarError(f"{name} is a link to {target}, which it lacks")
        with (folder / target if is_here else Path(os.devnull)).open("rb") as content:  # an empty file gets named
            _write(folder, name, content)


def _require_end(archive: tarfile.TarFile) -> None:
    """tarfile takes a cut or damaged header for the end, and stops before the compression's own checksum."""
    file = archive.fileobj
    has_end = file.tell() - archive.offset == tarfile.BLOCKSIZE
    if not has_end or any(block.strip(b"\0") for block in iter(lambda: file.read(1 << 20), b"")):
        raise tarfile.TarError(f"it is cut or damaged after {len(archive.getmembers())} members")


def _is_inside(name: str) -> bool:
    return not (Path(name).anchor or ".." in Path(name).parts)


def _write(folder: Path, name: str, content: IO[bytes]) -> None:
    if not _is_inside(name):
        raise ValueError(f"{name} lies outside the archive")
    first = folder / name
    path = folder / ".again" if first.exists() else first
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        shutil.copyfileobj(content, file)
    if path != first:
        if path.read_bytes() != first.read_bytes():
            raise ValueError(f"it has two different files called {name}")
        path.unlink()


def _require_room(size: int, folder: Path) -> None:
    if size > shutil.disk_usage(folder).free:
        raise UserError(f"{folder.parent} has no room to unpack an archive. Give a --cache-dir on a larger disk.")
