"""A source's own split: the sides that its folders, its tables' names or its column `split` put the images on."""

from collections.abc import Callable

from kacim.data.manifest import SPLIT_COLUMN, Entry, Manifest
from kacim.tables.spelling import side_of


def side_of_entry(entry: Entry) -> str | None:
    """Return "train", "val" or "test" if the source puts the image on that side."""
    return side_of(entry.cells.get(SPLIT_COLUMN, ""))


def has_own_split(manifest: Manifest) -> bool:
    """Return whether the source has a training side, and another to test on."""
    sides = set(map(side_of, {entry.cells.get(SPLIT_COLUMN, "") for entry in manifest.entries}))
    return "train" in sides and not sides.isdisjoint({"val", "test"})


def leave_out_unlabelled_test_side(manifest: Manifest, is_no_label: Callable[[str], bool]) -> None:
    """Take the test side out of the entries if none of its images has a label, as in a challenge."""
    tested = [entry for entry in manifest.entries if side_of_entry(entry) == "test"]
    if tested and len(tested) < len(manifest.entries) and all(is_no_label(entry.label) for entry in tested):
        manifest.entries = [entry for entry in manifest.entries if side_of_entry(entry) != "test"]
        manifest.unlabelled = [entry.name for entry in tested]
        manifest.notes.facts.append(f"The test side has no labels, so its {len(tested)} images are left out.")
