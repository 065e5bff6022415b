"""`Manifest`: what a source says that it holds, before any image is opened. `read_manifest` makes one."""

from dataclasses import dataclass, field
from pathlib import Path

from kacim.plumbing.notes import Notes
from kacim.tables.reading import Table

SPLIT_COLUMN = "split"  # the entries have this cell wherever the source puts its images on sides
# These stand in place of a column's name, for ids that come from an image's path.
FOLDER_IDS = "the folders below the classes"
PATIENT_FOLDER_IDS = "the patients' folders in the paths"
PATTERN_IDS = "--group-pattern"
PATIENT_IDS = "the headers' PatientID"  # and this for those from DICOM headers


@dataclass(slots=True)
class Entry:
    """One image."""

    name: str  # the path as reports show it
    file: Path
    label: str = ""  # as the source spells it; empty where it has none
    groups: tuple[tuple[str, str], ...] = ()  # pairs of a column and an id; images that share any stay together
    cells: dict[str, str] = field(default_factory=dict)  # of the further columns
    row: int = field(default=0, compare=False)  # its position in its table
    # These two are filled in later.
    digest: str = ""  # a hash of the file's bytes
    fixed_test: bool = False  # whether it comes from --test-data


@dataclass
class Manifest:
    """The images of one source, with an account of how it was read."""

    root: Path  # the folder or archive that holds the images
    how: str = ""  # a phrase such as "folder names as classes"
    entries: list[Entry] = field(default_factory=list)
    problems: dict[str, str] = field(default_factory=dict)  # image → why it can't be used
    unlabelled: list[str] = field(default_factory=list)  # the images of a test side with no labels, which is not used
    tables: list[Table] = field(default_factory=list)  # those that were read; none where folders give the labels
    notes: Notes = field(default_factory=Notes)
    unused_splits: dict[str, str] = field(default_factory=dict)  # column that looks like a split → a sentence on it
    doubts_on_ids: dict[str, str] = field(default_factory=dict)  # column that may hold no ids → its refusal
    is_without_labels: bool = False  # whether no row of its table has a label
    why_unlabelled: str | None = None  # for images to predict, whose labels could not be read
    # What a public set has for --task and --attributes, unless those flags are given.
    default_task: str | None = None
    default_attributes: tuple[str, ...] = ()

    def distinct_labels(self) -> set[str]:
        """Return the entries' labels, as they are written."""
        return {entry.label for entry in self.entries}

    def has_column(self, name: str) -> bool:
        """Return whether the entries have cells of a column that was asked for."""
        return all(name in entry.cells for entry in self.entries)

    def id_origins(self) -> list[str]:
        """Return the columns, or other origins, that the entries have ids from."""
        return list(dict.fromkeys(origin for entry in self.entries for origin, _ in entry.groups))
