"""The formats of photographs, which Pillow reads."""

from contextlib import suppress
from functools import partial
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageOps

from kacim.data.formats.header import UPRIGHT, BadImage, DeepPixels, Header, no_fixed_range

_DEEP_COLOURS = ("RGB;16B", "RGBA;16B", "LA;16B")  # of a PNG file. Pillow would keep only their upper bytes.


def pillow_header(file: IO[bytes]) -> Header:
    """Return the header of a file that Pillow opens."""
    image = Image.open(file)
    if image.format == "PNG" and image.tile[0][3] in _DEEP_COLOURS:
        return Header("PNG", image.size, True, partial(_deep_colours, file, image))
    return header_of(image)


def header_of(image: Image.Image) -> Header:
    """Return the header of an opened image, which its `decode` may turn in place."""
    if image.mode == "F":
        raise no_fixed_range("floating-point pixels")
    is_deep = image.mode.startswith("I")  # grey, in integers of 16 or 32 bits

    def decode() -> Image.Image | DeepPixels:
        image.load()
        with suppress(Exception):  # it turns the image, and may then fail to write odd tags back
            ImageOps.exif_transpose(image, in_place=True)
        return DeepPixels(np.asarray(image)).checked() if is_deep else image

    return Header(image.format or "", image.size, is_deep, decode)


def _deep_colours(file: IO[bytes], image: Image.Image) -> DeepPixels:
    import cv2  # only now, as it is slow to import

    orientation = image.getexif().get(ExifTags.Base.Orientation, UPRIGHT)
    file.seek(0)
    values = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None:
        raise BadImage("broken (its pixels can't be decoded)")
    values[..., :3] = values[..., 2::-1]  # OpenCV puts blue first
    return DeepPixels(values, orientation)
