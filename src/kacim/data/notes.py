"""What a user should know about their images. A note may call for action, and a fact needs none."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from kacim.data.classes import Classes, joins_findings
from kacim.data.inventory import ListedImage
from kacim.data.sources import ham10000
from kacim.data.sources.listing import Listing
from kacim.data.traits import past_the_limit
from kacim.plumbing.errors import short_list
from kacim.tables.spelling import label_key, spellings

FEW_GROUPS = 20  # a column with fewer values is more likely to hold a study's arms or sites than its patients
_DARK = 64  # of 255: the most that 14 bits in a 16-bit file come to


def notes_on(
    source: Listing,
    images: Sequence[ListedImage],
    labels: np.ndarray,
    groups: np.ndarray,
    classes: Classes,
    brightest: Mapping[str, int],
) -> list[str]:
    """Return the source's own notes, and those on its usable images.

    `labels` and `groups` (n,) have each image's class and group. `brightest` has its brightest value, by digest.
    """
    return [
        *source.notes,
        *_on_missing_groups(images),
        *_on_few_groups(images, groups),
        *_on_conflicting_classes(images, labels),
        *_on_new_test_labels(images, labels, classes),
        *_on_mixed_findings(classes),
        *_on_dark_images(images, brightest),
    ]


def facts_on(source: Listing, images: Sequence[ListedImage]) -> list[str]:
    """Return what is worth knowing about the usable images, though it is no reason to doubt a score."""
    facts = [*_on_identical_files(images), *_on_spellings(images), *_on_a_partial_ham10000(source)]
    if too_many := past_the_limit(len(images)):
        facts.append(too_many)
    return facts


def _on_missing_groups(images: Sequence[ListedImage]) -> Iterator[str]:
    ungrouped = [image for image in images if not image.entry.groups]
    if not ungrouped:
        return
    subject = "The data has no groups" if len(ungrouped) == len(images) else f"{len(ungrouped)} images have no group"
    yield (
        f"{subject}, so each distinct image is its own group. If one lesion or patient has several images, "
        "splits leak and scores are too high: give their ids in a table (--group-column), or in a second one "
        "(--metadata)."
    )


def _on_few_groups(images: Sequence[ListedImage], groups: np.ndarray) -> Iterator[str]:
    groups_with_ids = [group for image, group in zip(images, groups.tolist(), strict=True) if image.entry.groups]
    count = len(set(groups_with_ids))
    if count >= FEW_GROUPS or count == len(groups_with_ids):  # groups of one image each change no split
        return
    columns = sorted({column for image in images for column, _ in image.entry.groups})
    yield (
        f"The ids in {short_list(map(repr, columns))} make few groups: {count} for {len(groups_with_ids)} images. "
        "Splits and the audit count each group as one patient. If these are no patients or lesions, "
        "name the right column with --group-column, or give --group-column none."
    )


def _on_identical_files(images: Sequence[ListedImage]) -> Iterator[str]:
    copies = len(images) - len({image.digest for image in images})
    if copies:
        yield f"Byte-identical copies of other images: {copies}. Each shares its original's group."


def _on_conflicting_classes(images: Sequence[ListedImage], labels: np.ndarray) -> Iterator[str]:
    digests = [image.digest for image in images]
    files_with_classes = set(zip(digests, labels.tolist(), strict=True))
    conflicts = len(files_with_classes) - len(set(digests))
    if conflicts:
        yield f"Byte-identical images that have different classes: {conflicts}."


def _on_spellings(images: Sequence[ListedImage]) -> Iterator[str]:
    labels = [image.entry.label for image in images]
    group_ids = [group_id for image in images for _, group_id in image.entry.groups]
    for kind, texts in (("a label", labels), ("a group", group_ids)):
        rarer_spellings = sorted(set(texts) - set(spellings(texts).values()))
        if rarer_spellings:
            yield f"Read as other spellings of {kind}: {short_list(map(repr, rarer_spellings))}."


def _on_new_test_labels(images: Sequence[ListedImage], labels: np.ndarray, classes: Classes) -> Iterator[str]:
    """Say which class each label of the test set was given, where the training data has no such label or class."""
    known_keys = {*classes.index, *map(label_key, classes.names)}
    class_names = {}  # by label
    for image, index in zip(images, labels.tolist(), strict=True):
        if image.fixed_test and label_key(image.entry.label) not in known_keys:
            class_names[image.entry.label] = classes.names[index]
    if class_names:
        readings = short_list(f"{label!r} as {name!r}" for label, name in sorted(class_names.items()))
        yield f"--test-data has labels that the training data lacks. They were read so: {readings}."


def _on_mixed_findings(classes: Classes) -> Iterator[str]:
    mixes = [name for name in classes.names if joins_findings(name)]
    if mixes and classes.positive is None:
        yield f"Each mix of findings, such as {mixes[0]!r}, is a class of its own. For one finding, give --positive."


def _on_dark_images(images: Sequence[ListedImage], brightest: Mapping[str, int]) -> Iterator[str]:
    dark = sorted(image.entry.name for image in images if brightest[image.digest] <= _DARK)
    if dark:
        yield (
            f"Images that are nearly black: {len(dark)} ({short_list(dark, 3)}). If they hold 10 to 14 bits in "
            "16-bit files, few grey levels are left: scale them to the full range first."
        )


def _on_a_partial_ham10000(source: Listing) -> Iterator[str]:
    if source.is_ham10000 and len(source.entries) != ham10000.IMAGES:
        yield f"This copy of HAM10000 has {len(source.entries)} of its {ham10000.IMAGES} images."
