"""What is noted of each image at its full size: its rim's numbers, its size and format, and which others copy it.

These are computed once for a set of images, and cached. They do not depend on the size that a study trains at.
"""

import hashlib
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kacim.data.copies import THUMBNAIL_SIDE, find_copies, thumbnail_of
from kacim.data.pixels import BadImage, open_image
from kacim.data.rims import RIM_NUMBERS, rim_numbers
from kacim.plumbing.checksums import cached_folder
from kacim.plumbing.errors import UserError
from kacim.plumbing.process import in_parallel
from kacim.tables.groups import connected_rows

MAX_IMAGES = 200_000  # the search for copies grows with the square of their number
_VERSION = 1  # part of the cache's name: raise it when the rim's numbers or the rule for copies change


@dataclass(frozen=True)
class Traits:
    """The traits of n images."""

    rims: np.ndarray  # (n, RIM_NUMBERS)
    sizes: np.ndarray  # (n, 2) width and height in pixels
    formats: np.ndarray  # (n,) text, such as JPEG
    copy_sets: np.ndarray  # (n,) the first image of each one's set of copies, which is itself if it has no copy

    def sets_of_copies(self, paths: Sequence[str]) -> list[list[int]]:
        """Return the images of each set that has more than one, in the order of the images' `paths`."""
        members: dict[int, list[int]] = {}
        for image in sorted(range(len(paths)), key=paths.__getitem__):
            members.setdefault(int(self.copy_sets[image]), []).append(image)
        return [images for images in members.values() if len(images) > 1]

    def groups_with_copies(self, groups: Iterable[Hashable]) -> np.ndarray:
        """Return wider groups (n,), each named by its first image, which keep `groups` and copies together."""
        pairs = zip(groups, self.copy_sets.tolist(), strict=True)
        return connected_rows([[("group", group), ("copies", first)] for group, first in pairs])


class _Noted(NamedTuple):
    """What one look at an image gives."""

    thumbnail: np.ndarray
    rim: np.ndarray
    size: tuple[int, int]
    format: str


def past_the_limit(images: int) -> str | None:
    """Return a sentence that says so if there are too many images to look at, and otherwise None."""
    if images <= MAX_IMAGES:
        return None
    return f"Copies and rims are not looked at, as {images:,} images are past the limit of {MAX_IMAGES:,}."


def load_traits(files: Sequence[Path], digests: Sequence[str], cache_dir: Path) -> Traits:
    """Return the traits of `files`, whose contents have those `digests`. They are computed if no cache has them."""
    if too_many := past_the_limit(len(files)):
        raise UserError(f"{too_many} Give fewer images, or leave out the flag that asks for them.")
    distinct, first_rows, slots = np.unique(digests, return_index=True, return_inverse=True)
    name = hashlib.sha256(f"{_VERSION} {''.join(distinct)}".encode()).hexdigest()[:16]
    distinct_files = [files[row] for row in first_rows]
    folder = cached_folder(cache_dir / f"traits-{name}", partial(_write_traits, distinct_files))
    with np.load(folder / "traits.npz") as stored:
        by_row = {key: values[slots] for key, values in stored.items()}

    # Files with the same bytes share a slot, and so a set. A blank image stays alone even then.
    alone = len(distinct) + np.arange(len(files))
    set_ids = np.where(by_row["blank"], alone, by_row["sets"])
    _, first_members, set_indices = np.unique(set_ids, return_index=True, return_inverse=True)
    return Traits(by_row["rims"], by_row["sizes"], by_row["formats"], first_members[set_indices])


def _write_traits(files: Sequence[Path], folder: Path) -> None:
    """Look at each of `files`, find the copies among them, and write traits.npz into `folder`."""
    # Only the search needs the thumbnails. They are kept on disk until then, so that memory stays small.
    scratch = folder / "thumbnails.float16"
    thumbnails = np.memmap(scratch, np.float16, "w+", shape=(len(files), THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    rims = np.zeros((len(files), RIM_NUMBERS), np.float32)
    sizes = []
    formats = []
    for slot, noted in enumerate(in_parallel(_look_at, files, "Looking at rims")):
        thumbnails[slot] = noted.thumbnail
        rims[slot] = noted.rim
        sizes.append(noted.size)
        formats.append(noted.format)
    copies = find_copies(thumbnails)
    del thumbnails  # Windows can't delete a file that is still mapped
    scratch.unlink()
    np.savez(folder / "traits.npz", rims=rims, sizes=sizes, formats=formats, sets=copies.sets, blank=copies.blank)


def _look_at(file: Path) -> _Noted:
    try:
        image = open_image(file)
    except BadImage as reason:
        raise UserError(f"The image {file} can't be used: {reason}. Mend it, or leave it out.") from None
    return _Noted(thumbnail_of(image), rim_numbers(image), image.size, image.format or "")
