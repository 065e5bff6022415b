"""Checksums of what kacim stores. They are CRC-32s: quick, and meant for accidents."""

import json
import logging
import os
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kacim.plumbing import atomic
from kacim.plumbing.errors import UserError

log = logging.getLogger(__name__)

FORMAT = 2  # of all that is stored. Format 1 has no checksums.
LIST_FILE = ".kacim-checksums"


class Damaged(UserError):
    """A stored file is not as it was written."""


def of_bytes(*parts: Any) -> str:
    value = 0
    for part in parts:
        value = zlib.crc32(part, value)
    return f"{value:08x}"


def of_file(path: str | Path) -> str:
    # With bare system calls: for small files, Python's file objects cost more than the checksum.
    value, file = 0, os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    try:
        while block := os.read(file, 1 << 16):
            value = zlib.crc32(block, value)
    finally:
        os.close(file)
    return f"{value:08x}"


def require_known(version: int, path: Path) -> None:
    if version > FORMAT:
        raise UserError(f"{path} has format {version}, and this release reads up to {FORMAT}. Upgrade kacim.")


def write_checked_json(path: Path, content: dict[str, Any]) -> None:
    content = json.loads(json.dumps({"format": FORMAT, **content}))
    atomic.write_json(path, content | {"checksum": _of_json(content)})


def read_checked_json(path: Path) -> dict[str, Any]:
    """What `write_checked_json` was given, in this format or an earlier one."""
    try:
        content = json.loads(path.read_bytes())
        claimed, version = content.pop("checksum", None), int(content["format"])
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError):
        raise Damaged(f"{path} is damaged") from None
    require_known(version, path)
    if version > 1 and claimed != _of_json(content):
        raise Damaged(f"{path} is damaged, or was edited")
    return {key: value for key, value in content.items() if key != "format"}


def _of_json(content: Any) -> str:
    return of_bytes(json.dumps(content, sort_keys=True).encode())


def cached_folder(folder: Path, fill: Callable[[Path], object]) -> Path:
    """`folder`, whole. `fill` makes its content in a draft if it is absent or damaged."""
    listed = folder / LIST_FILE
    if listed.exists() and listed.read_bytes() != _of_folder(folder):
        log.warning("The cache %s is damaged, so it is built again.", folder)
        atomic.remove_folder(folder)
    if not folder.is_dir():
        with atomic.new_folder(folder) as draft:
            fill(draft)
            (draft / LIST_FILE).write_bytes(_of_folder(draft))
    return folder


def _of_folder(folder: Path) -> bytes:
    files = [f"{parent}{os.sep}{name}" for parent, _, names in os.walk(folder) for name in names if name != LIST_FILE]
    start = len(str(folder)) + 1
    return b"".join(os.fsencode(f"{of_file(file)} {file[start:]}\n") for file in sorted(files))


def check_zip(archive: zipfile.ZipFile, content: bool = False) -> None:
    """Raise where damage to the directory, which has no checksum, hides members. With `content`, read those too."""
    for member in archive.infolist():
        as_folder = member.is_dir() or member.external_attr & 0x10
        if b"PK\x01\x02" in member.comment + member.extra or (as_folder and member.file_size):
            raise zipfile.BadZipFile("its list of members is damaged")
    if content and (name := archive.testzip()):
        raise zipfile.BadZipFile(f"{name} is damaged")
