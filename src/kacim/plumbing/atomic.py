"""Files and folders that appear whole or not at all. That needs no lock, which Lustre and NFS may not honour.

Each is written under the name of a draft, `.NAME.HOST.PROCESS.RANDOM.partial`, and is then renamed.
"""

import glob
import hashlib
import json
import os
import shutil
import socket
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

_HOST = hashlib.sha256(socket.gethostname().encode()).hexdigest()[:8]
_ABANDONED_SECONDS = 24 * 3600


def _draft_of(path: Path) -> Path:
    """Return a new draft's name beside `path`.

    Drafts of `path` that killed processes left are deleted first, since those of a cache are large.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned(path.parent, glob.escape(path.name))
    return path.with_name(f".{path.name}.{_HOST}.{os.getpid()}.{uuid.uuid4().hex[:12]}.partial")


def remove_abandoned(folder: Path, pattern: str) -> None:
    """Delete the drafts in `folder` that nobody is writing any more, of the names that match `pattern`."""
    for draft in folder.glob(f".{pattern}.*.*.*.partial"):
        with suppress(OSError):  # another process is deleting it too
            if not _is_abandoned(draft):
                continue
            if draft.is_dir():
                shutil.rmtree(draft)
            else:
                draft.unlink()


def _is_abandoned(draft: Path) -> bool:
    """Return whether the draft's writer is known to have ended, or has not touched it for a day."""
    *_, host, process, _random, _suffix = draft.name.split(".")
    can_see_writer = host == _HOST and Path("/proc/self").exists()
    if can_see_writer and not Path("/proc", process).exists():
        return True
    return time.time() - draft.stat().st_mtime > _ABANDONED_SECONDS


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Yield a path to write to. It replaces `path` once the block has ended without an error."""
    draft = _draft_of(path)
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def scratch_folder(path: Path) -> Iterator[Path]:
    """Yield a hidden folder beside `path`, which is deleted at the end of the block."""
    draft = _draft_of(path)
    draft.mkdir()
    try:
        yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a folder to fill, which then becomes `path`. Of several builders, the first to end wins."""
    with scratch_folder(path) as draft:
        yield draft
        try:
            draft.rename(path)
        except OSError:
            if not path.is_dir():
                raise


def remove_folder(path: Path) -> None:
    """Delete a folder. It is renamed first, so that no reader sees a part of it."""
    with suppress(FileNotFoundError):  # another process has done it
        hidden = path.rename(_draft_of(path))
        shutil.rmtree(hidden, ignore_errors=True)


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    """Replace the file with `content`."""
    with new_file(path) as draft:
        draft.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    """Replace the file with `text` in UTF-8. What that can't encode, as in some file names, is spelt out."""
    write_bytes(path, text.encode(errors="backslashreplace"))


def write_json(path: Path, value: Any) -> None:
    """Replace the file with `value` as indented JSON. A dataclass becomes an object."""
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False, default=asdict) + "\n")
