"""Files and folders that appear whole or not at all, with no lock: Lustre and NFS may not honour one."""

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
from pathlib import Path
from typing import Any

_HOST = hashlib.sha256(socket.gethostname().encode()).hexdigest()[:8]
_ABANDONED_SECONDS = 24 * 3600


def _draft_of(path: Path) -> Path:
    """A new name beside `path`. Drafts of `path` that killed processes left are deleted, as a cache's are large."""
    path.parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned(path.parent, glob.escape(path.name))
    return path.with_name(f".{path.name}.{_HOST}.{os.getpid()}.{uuid.uuid4().hex[:12]}.partial")


def remove_abandoned(folder: Path, pattern: str) -> None:
    for draft in folder.glob(f".{pattern}.*.*.*.partial"):
        with suppress(OSError):  # another process is deleting it too
            if _is_abandoned(draft):
                shutil.rmtree(draft) if draft.is_dir() else draft.unlink()


def _is_abandoned(draft: Path) -> bool:
    host, process = draft.name.split(".")[-4:-2]
    if host == _HOST and Path("/proc/self").exists() and not Path("/proc", process).exists():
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
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a folder to fill, which then becomes `path`. Of several builders, the first to end wins."""
    draft = _draft_of(path)
    draft.mkdir()
    try:
        yield draft
        try:
            draft.rename(path)
        except OSError:
            if not path.is_dir():
                raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def remove_folder(path: Path) -> None:
    with suppress(FileNotFoundError):  # another process has done it
        shutil.rmtree(path.rename(_draft_of(path)), ignore_errors=True)


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    with new_file(path) as draft:
        draft.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="backslashreplace"))


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")
