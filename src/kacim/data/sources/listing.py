"""What a source says it holds, before any image is opened."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Entry:
    name: str  # the path as reports show it
    file: Path
    label: str
    groups: tuple[tuple[str, str], ...] = ()  # (column, value); images that share any of these stay together
    cells: tuple[tuple[str, str], ...] = ()  # (column, value) of the further columns that were asked for


@dataclass(frozen=True, slots=True)
class Named:
    """An image to predict."""

    name: str
    file: Path
    ids: dict[str, str] = field(default_factory=dict)  # a table's columns that identify its row
    label: str | None = None


@dataclass
class Listing:
    root: Path
    how: str  # it was read
    entries: list[Entry] = field(default_factory=list)
    problems: dict[str, str] = field(default_factory=dict)  # image → why it can't be used
    notes: list[str] = field(default_factory=list)
    tables: list[str] = field(default_factory=list)  # that were found in a folder, and read
    is_ham10000: bool = False
