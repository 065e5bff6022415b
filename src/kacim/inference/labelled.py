"""The images that a user gives to a saved model, each with its class where it has a label that the model knows."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from kacim.config.settings import SourceSettings
from kacim.data.classes import Classes
from kacim.data.decoding import digests_of
from kacim.data.manifest import Entry
from kacim.data.sources.ids import groups_of
from kacim.data.sources.reading import read_manifest
from kacim.plumbing.errors import UserError, short_list
from kacim.plumbing.progress import say
from kacim.tables.spelling import is_missing
from kacim.training.memory import NO_HASHES, Memory, short_hashes


class GivenImage(NamedTuple):
    """An image to predict."""

    entry: Entry
    truth: int | None  # its class, such as that of `malignant` for the label `mel`
    is_remembered: bool = False  # a model was trained on it, or on another image of its group


def given_images(
    sources: Sequence[str], settings: SourceSettings, classes: Classes, needs_labels: bool = False
) -> list[GivenImage]:
    """Return the images of files, folders, archives and tables, and say which labels belong to none of `classes`."""
    images = []
    strangers = set()
    for source in sources:
        manifest = read_manifest(source, settings, to_predict=True)
        if manifest.why_unlabelled and needs_labels:
            raise UserError(f"{source} gives no labels. {manifest.why_unlabelled}")
        for warning in manifest.notes.warnings:
            say(warning, "yellow")
        for name, reason in manifest.problems.items():
            say(f"Left out: {name}: {reason}", "yellow")

        for entry in manifest.entries:
            truth = classes.index_of(entry.label, settings.keep_labels)
            if truth is None and not is_missing(entry.label):
                strangers.add(entry.label)
                entry.label = entry.label if manifest.tables else ""  # a folder's name need not be a label at all
            images.append(GivenImage(entry, truth))
    if strangers:
        names = short_list(map(repr, sorted(strangers)))
        remedy = f" Relabel them, or if they mean {classes.names[0]!r}, give --keep-labels." if classes.positive else ""
        say(f"Labels that the model never met, which are in no score: {names}.{remedy}", "yellow")
    if settings.label_column and not any(image.entry.label for image in images):
        raise UserError("--label-column is for a table of labels. Give one in place of the images.")
    return images


def marking_remembered(images: Sequence[GivenImage], memories: Iterable[Memory | None]) -> list[GivenImage]:
    """Return the images with their digests, and say of each whether a model with one of the `memories` knows it."""
    entries = [image.entry for image in images]
    digests = digests_of([entry.file for entry in entries])
    for row, (entry, digest) in enumerate(zip(entries, digests, strict=True)):
        # A file that can't be read equals no other, and is named when it is decoded.
        entry.digest = f"{row:016x}" if isinstance(digest, OSError) else digest
    hashes = np.concatenate([NO_HASHES, *(part for memory in memories if memory for part in memory)])
    was_trained_on = np.isin(short_hashes(entry.digest for entry in entries), hashes)
    groups = groups_of(entries)
    is_remembered = np.isin(groups, groups[was_trained_on]).tolist()
    return [image._replace(is_remembered=flag) for image, flag in zip(images, is_remembered, strict=True)]


def remembered_note(images: Iterable[GivenImage], purpose: str) -> str | None:
    """Return a sentence that counts the labelled images which a model's memory leaves out of `purpose`, if any."""
    count = sum(image.is_remembered and image.truth is not None for image in images)
    if count == 0:
        return None
    return f"Images that are in no {purpose}, because the model was trained on them or on their group: {count}."
