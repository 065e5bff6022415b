"""What a user should know about images that can be used."""

from collections.abc import Iterator, Sequence

import numpy as np

from kacim.data import ham10000
from kacim.data.classes import Classes, findings
from kacim.data.listing import Entry, Listing
from kacim.errors import listing
from kacim.tables.spelling import spellings

_DARK = 64  # of 255: the most that 14 bits in a 16-bit file come to


def notes_on(
    source: Listing,
    entries: Sequence[Entry],
    digests: Sequence[str],
    labels: np.ndarray,
    brightest: Sequence[int],
    classes: Classes,
) -> Iterator[str]:
    if ungrouped := sum(not entry.groups for entry in entries):
        which = "The data has no groups" if ungrouped == len(entries) else f"{ungrouped} images have no group"
        yield (
            f"{which}, so each distinct image is its own group. If one lesion or patient has several images, "
            "splits leak and scores are too high: give a table with --group-column."
        )
    if copies := len(digests) - len(set(digests)):
        yield f"Byte-identical copies of other images: {copies}. Each shares its original's group."
    if conflicts := len(set(zip(digests, labels.tolist(), strict=True))) - len(set(digests)):
        yield f"Byte-identical images that have different classes: {conflicts}."
    texts = {
        "a label": [entry.label for entry in entries],
        "a group": [id for each in entries for _, id in each.groups],
    }
    for kind, written in texts.items():
        if merged := sorted(set(written) - set(spellings(written).values())):
            yield f"Read as other spellings of {kind}: {listing(map(repr, merged))}."
    if classes.positive is None and (joined := [name for name in classes.names if len(findings(name)) > 1]):
        yield f"Each mix of findings, such as {joined[0]!r}, is a class of its own. For one finding, give --positive."
    if dark := sorted(entry.name for entry, value in zip(entries, brightest, strict=True) if value <= _DARK):
        yield (
            f"Images that are nearly black: {len(dark)} ({listing(dark, 3)}). If they hold 10 to 14 bits in "
            "16-bit files, few grey levels are left: scale them to the full range first."
        )
    if source.is_ham10000 and len(source.entries) != ham10000.IMAGES:
        yield f"This copy of HAM10000 has {len(source.entries)} of its {ham10000.IMAGES} images."
