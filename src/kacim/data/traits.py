"""What is noted of each image at its full size: its rim's numbers, its size and format, and which others copy it.

These are computed once for a set of images, and cached. They do not depend on the size that a study trains at.
"""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from kacim.data.copies import THUMBNAIL_SIDE, find_copies, thumbnail_of
from kacim.data.pixels import BadImage, PixelCache, content_hash, open_image, resized
from kacim.data.rims import rim_numbers
from kacim.plumbing.caches import cached_folder
from kacim.plumbing.process import in_parallel
from kacim.tables.groups import first_alike, linked_rows

MAX_IMAGES = 200_000  # the search for copies grows with the square of their number
_VERSION = 2  # part of the cache's name: raise it when the rim's numbers or the rule for copies change


@dataclass(frozen=True)
class Traits:
    """The traits of n images."""

    rims: np.ndarray  # (n, numbers), as `rim_numbers` gives them
    sizes: np.ndarray  # (n, 2) width and height in pixels
    formats: np.ndarray  # (n,) text, such as JPEG
    copy_sets: np.ndarray  # (n,) the first image of each one's set of copies, which is itself if it has no copy
    blank: np.ndarray  # (n,) true for an image with no detail, which is a copy of nothing

    def __getitem__(self, rows: Sequence[int]) -> "Traits":
        """Return the traits of some images. One that is taken twice is a copy of itself, unless it is blank."""
        copy_sets = first_alike(np.where(self.blank[rows], np.nan, self.copy_sets[rows]))
        return Traits(self.rims[rows], self.sizes[rows], self.formats[rows], copy_sets, self.blank[rows])

    def sets_of_copies(self, paths: Sequence[str]) -> list[list[int]]:
        """Return the images of each set that has more than one, in the order of the images' `paths`."""
        members: dict[int, list[int]] = {}
        for image in sorted(range(len(paths)), key=paths.__getitem__):
            members.setdefault(int(self.copy_sets[image]), []).append(image)
        return [images for images in members.values() if len(images) > 1]

    def groups_with_copies(self, groups: np.ndarray) -> np.ndarray:
        """Return wider groups (n,), each named by its first image, which keep `groups` and copies together."""
        return linked_rows([groups, self.copy_sets], len(groups))


def past_the_limit(images: int) -> str | None:
    """Return a sentence that says so if there are too many images to look at, and otherwise None."""
    if images <= MAX_IMAGES:
        return None
    return f"Copies and rims are not looked at, as {images:,} images are past the limit of {MAX_IMAGES:,}."


def load_traits(files: Mapping[str, Path], size: int, cache_dir: Path) -> Traits:
    """Return the traits of `files` (digest → file, in order), which are computed if no cache has them.

    That same decoding fills the `PixelCache` of this `size`, if it is not built yet.
    """
    folder = cached_folder(cache_dir / f"traits-{content_hash(_VERSION, files)}", partial(_write_traits, files, size))
    with np.load(folder / "traits.npz") as stored:
        return Traits(**stored)


def _write_traits(files: Mapping[str, Path], size: int, folder: Path) -> None:
    """Look at each of `files`, find the copies among them, and write traits.npz into `folder`."""
    rims, sizes, formats = [], [], []

    def pixels_of_each(thumbnail_file: BinaryIO) -> Iterator[np.ndarray | str]:
        looks = in_parallel(partial(_look_at, size=size), list(files.values()), "Decoding images")
        for pixels, thumbnail, rim, image_size, image_format in looks:
            thumbnail_file.write(thumbnail.tobytes())
            rims.append(rim)
            sizes.append(image_size)
            formats.append(image_format)
            yield pixels

    # Only the search needs the thumbnails. They are kept on disk until then, so that memory stays small. They are
    # written as a file, since writing to a map on a full disk would kill the process.
    scratch = folder / "thumbnails.float16"
    with scratch.open("wb") as thumbnail_file:
        decoded = pixels_of_each(thumbnail_file)
        PixelCache(files, size, folder.parent, decoded)
        deque(decoded, maxlen=0)  # if that cache was there already, it has taken none
    copies = find_copies(np.memmap(scratch, np.float16, "r", shape=(len(files), THUMBNAIL_SIDE, THUMBNAIL_SIDE)))
    scratch.unlink()
    np.savez(folder / "traits.npz", rims=rims, sizes=sizes, formats=formats, copy_sets=copies.sets, blank=copies.blank)


def _look_at(file: Path, size: int) -> tuple[Any, ...]:
    """Return an image's pixels as `decode_all` does, its thumbnail, its rim's numbers, its size and its format."""
    pixels: np.ndarray | str
    try:
        image = open_image(file)
        pixels = resized(image, size)
    except BadImage as reason:
        image = Image.new("RGB", (THUMBNAIL_SIDE, THUMBNAIL_SIDE))  # a blank one stands in for it
        pixels = str(reason)
    return pixels, thumbnail_of(image), rim_numbers(image), image.size, image.format or ""
