"""What is noted of each image at its full size: its rim's numbers, its size and format, and which others copy it.

These are computed once for a set of images, and cached. They do not depend on the size that a study trains at.
"""

import tempfile
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from kacim.data.formats.decoder import open_image
from kacim.data.formats.depth import Depth
from kacim.data.formats.header import BadImage
from kacim.data.pixels import PixelCache, content_hash, resized
from kacim.data.rims import rim_numbers
from kacim.plumbing.caches import cached_folder
from kacim.plumbing.process import in_parallel
from kacim.tables.groups import first_alike, linked_rows

MAX_IMAGES = 200_000  # past this, the search for copies would take hours, and more memory than many machines have
_VERSION = 3  # part of the cache's name: raise it when the rim's numbers or the rule for copies change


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


def load_traits(files: Mapping[str, Path], size: int, depth: Depth, cache_dir: Path) -> Traits:
    """Return the traits of `files` (digest → file, in order), which are computed if no cache has them.

    That same decoding fills the `PixelCache` of this `size`, if it is not built yet.
    """
    name = f"traits-{content_hash(files, _VERSION, depth.white)}"
    folder = cached_folder(cache_dir / name, partial(_write_traits, files, size, depth))
    with np.load(folder / "traits.npz") as stored:
        return Traits(**stored)


def _write_traits(files: Mapping[str, Path], size: int, depth: Depth, folder: Path) -> None:
    """Look at each of `files`, find the copies among them, and write traits.npz into `folder`."""
    # OpenCV is slow to import, and a start that finds the cache does without it.
    from kacim.data.views.search import find_views, one_thread_a_task
    from kacim.data.views.sketches import Sketch, Sketches

    rims, sizes, formats = [], [], []

    def traits_of(image: Image.Image) -> tuple[Any, ...]:
        return Sketch.of(image), rim_numbers(image), image.size, image.format or ""

    def look_at(file: Path) -> tuple[Any, ...]:
        try:
            with open_image(file, depth) as image:
                return resized(image, size), *traits_of(image)
        except BadImage as reason:  # a blank image stands in for it
            return str(reason), *traits_of(Image.new("RGB", (size, size)))

    def pixels_of_each(sketch_file: BinaryIO) -> Iterator[np.ndarray | str]:
        looks = in_parallel(look_at, list(files.values()), "Decoding images")
        for pixels, sketch, rim, image_size, image_format in looks:
            sketch.write(sketch_file)
            rims.append(rim)
            sizes.append(image_size)
            formats.append(image_format)
            yield pixels

    # Only the search needs the sketches. They are kept on disk until then, so that memory stays small.
    with tempfile.TemporaryFile(dir=folder) as sketch_file, one_thread_a_task():
        decoded = pixels_of_each(sketch_file)
        PixelCache(files, size, depth, folder.parent, decoded)
        deque(decoded, maxlen=0)  # if that cache was there already, it has taken none
        copies = find_views(Sketches(sketch_file))
    np.savez(folder / "traits.npz", rims=rims, sizes=sizes, formats=formats, copy_sets=copies.sets, blank=copies.blank)
