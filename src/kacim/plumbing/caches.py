"""Folders of the cache, each of which is built once, checked at every use, and built again if it is damaged."""

import errno
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from kacim.plumbing import atomic, checksums
from kacim.plumbing.errors import UserError, is_lack_of_room

log = logging.getLogger(__name__)

LIST_FILE = ".kacim-checksums"  # in a cached folder: the checksum of each of its files


def is_litter(name: str) -> bool:
    """Return whether a file or folder of this name is hidden, or is one that a file manager leaves behind."""
    return name.startswith(".") or name in ("__MACOSX", "Thumbs.db", "desktop.ini")


def cached_folder(folder: Path, fill: Callable[[Path], object]) -> Path:
    """Return `folder` once it is whole. If it is absent or damaged, `fill` first makes its content in a draft."""
    listed = folder / LIST_FILE
    if folder.is_dir() and not (listed.exists() and listed.read_bytes() == _list_of(folder)):
        log.warning("The cache %s is damaged, so it is built again.", folder)
        atomic.remove_folder(folder)
    if folder.is_dir():
        return folder

    try:
        with _one_at_a_time(folder):
            if not folder.is_dir():  # another process may have built it while this one waited
                with atomic.new_folder(folder) as draft:
                    fill(draft)
                    (draft / LIST_FILE).write_bytes(_list_of(draft))
    except OSError as error:
        if is_lack_of_room(error):
            raise no_room_in(folder.parent) from None
        if not os.access(folder.parent, os.W_OK | os.X_OK) or isinstance(error, PermissionError):
            raise UserError(f"The cache can't be written ({error}). Give another --cache-dir.") from None
        raise
    return folder


def no_room_in(cache_dir: Path) -> OSError:
    """Return the error for a cache that does not fit on its disk."""
    return OSError(errno.ENOSPC, f"The disk of --cache-dir {cache_dir} has no room for the cache")


@contextmanager
def _one_at_a_time(folder: Path) -> Iterator[None]:
    """Wait for any other process that is in this block for `folder`, where the file system can lock a file.

    This only saves work, and nothing may rely on it. The lock ends with its process, so a killed one blocks nobody.
    """
    lock_file = folder.with_name(f".{folder.name}.lock")
    lock = FileLock(lock_file, fallback_to_soft=False)
    try:
        with suppress(OSError):  # the file system has no locks
            lock.acquire()
        yield
    finally:
        lock.release()
        with suppress(OSError):  # another process has deleted it, or on Windows has it open
            lock_file.unlink()


def _list_of(folder: Path) -> bytes:
    """Return the content of `LIST_FILE`: a line for each file, with its checksum and its name below `folder`."""
    files = []  # as text, since making a Path for each would take longer than reading it
    for parent, _, names in os.walk(folder):
        files += [f"{parent}{os.sep}{name}" for name in names if not is_litter(name)]
    prefix = f"{folder}{os.sep}"
    lines = [f"{checksums.of_file(file)} {file.removeprefix(prefix)}\n" for file in sorted(files)]
    return os.fsencode("".join(lines))
