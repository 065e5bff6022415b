"""The folder that the audit of a table is written to."""

from collections.abc import Collection, Iterator
from itertools import count
from pathlib import Path

from kacim.plumbing import atomic
from kacim.plumbing.errors import UserError
from kacim.plumbing.own_files import MARKS, OwnFiles

# This file names the table that a folder is the audit of.
_SOURCE = f"{MARKS}/table.txt"


def default_folder(table: Path) -> Path:
    """Return the folder for the audit of a table: results/TABLE-audit, unless another table's audit is there."""
    return next(folder for folder in _possible_folders(table) if _is_free_for(folder, table))


def open_folder(folder: Path, file_names: Collection[str]) -> OwnFiles:
    """Return the files of an audit's folder, which is made if need be. A study's folder is refused."""
    if (folder / "study.json").exists():
        raise UserError(f"{folder} holds a study, whose report would be lost. Give another --out.")
    return OwnFiles(folder, file_names, is_ours=False)


def record_source(folder: Path, table: Path | None) -> None:
    """Note in a folder which table it is the audit of. None stands for a DataFrame."""
    atomic.write_bytes(folder / _SOURCE, b"" if table is None else _identity_of(table))


def _possible_folders(table: Path) -> Iterator[Path]:
    """Yield the names for a table's folder: after the table, then after its folder too, and then with a number."""
    yield Path("results", f"{table.stem}-audit")
    longer_name = f"{table.resolve().parent.name}-{table.stem}-audit"
    yield Path("results", longer_name)
    for number in count(2):
        yield Path("results", f"{longer_name}-{number}")


def _is_free_for(folder: Path, table: Path) -> bool:
    """Return whether a folder is known to hold no other table's audit."""
    source = folder / _SOURCE
    return not source.exists() or source.read_bytes() == _identity_of(table)


def _identity_of(table: Path) -> bytes:
    """Return a table's path. It is relative where it can be, so that a project can be moved with its results."""
    path = table.resolve()
    working_folder = Path.cwd().resolve()
    if path.is_relative_to(working_folder):
        path = path.relative_to(working_folder)
    return bytes(path)
