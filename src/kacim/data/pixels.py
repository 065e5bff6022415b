"""One image file → RGB pixels."""

import hashlib
import json
import os
import shutil
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from kacim.plumbing import atomic
from kacim.plumbing.checksums import cached_folder
from kacim.plumbing.errors import UserError
from kacim.plumbing.process import in_parallel

MAX_PIXELS = 64_000_000
FORMATS = "JPEG, PNG, WebP, TIFF or BMP"
# The last row can't be read. Such files count as images so that they are reported, not passed over.
IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif"),
    *(".dcm", ".dicom", ".heic", ".heif"),
}
_TOO_LARGE = f"past the limit of {MAX_PIXELS:,} pixels; scale it down"

# Pillow's warning starts above our own limit, which is reported by name.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class BadImage(Exception):
    """The file can't be used as an image. The message says why."""


def read_image(path: Path, size: int) -> np.ndarray:
    """The image upright, as (size, size, 3) uint8. Raises `BadImage`."""
    try:
        with path.open("rb") as file:
            if not (start := file.read(132)):
                raise BadImage("empty, or in an archive a link to nothing")
            if start[128:] == b"DICM" or path.suffix.lower() in (".dcm", ".dicom"):
                raise BadImage("DICOM is not read; export it as PNG with the window that you want")
            with Image.open(file) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise BadImage(f"{image.width} × {image.height} is {_TOO_LARGE}")
                image.load()
                with suppress(Exception):  # it turns the image, and may then fail to write odd tags back
                    ImageOps.exif_transpose(image, in_place=True)
                return np.asarray(_as_rgb(image).resize((size, size), Image.Resampling.BILINEAR))
    except BadImage:
        raise
    except Image.DecompressionBombError:
        raise BadImage(_TOO_LARGE) from None
    except FileNotFoundError:
        raise BadImage("missing") from None
    except UnidentifiedImageError:
        raise BadImage(f"not a {FORMATS} image") from None
    except Exception as error:  # the decoders raise errors of many kinds
        raise BadImage(f"broken ({error})") from None


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise BadImage("floating-point pixels have no fixed range; save it with 8 or 16 bits")
    if image.mode.startswith("I"):
        grey = np.asarray(image).astype(np.int32)
        if grey.min() < 0 or grey.max() > 65535:
            raise BadImage("pixels outside 0 to 65535; save it with 8 or 16 bits")
        image = Image.fromarray(((grey + 128) // 257).astype(np.uint8))  # Pillow itself would clip at 255
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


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
