"""Images at a model's size, and the cache that holds a source's."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from kacim.data.formats.decoder import open_image
from kacim.data.formats.depth import UNKNOWN_DEPTH, Depth
from kacim.data.formats.header import BadImage
from kacim.plumbing import atomic
from kacim.plumbing.caches import cached_folder, no_room_in
from kacim.plumbing.process import in_parallel

_DECODER = 2  # part of the caches' names: raise it when `read_image` gives other pixels


def read_image(source: Path | Image.Image, size: int, depth: Depth = UNKNOWN_DEPTH) -> np.ndarray:
    """Return the image upright, as (size, size, 3) uint8. Raise `BadImage` if the file is not a usable image."""
    with open_image(source, depth) as image:
        return resized(image, size)


def resized(image: Image.Image, size: int) -> np.ndarray:
    """Return an opened image as a model gets it, (size, size, 3) uint8."""
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR).convert("RGB"))


def decode_all(files: Sequence[Path], size: int, depth: Depth) -> Iterator[np.ndarray | str]:
    """Yield each file's pixels, (size, size, 3), or the reason why it has none."""

    def decode(file: Path) -> np.ndarray | str:
        try:
            return read_image(file, size, depth)
        except BadImage as reason:
            return str(reason)

    return in_parallel(decode, files, "Decoding images")


def content_hash(digests: Iterable[str], *more: object) -> str:
    """Return the part of a cache's name that stands for its images, for the decoder, and for all else that fills it."""
    return hashlib.sha256(f"{_DECODER} {more} {''.join(digests)}".encode()).hexdigest()[:16]


class PixelCache:
    """A source's decoded images, in one file that is mapped into memory.

    Each distinct image has a slot, which is its place in the order of the images' digests.
    """

    def __init__(
        self,
        files: Mapping[str, Path],
        size: int,
        depth: Depth,
        cache_dir: Path,
        decoded: Iterator[np.ndarray | str] | None = None,
    ) -> None:
        """Open the cache of `files` (digest → file, in order), building it if need be.

        `decoded` may stand for `decode_all` of the files, for a caller who decodes them anyway.
        """
        self.slots = {digest: slot for slot, digest in enumerate(files)}
        self.shape = (len(files), size, size, 3)
        self.bytes = int(np.prod(self.shape))
        self.folder = cache_dir / f"pixels-{size}-{content_hash(files, depth.white)}"
        self.file = self.folder / "pixels.uint8"
        cached_folder(self.folder, partial(self._build, decoded or decode_all(list(files.values()), size, depth)))
        # By digest, why an image could not be decoded. Its slot is black.
        self.problems: dict[str, str] = json.loads((self.folder / "problems.json").read_bytes())

    def _build(self, decoded: Iterator[np.ndarray | str], draft: Path) -> None:
        """Write the images, slot by slot, into the folder `draft`."""
        if self.bytes > shutil.disk_usage(draft).free:
            raise no_room_in(draft.parent)
        black = np.zeros(self.shape[1:], np.uint8)
        problems = {}
        with (draft / self.file.name).open("wb") as pixel_file:
            for digest, pixels in zip(self.slots, decoded, strict=True):
                if isinstance(pixels, str):
                    problems[digest] = pixels
                    pixel_file.write(black.tobytes())
                else:
                    pixel_file.write(pixels.tobytes())
            pixel_file.flush()
            os.fsync(pixel_file.fileno())
        atomic.write_json(draft / "problems.json", problems)

    @cached_property
    def pixels(self) -> np.ndarray:
        """All images by slot, (slots, size, size, 3) uint8."""
        return np.memmap(self.file, np.uint8, "r", shape=self.shape)

    def __getstate__(self) -> dict[str, Any]:
        """Leave the map out of a pickle, which would copy every image. Another process maps the file itself."""
        return {name: value for name, value in vars(self).items() if name != "pixels"}
