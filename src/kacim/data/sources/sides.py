"""A source's own split: the sides that its folders, its tables' names or its column `split` put the images on."""

from collections.abc import Callable

from kacim.data.manifest import SPLIT_COLUMN, Entry, Manifest
from kacim.tables.spelling import label_key, side_of


def side_of_entry(entry: Entry) -> str | None:
    """Return "train", "val" or "test" if the source puts the image on that side."""
    return side_of(entry.cells.get(SPLIT_COLUMN, ""))


def has_own_split(manifest: Manifest) -> bool:
    """Return whether the source has a training side, and another to test on."""
    sides = set(map(side_of, {entry.cells.get(SPLIT_COLUMN, "") for entry in manifest.entries}))
    return "train" in sides and not sides.isdisjoint({"val", "test"})


def leave_out_unlabelled_test_side(manifest: Manifest, is_no_label: Callable[[str], bool]) -> None:
    """Take the test side out of the entries if it has no labels, as in a challenge.

    One label for all its images that no other side has, such as −1 or a folder called unknown, stands for none.
    """
    tested = [entry for entry in manifest.entries if side_of_entry(entry) == "test"]
    labels = {label_key(entry.label) for entry in tested if not is_no_label(entry.label)}
    other_labels = {label_key(entry.label) for entry in manifest.entries if side_of_entry(entry) != "test"}
    has_a_stand_in = len(labels) == 1 and len(other_labels) > 1 and labels.isdisjoint(other_labels)
    if tested and other_labels and (not labels or has_a_stand_in):
        manifest.entries = [entry for entry in manifest.entries if side_of_entry(entry) != "test"]
        manifest.unlabelled = [entry.name for entry in tested]
        manifest.notes.facts.append(f"The test side has no class's label, so its {len(tested)} images are left out.")
