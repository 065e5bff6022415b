"""Checksums of what kacim stores. They are CRC-32s: quick, and meant for accidents."""

import json
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

from kacim.plumbing import atomic
from kacim.plumbing.errors import UserError

FORMAT = 2  # of all that is stored. Format 1 has no checksums.
_BLOCK_BYTES = 2**16
_ZIP_FOLDER_ATTRIBUTE = 0x10
_ZIP_MEMBER_SIGNATURE = b"PK\x01\x02"  # each entry of a zip file's directory starts with this


class Damaged(UserError):
    """A stored file is not as it was written."""


def of_bytes(*parts: Any) -> str:
    """Return the checksum of the buffers `parts`, one after the other, as eight hexadecimal digits."""
    value = 0
    for part in parts:
        value = zlib.crc32(part, value)
    return f"{value:08x}"


def of_file(path: str | Path) -> str:
    """Return the checksum of a file's content, as `of_bytes` would."""
    value = 0
    # For small files, Python's file objects would cost more than the checksum, so these are bare system calls.
    file = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    try:
        while block := os.read(file, _BLOCK_BYTES):
            value = zlib.crc32(block, value)
    finally:
        os.close(file)
    return f"{value:08x}"


def write_checked_json(path: Path, content: dict[str, Any]) -> None:
    """Write `content` as JSON, with the format's number and a checksum."""
    # The checksum must be of what a reader will see, in which tuples are lists and keys are text.
    content = json.loads(json.dumps({"format": FORMAT, **content}))
    atomic.write_json(path, content | {"checksum": _of_json(content)})


def read_checked_json(path: Path) -> dict[str, Any]:
    """Return what `write_checked_json` was given, in this format or an earlier one. Raise `Damaged` if it changed."""
    try:
        content = json.loads(path.read_bytes())
        claimed = content.pop("checksum", None)
        version = int(content["format"])
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError):
        raise Damaged(f"{path} is damaged") from None
    if version > FORMAT:
        raise UserError(f"{path} has format {version}, and this release reads up to {FORMAT}. Upgrade kacim.")
    if version > 1 and claimed != _of_json(content):
        raise Damaged(f"{path} is damaged, or was edited")
    return {key: value for key, value in content.items() if key != "format"}


def _of_json(content: Any) -> str:
    """Return a checksum of `content` that does not depend on the order of its keys."""
    return of_bytes(json.dumps(content, sort_keys=True).encode())


def check_zip(archive: zipfile.ZipFile, content: bool = False) -> None:
    """Raise `BadZipFile` if damage to the archive's directory, which has no checksum, hides members.

    With `content`, the members themselves are checked too.
    """
    for member in archive.infolist():
        swallowed_the_next = _ZIP_MEMBER_SIGNATURE in member.comment + member.extra
        marked_as_folder = member.is_dir() or member.external_attr & _ZIP_FOLDER_ATTRIBUTE
        if swallowed_the_next or (marked_as_folder and member.file_size):
            raise zipfile.BadZipFile("its list of members is damaged")
    if content and (name := archive.testzip()):
        raise zipfile.BadZipFile(f"{name} is damaged")
