"""Each distinct image, decoded and resized once into a uint8 file that all runs share."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from kacim import atomic
from kacim.checksums import cached_folder
from kacim.data.images import BadImage, read_image
from kacim.errors import UserError
from kacim.parallel import in_parallel

# Part of the cache's name: raise it when `read_image` gives other pixels.
_DECODER = 1


def decode_all(files: Sequence[Path], size: int, title: str | None = "Decoding images") -> Iterator[np.ndarray | str]:
    """For each file, its pixels or why it has none."""

    def decode(file: Path) -> np.ndarray | str:
        try:
            return read_image(file, size)
        except BadImage as reason:
            return str(reason)

    return in_parallel(decode, files, title)


class PixelCache:
    """Pixels as (distinct images, size, size, 3), in the order of the images' digests."""

    def __init__(self, files: Mapping[str, Path], size: int, cache_dir: Path) -> None:
        """Open the cache of `files` (digest → file), building it if need be."""
        digests = sorted(files)
        self.slots = {digest: slot for slot, digest in enumerate(digests)}
        self.shape = (len(digests), size, size, 3)
        self.bytes = int(np.prod(self.shape))
        name = hashlib.sha256(f"{_DECODER} {''.join(digests)}".encode()).hexdigest()[:16]
        self.folder = cache_dir / f"pixels-{size}-{name}"
        self.file = self.folder / "pixels.uint8"
        cached_folder(self.folder, partial(self._build, {digest: files[digest] for digest in digests}))
        try:  # format 1 has no checksums
            self.problems: dict[str, str] = json.loads((self.folder / "problems.json").read_bytes())
            is_whole = self.file.stat().st_size == self.bytes
        except (FileNotFoundError, ValueError):
            is_whole = False
        if not is_whole:
            raise UserError(f"The cache {self.folder} is damaged. Delete that folder, and it is built again.")

    def _build(self, files: dict[str, Path], draft: Path) -> None:
        if self.bytes > shutil.disk_usage(draft).free:
            raise UserError(
                f"The cache needs {self.bytes / 1e9:.1f} GB, more than {draft.parent} has free. "
                "Give a --cache-dir on a larger disk, or a smaller --image-size."
            )
        problems = {}
        with (draft / self.file.name).open("wb") as out:
            for digest, pixels in zip(files, decode_all(list(files.values()), self.shape[1]), strict=True):
                if isinstance(pixels, str):
                    problems[digest], pixels = pixels, np.zeros(self.shape[1:], np.uint8)
                out.write(pixels.tobytes())
            out.flush()
            os.fsync(out.fileno())
        atomic.write_json(draft / "problems.json", problems)

    @cached_property
    def pixels(self) -> np.ndarray:
        return np.memmap(self.file, np.uint8, "r", shape=self.shape)

    def __getstate__(self) -> dict[str, Any]:
        """Another process maps the file itself: pickling the map would copy every image."""
        return {key: value for key, value in self.__dict__.items() if key != "pixels"}
