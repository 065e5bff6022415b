"""The labelled images that a user gives for a calibration: class folders, or tables as `kacim predict` reads them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kacim.config.settings import SourceSettings
from kacim.data.classes import Classes
from kacim.data.sources.archives import is_folder_or_archive
from kacim.data.sources.folder import list_folder
from kacim.data.sources.listing import Named
from kacim.data.sources.resolve import named_images
from kacim.inference.predict import LabelReader
from kacim.plumbing.errors import UserError
from kacim.plumbing.progress import say
from kacim.tables.spelling import is_missing


@dataclass(frozen=True)
class LabelledImage:
    """An image whose label is one of a model's classes."""

    image: Named
    truth: int
    digest: bytes | None  # of the file's bytes; None if it can't be read


def labelled_images(sources: Sequence[str], settings: SourceSettings, classes: Classes) -> list[LabelledImage]:
    """Return the images of the sources whose labels are among `classes`, and say which others are not used."""
    named = [image for source in sources for image in _images_of(source, settings)]
    labels = LabelReader(classes)
    images = []
    for image in named:
        truth = labels.index_of(image.label)
        if truth is not None:
            images.append(LabelledImage(image, truth, digest_of(image.file)))

    labels.name_strangers("Not used")
    unlabelled = sum(is_missing(image.label or "") for image in named)
    if unlabelled:
        say(f"Images with no label, which are not used: {unlabelled}.", "yellow")
    return _without_repeats(images)


def _images_of(source: str, settings: SourceSettings) -> list[Named]:
    """Return the images of a folder, an archive or a table. Refuse a source that gives no labels."""
    path = Path(source).expanduser()
    if not path.exists():
        raise UserError(f"{source} does not exist. Give a table of images and labels, or a folder of class folders.")
    if is_folder_or_archive(path):
        return _images_of_folder(path, settings)
    images, columns = named_images([source], settings)
    if "truth" not in columns:
        raise UserError(
            f"{source} gives no labels. Give a folder that has a folder for each class, or a table with a column of "
            "labels, which --label-column can name."
        )
    return list(images)


def _images_of_folder(path: Path, settings: SourceSettings) -> list[Named]:
    try:
        listing = list_folder(path, settings, columns=())
    except UserError as error:
        raise UserError(str(error).replace(" as --data", " in its place")) from None  # this command has no such flag
    say(f"Read {path}: {listing.how}.")
    for name, reason in listing.problems.items():
        say(f"Not used: {name}: {reason}", "yellow")
    return [Named(entry.name, entry.file, label=entry.label) for entry in listing.entries]


def digest_of(file: Path) -> bytes | None:
    """Return a hash of the file's bytes, or None if it can't be read."""
    try:
        with file.open("rb") as content:
            return hashlib.file_digest(content, "sha256").digest()
    except OSError:
        return None


def _without_repeats(images: Sequence[LabelledImage]) -> list[LabelledImage]:
    """Return each image once for each label that it has. Repeats would make too few images pass for enough."""
    distinct: dict[tuple[bytes | Path, int], LabelledImage] = {}
    for labelled in images:
        identity = labelled.digest or labelled.image.file
        distinct.setdefault((identity, labelled.truth), labelled)
    if len(distinct) < len(images):
        say(f"Byte-identical repeats, which count once: {len(images) - len(distinct)}.")
    return list(distinct.values())
