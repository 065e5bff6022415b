"""The one decoder, which serves training, the rim, the search for views and saved models."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from PIL import Image, UnidentifiedImageError

from kacim.data.formats.depth import FULL_DEPTH, UNKNOWN_DEPTH, Depth
from kacim.data.formats.dicom import DICOM_START, dicom_header, is_dicom
from kacim.data.formats.header import BadImage, DeepPixels, Header
from kacim.data.formats.pillow import header_of, pillow_header
from kacim.data.formats.tiff import TIFF_MARKS, tiff_header
from kacim.plumbing.errors import UserError, short_cause

MAX_PIXELS = 64_000_000  # of one image, and of all those that are open at once
FORMATS = "JPEG, PNG, WebP, TIFF, BMP or DICOM"
_MARKS_OF_8_BITS = (b"\xff\xd8", b"RIFF", b"BM", b"GIF")  # JPEG, WebP, BMP and GIF
_PNG_MARK = b"\x89PNG"
_PNG_DEPTH_BYTE = 24
_TOO_LARGE = f"past the limit of {MAX_PIXELS:,} pixels; scale it down"

# Pillow's warning starts above our own limit, which is reported by name.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)

_room_for_pixels = threading.Condition()
_open_pixels = 0


@contextmanager
def open_image(source: Path | Image.Image, depth: Depth = UNKNOWN_DEPTH) -> Iterator[Image.Image]:
    """Yield the image upright, in RGB or grey, at its full size, with the file's `format`. Raise `BadImage`.

    Other threads wait while the images that are open would pass `MAX_PIXELS`, so keep nothing of that size.
    """
    with ExitStack() as stack:
        with _naming_the_fault():
            header = _header(source, stack)
            stack.enter_context(_room_for(header))
            image = header.decode()
            if isinstance(image, DeepPixels):
                depth.require_fit(image.peak, str(source) if isinstance(source, Path) else "The image")
                image = depth.scaled(image)
            image = _opaque(image)
        image.format = header.format
        yield image


def may_be_deep(path: Path) -> bool:
    """Return whether a file's first bytes leave open that it has more than 8 bits. It is quicker than a header."""
    with suppress(OSError), path.open("rb", buffering=0) as file:
        start = file.read(DICOM_START)
        if start.startswith(_PNG_MARK):
            return start[_PNG_DEPTH_BYTE:].startswith(bytes([FULL_DEPTH]))
        return not (start.startswith(_MARKS_OF_8_BITS) or is_dicom(start, path.suffix))
    return False


def peak_of(path: Path) -> int | None:
    """Return the brightest pixel of a file that has more than 8 bits. Any other file is not decoded, and gives None."""
    try:
        with ExitStack() as stack, _naming_the_fault():
            header = _header(path, stack)
            if not header.is_deep:
                return None
            stack.enter_context(_room_for(header))
            pixels = header.decode()
    except BadImage:  # it is named when it is decoded
        return None
    return pixels.peak if isinstance(pixels, DeepPixels) else None


def _header(source: Path | Image.Image, stack: ExitStack) -> Header:
    """Return the header of a file, which `stack` closes, or of a user's image, which stays as it is."""
    if isinstance(source, Path):
        return _header_of_file(stack.enter_context(source.open("rb")), source.suffix)
    # Pillow misreads some files of these formats. If it has not yet read this one, it need not.
    file = getattr(source, "fp", None)
    if source.format in ("TIFF", "PNG") and file and getattr(source, "tile", None) and source.tell() == 0:
        return _header_of_file(file)
    return header_of(source)._replace(decode=lambda: header_of(source.copy()).decode())


def _header_of_file(file: IO[bytes], suffix: str = "") -> Header:
    file.seek(0)
    start = file.read(DICOM_START)
    file.seek(0)
    if not start:
        raise BadImage("empty, or in an archive a link to nothing")
    if is_dicom(start, suffix):  # first, as its preamble may be a TIFF's
        return dicom_header(file)
    return tiff_header(file) if start.startswith(TIFF_MARKS) else pillow_header(file)


@contextmanager
def _room_for(header: Header) -> Iterator[None]:
    """Refuse too large an image, and wait until it fits beside those that other threads have open."""
    global _open_pixels
    width, height = header.size
    pixels = width * height
    if pixels > MAX_PIXELS:
        raise BadImage(f"{width} × {height} is {_TOO_LARGE}")
    with _room_for_pixels:
        _room_for_pixels.wait_for(lambda: _open_pixels + pixels <= MAX_PIXELS)
        _open_pixels += pixels
    try:
        yield
    finally:
        with _room_for_pixels:
            _open_pixels -= pixels
            _room_for_pixels.notify_all()


@contextmanager
def _naming_the_fault() -> Iterator[None]:
    """Turn the libraries' errors, which are of many kinds, into `BadImage`."""
    try:
        yield
    except (BadImage, UserError):
        raise
    except Image.DecompressionBombError:
        raise BadImage(_TOO_LARGE) from None
    except FileNotFoundError:
        raise BadImage("missing") from None
    except UnidentifiedImageError:
        raise BadImage(f"not a {FORMATS} image") from None
    except Exception as error:
        raise BadImage(f"broken ({short_cause(error)})") from None


def _opaque(image: Image.Image) -> Image.Image:
    """Return the image in grey or RGB. What is transparent becomes white."""
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image if image.mode == "RGBA" else image.convert("RGBA"))
    return image if image.mode in ("L", "RGB") else image.convert("RGB")
