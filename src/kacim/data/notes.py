"""What a user should know about their images. A warning may call for action, and a fact needs none."""

from collections.abc import Iterator, Sequence

import numpy as np

from kacim.data.classes import Classes, joins_findings
from kacim.data.manifest import Entry
from kacim.data.traits import past_the_limit
from kacim.plumbing.errors import short_list
from kacim.tables.groups import FEW_GROUPS
from kacim.tables.spelling import label_key, spellings


def warnings_on(images: Sequence[Entry], labels: np.ndarray, groups: np.ndarray, classes: Classes) -> list[str]:
    """Return the warnings about the usable images. `labels` and `groups` (n,) have each one's class and group."""
    return [
        *_on_missing_groups(images),
        *_on_few_groups(images, groups),
        *_on_conflicting_classes(images, labels),
        *_on_mixed_findings(classes),
    ]


def facts_on(images: Sequence[Entry], labels: np.ndarray, classes: Classes) -> list[str]:
    """Return what is worth knowing about the usable images, though it is no reason to doubt a score."""
    return [
        *_on_identical_files(images),
        *_on_spellings(images),
        *_on_new_test_labels(images, labels, classes),
        *filter(None, [past_the_limit(len(images))]),
    ]


def _on_missing_groups(images: Sequence[Entry]) -> Iterator[str]:
    ungrouped = [image for image in images if not image.groups]
    if not ungrouped:
        return
    subject = "The data has no groups" if len(ungrouped) == len(images) else f"{len(ungrouped)} images have no group"
    yield (
        f"{subject} from ids, and a search for copies misses many second photographs. If one patient has "
        "several images, splits leak and scores are too high: give their ids in a table (--group-column), in a second "
        "one (--metadata), or in the paths (--group-pattern)."
    )


def _on_few_groups(images: Sequence[Entry], groups: np.ndarray) -> Iterator[str]:
    groups_with_ids = [group for image, group in zip(images, groups.tolist(), strict=True) if image.groups]
    count = len(set(groups_with_ids))
    if count >= FEW_GROUPS or count == len(groups_with_ids):  # groups of one image each change no split
        return
    columns = sorted({column for image in images for column, _ in image.groups})
    yield (
        f"The ids in {short_list(map(repr, columns))} make few groups: {count} for {len(groups_with_ids)} images. "
        "Splits and the audit count each group as one patient. If these are no patients, "
        "name the right column with --group-column, or give --group-column none."
    )


def _on_identical_files(images: Sequence[Entry]) -> Iterator[str]:
    copies = len(images) - len({image.digest for image in images})
    if copies:
        yield f"Byte-identical copies of other images: {copies}. Each shares its original's group."


def _on_conflicting_classes(images: Sequence[Entry], labels: np.ndarray) -> Iterator[str]:
    digests = [image.digest for image in images]
    files_with_classes = set(zip(digests, labels.tolist(), strict=True))
    conflicts = len(files_with_classes) - len(set(digests))
    if conflicts:
        yield f"Byte-identical images that have different classes: {conflicts}."


def _on_spellings(images: Sequence[Entry]) -> Iterator[str]:
    labels = [image.label for image in images]
    group_ids = [group_id for image in images for _, group_id in image.groups]
    for kind, texts in (("a label", labels), ("a group", group_ids)):
        rarer_spellings = sorted(set(texts) - set(spellings(texts).values()))
        if rarer_spellings:
            yield f"Read as other spellings of {kind}: {short_list(map(repr, rarer_spellings))}."


def _on_new_test_labels(images: Sequence[Entry], labels: np.ndarray, classes: Classes) -> Iterator[str]:
    """Say which class each label of the test set was given, where the training data has no such label or class."""
    known_keys = {*classes.index, *map(label_key, classes.names)}
    class_names = {}  # by label
    for image, index in zip(images, labels.tolist(), strict=True):
        if image.fixed_test and label_key(image.label) not in known_keys:
            class_names[image.label] = classes.names[index]
    if class_names:
        readings = short_list(f"{label!r} as {name!r}" for label, name in sorted(class_names.items()))
        yield f"--test-data has labels that the training data lacks. They were read so: {readings}."


def _on_mixed_findings(classes: Classes) -> Iterator[str]:
    mixes = [name for name in classes.names if joins_findings(name)]
    if mixes and classes.positive is None:
        yield f"Each mix of findings, such as {mixes[0]!r}, is a class of its own. For one finding, give --positive."
