"""What a source says that it holds, before any image is opened."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

Cells = tuple[tuple[str, str], ...]  # pairs of a column's name and an image's value in it


@dataclass(frozen=True, slots=True)
class Entry:
    """An image to train or test on."""

    name: str  # the path as reports show it
    file: Path
    label: str
    groups: Cells = ()  # images that share any of these stay together
    cells: Cells = ()  # of the further columns that were asked for

    def with_cells(self, cells: dict[str, str]) -> Self:
        """Return the entry with these cells beside its own, or in their place."""
        return replace(self, cells=tuple((dict(self.cells) | cells).items()))


@dataclass(frozen=True, slots=True)
class Named:
    """An image to predict."""

    name: str
    file: Path
    ids: dict[str, str] = field(default_factory=dict)  # a table's columns that identify its row
    label: str | None = None


@dataclass
class Listing:
    """The labelled images of one source, with an account of how it was read."""

    root: Path  # the folder or archive that holds the images
    how: str  # a phrase such as "folder names as classes"
    entries: list[Entry] = field(default_factory=list)
    problems: dict[str, str] = field(default_factory=dict)  # image → why it can't be used
    notes: list[str] = field(default_factory=list)
    tables: list[str] = field(default_factory=list)  # those that were found in a folder, and read
    # The attributes that are left to the test set, each with the message that says that this source lacks it.
    lacking_columns: dict[str, str] = field(default_factory=dict)
    is_ham10000: bool = False

    def distinct_labels(self) -> set[str]:
        """Return the entries' labels, as they are written."""
        return {entry.label for entry in self.entries}
