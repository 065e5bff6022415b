"""From image files to RGB pixels, and the cache that holds a source's decoded images."""

import hashlib
import json
import os
import shutil
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from kacim.plumbing import atomic
from kacim.plumbing.caches import cached_folder, no_room_in
from kacim.plumbing.process import in_parallel

MAX_PIXELS = 64_000_000
FORMATS = "JPEG, PNG, WebP, TIFF or BMP"
_TOO_LARGE = f"past the limit of {MAX_PIXELS:,} pixels; scale it down"
_DICOM_PREAMBLE = 128  # bytes, which the mark follows
_DICOM_MARK = b"DICM"
_WHITE_IN_16_BITS = 65535
_STEP_IN_16_BITS = _WHITE_IN_16_BITS // 255  # between two grey levels of 8 bits
_DECODER = 1  # part of the cache's name: raise it when `read_image` gives other pixels

# Pillow's warning starts above our own limit, which is reported by name.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class BadImage(Exception):
    """The file can't be used as an image. The message says why."""


def read_image(path: Path, size: int) -> np.ndarray:
    """Return the image upright, as (size, size, 3) uint8. Raise `BadImage` if the file is not a usable image."""
    return resized(open_image(path), size)


def resized(image: Image.Image, size: int) -> np.ndarray:
    """Return an RGB image as a model gets it, (size, size, 3) uint8."""
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))


def open_image(path: Path) -> Image.Image:
    """Return the image upright and in RGB, at its full size. Its `format` is the file's. Raise `BadImage`."""
    try:
        with path.open("rb") as file:
            _refuse_empty_or_dicom(file, path.suffix)
            with Image.open(file) as image:
                return upright_rgb(image)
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


def _refuse_empty_or_dicom(file: BinaryIO, suffix: str) -> None:
    start = file.read(_DICOM_PREAMBLE + len(_DICOM_MARK))
    if not start:
        raise BadImage("empty, or in an archive a link to nothing")
    if start[_DICOM_PREAMBLE:] == _DICOM_MARK or suffix.lower() in (".dcm", ".dicom"):
        raise BadImage("DICOM is not read; export it as PNG with the window that you want")


def upright_rgb(image: Image.Image) -> Image.Image:
    """Return an opened image decoded, turned as its EXIF tag says, and in RGB. It may be turned in place too."""
    if image.width * image.height > MAX_PIXELS:
        raise BadImage(f"{image.width} × {image.height} is {_TOO_LARGE}")
    image.load()
    with suppress(Exception):  # it turns the image, and may then fail to write odd tags back
        ImageOps.exif_transpose(image, in_place=True)
    rgb = _as_rgb(image)
    rgb.format = image.format
    return rgb


def _as_rgb(image: Image.Image) -> Image.Image:
    """Return the image with three channels of 8 bits. What is transparent becomes white."""
    if image.mode == "F":
        raise BadImage("floating-point pixels have no fixed range; save it with 8 or 16 bits")
    if image.mode.startswith("I"):  # grey, in integers of 16 or 32 bits
        image = _scaled_to_8_bits(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def _scaled_to_8_bits(image: Image.Image) -> Image.Image:
    """Return a 16-bit grey image rounded to 8 bits. Pillow's own conversion would clip it at 255."""
    grey = np.asarray(image).astype(np.int32)
    if grey.min() < 0 or grey.max() > _WHITE_IN_16_BITS:
        raise BadImage(f"pixels outside 0 to {_WHITE_IN_16_BITS}; save it with 8 or 16 bits")
    rounded = (grey + _STEP_IN_16_BITS // 2) // _STEP_IN_16_BITS
    return Image.fromarray(rounded.astype(np.uint8))


def decode_all(files: Sequence[Path], size: int, title: str | None = "Decoding images") -> Iterator[np.ndarray | str]:
    """Yield each file's pixels, (size, size, 3), or the reason why it has none. `title` is the progress bar's."""

    def decode(file: Path) -> np.ndarray | str:
        try:
            return read_image(file, size)
        except BadImage as reason:
            return str(reason)

    return in_parallel(decode, files, title)


def content_hash(version: int, digests: Iterable[str]) -> str:
    """Return the part of a cache's name that stands for its images, and for the `version` of the code that fills it."""
    return hashlib.sha256(f"{version} {''.join(digests)}".encode()).hexdigest()[:16]


class PixelCache:
    """A source's decoded images, in one file that is mapped into memory.

    Each distinct image has a slot, which is its place in the order of the images' digests.
    """

    def __init__(
        self, files: Mapping[str, Path], size: int, cache_dir: Path, decoded: Iterator[np.ndarray | str] | None = None
    ) -> None:
        """Open the cache of `files` (digest → file, in order), building it if need be.

        `decoded` may stand for `decode_all` of the files, for a caller who decodes them anyway.
        """
        self.slots = {digest: slot for slot, digest in enumerate(files)}
        self.shape = (len(files), size, size, 3)
        self.bytes = int(np.prod(self.shape))
        self.folder = cache_dir / f"pixels-{size}-{content_hash(_DECODER, files)}"
        self.file = self.folder / "pixels.uint8"
        cached_folder(self.folder, partial(self._build, decoded or decode_all(list(files.values()), size)))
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
