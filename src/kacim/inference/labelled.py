"""The images that a user gives to a saved model, each with its class where it has a label that the model knows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from kacim.config.settings import SourceSettings
from kacim.data.classes import Classes
from kacim.data.manifest import Entry
from kacim.data.sources.reading import read_manifest
from kacim.plumbing.errors import UserError, short_list
from kacim.plumbing.progress import say
from kacim.tables.spelling import is_missing


class GivenImage(NamedTuple):
    """An image to predict."""

    entry: Entry
    truth: int | None  # its class, such as that of `malignant` for the label `mel`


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

        # A folder's name need not be a label at all, so one that the model never met does not count as negative.
        known_classes = classes if manifest.tables else replace(classes, rest_is_negative=False)
        for entry in manifest.entries:
            truth = known_classes.index_of(entry.label)
            if truth is None and not is_missing(entry.label):
                strangers.add(entry.label)
                entry.label = entry.label if manifest.tables else ""
            images.append(GivenImage(entry, truth))
    if strangers:
        names = short_list(map(repr, sorted(strangers)))
        say(f"Labels that are no class of the model, and in no score: {names}.", "yellow")
    if settings.label_column and not any(image.entry.label for image in images):
        raise UserError("--label-column is for a table of labels. Give one in place of the images.")
    return images
