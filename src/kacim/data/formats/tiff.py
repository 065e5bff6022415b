"""TIFF files. tifffile says what they hold, and decodes those of more than 8 bits, some of which Pillow misreads."""

import logging
from functools import partial
from typing import IO, Any

import numpy as np
import tifffile
from PIL import Image

from kacim.data.formats.header import UPRIGHT, BadImage, DeepPixels, Header, no_fixed_range
from kacim.data.formats.pillow import header_of
from kacim.plumbing.errors import UserError, short_cause

TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

# It logs what is odd about a file, and does not say which. What can't be read is raised, and named.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def tiff_header(file: IO[bytes]) -> Header:
    """Return the header of a TIFF file's largest page. A pyramid's smaller pages, and thumbnails, are passed over."""
    tiff: Any = tifffile.TiffFile(file)
    pages = [page for page in tiff.pages if not page.keyframe.is_mask]
    page = max(pages, key=lambda page: page.imagewidth * page.imagelength)
    size = (page.imagewidth, page.imagelength)
    # ImageJ may describe only the first page of a stack.
    planes = max(
        sum((other.imagewidth, other.imagelength) == size for other in pages),
        page.imagedepth,
        (tiff.imagej_metadata or {}).get("images", 1),
    )
    has_opacity = bool(page.extrasamples) and page.extrasamples[0] != tifffile.EXTRASAMPLE.UNSPECIFIED
    is_grey = page.photometric in (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.MINISWHITE)
    if is_grey:
        planes *= page.samplesperpixel - has_opacity
    if planes > 1:
        raise BadImage(
            f"it has {planes} pages of one size, which may be channels or slices; save the one that you want"
        )
    if any(inner.imagewidth > page.imagewidth for inner in page.pages or ()):
        raise BadImage("its pages are only previews, as in a camera's raw file; export the full image")
    if page.sampleformat == tifffile.SAMPLEFORMAT.IEEEFP:
        raise no_fixed_range("floating-point pixels")
    if page.sampleformat == tifffile.SAMPLEFORMAT.INT:
        raise no_fixed_range("signed pixels, which allow negative values,")

    if np.max(page.bitspersample) <= 8:
        return header_of(_opened_by_pillow(file, page))
    if not is_grey and page.photometric != tifffile.PHOTOMETRIC.RGB:
        raise BadImage("it has more than 8 bits, and is neither grey nor RGB; save it as one of those")
    return Header("TIFF", size, True, partial(_deep_pixels, file, page, (1 if is_grey else 3) + has_opacity))


def _opened_by_pillow(file: IO[bytes], page: Any) -> Image.Image:
    image = Image.open(file)
    image.seek(page.index)
    if image.mode == "P" and page.colormap.max() <= 255:  # some programs write a palette in 8 bits, and not in 16
        image.putpalette(page.colormap.T.astype(np.uint8).tobytes())
    return image


def _deep_pixels(file: IO[bytes], page: Any, channels: int) -> DeepPixels:
    white_is_zero = page.photometric == tifffile.PHOTOMETRIC.MINISWHITE
    try:
        values = page.asarray(maxworkers=1)
    except (ValueError, NotImplementedError, ImportError) as error:
        if "imagecodecs" not in str(error):
            raise
        if page.samplesperpixel > 1:
            raise UserError(
                f"A TIFF file needs a decoder ({short_cause(error)}). Run `pip install imagecodecs`."
            ) from None
        # Pillow has the usual compressions, and gets one channel right, except that it does not invert it.
        pixels = header_of(_opened_by_pillow(file, page)).decode()
        assert isinstance(pixels, DeepPixels)
        return pixels._replace(white_is_zero=white_is_zero)
    if "S" in page.axes:
        values = np.moveaxis(values, page.axes.index("S"), -1)[..., :channels]
    return DeepPixels(values, int(page.tags.valueof("Orientation", UPRIGHT)), white_is_zero).checked()
