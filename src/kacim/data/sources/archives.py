"""Archives, which are unpacked once into the cache. Every member comes out, or the archive is refused."""

import errno
import hashlib
import io
import lzma
import os
import posixpath
import shutil
import tarfile
import zipfile
import zlib
from functools import partial
from pathlib import Path
from typing import IO

from kacim.plumbing.checksums import FORMAT, cached_folder, check_zip
from kacim.plumbing.errors import UserError

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")

# What the libraries raise for an archive that is cut, damaged or encrypted.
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
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)  # these are the disk's fault, and not the archive's
_MOST_LINKS_IN_A_ROW = 8
_BYTES_A_READ = 1 << 20


def is_archive(name: str) -> bool:
    """Return whether a file of this name is an archive."""
    return name.lower().endswith(ARCHIVE_SUFFIXES)


def is_folder_or_archive(path: Path) -> bool:
    """Return whether `path` exists, and is something that `unpacked` takes."""
    return path.is_dir() or (path.is_file() and is_archive(path.name))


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
        else:
            _untar(source, folder)
    except UserError:
        raise
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.errno in _NO_ROOM:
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
            safe_parts = [part for part in name.split("/") if part not in ("", "..")]  # as zipfile would keep them
            _write(folder, "/".join(safe_parts), archive.open(member))


def _untar(source: Path, folder: Path) -> None:
    """Unpack a tar file. Its links become copies, so that nothing in the cache points outside it."""
    links = {}
    with tarfile.open(source) as archive:
        for member in archive:
            name = posixpath.normpath(member.name)
            if member.issym() or member.islnk():
                links[name] = member
            elif content := archive.extractfile(member):
                _require_room(member.size, folder)
                _write(folder, name, content)
        _require_end(archive)

    for name, link in links.items():
        target = _final_target(link, links)
        if _is_inside(target) and (folder / target).is_file():
            with (folder / target).open("rb") as content:
                _write(folder, name, content)
        elif link.islnk():
            raise tarfile.TarError(f"{name} is a link to {target}, which it lacks")
        else:  # an empty file is later named among the images that can't be used
            _write(folder, name, io.BytesIO())


def _final_target(link: tarfile.TarInfo, links: dict[str, tarfile.TarInfo]) -> str:
    """Return the name that a link leads to, through any further `links`."""
    target = _target(link)
    for _ in range(_MOST_LINKS_IN_A_ROW):
        if target in links:
            target = _target(links[target])
    return target


def _target(link: tarfile.TarInfo) -> str:
    """Return the name that a link points at. A symbolic link counts from its own folder, a hard one from the top."""
    start = posixpath.dirname(posixpath.normpath(link.name)) if link.issym() else ""
    return posixpath.normpath(posixpath.join(start, link.linkname))


def _require_end(archive: tarfile.TarFile) -> None:
    """Refuse an archive whose last member is not followed by a block of zeros, and by nothing but zeros.

    tarfile takes a cut or damaged header for the end, and stops before the compression's own checksum.
    """
    file = archive.fileobj
    has_end_block = file.tell() - archive.offset == tarfile.BLOCKSIZE
    remaining_blocks = iter(partial(file.read, _BYTES_A_READ), b"")
    if not has_end_block or any(block.strip(b"\0") for block in remaining_blocks):
        raise tarfile.TarError(f"it is cut or damaged after {len(archive.getmembers())} members")


def _is_inside(name: str) -> bool:
    """Return whether a member of this name stays inside the folder that it is unpacked to."""
    path = Path(name)
    return not path.anchor and ".." not in path.parts


def _write(folder: Path, name: str, content: IO[bytes]) -> None:
    """Write one member. A name may come twice only with the same content."""
    if not _is_inside(name):
        raise ValueError(f"{name} lies outside the archive")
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
        raise UserError(f"{folder.parent} has no room to unpack an archive. Give a --cache-dir on a larger disk.")
