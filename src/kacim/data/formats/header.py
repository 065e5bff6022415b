"""What each format's reader returns."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image

UPRIGHT = 1  # as EXIF and TIFF number their orientations


class BadImage(Exception):
    """The file can't be used as an image. The message says why."""


class DeepPixels(NamedTuple):
    """Pixels of more than 8 bits, as the file stores them. Only their source can tell which value is white."""

    values: np.ndarray  # (height, width), or with a last axis of grey or RGB and perhaps opacity
    orientation: int = UPRIGHT
    white_is_zero: bool = False

    @property
    def has_opacity(self) -> bool:
        return self.values.shape[2:] in ((2,), (4,))

    @property
    def peak(self) -> int:
        """The largest value of any colour."""
        return int((self.values[..., :-1] if self.has_opacity else self.values).max())

    def checked(self) -> "DeepPixels":
        """Return these pixels, or refuse values that 16 bits do not hold."""
        low, high = self.values.min(), self.values.max()
        if low < 0 or high > np.iinfo(np.uint16).max:
            raise no_fixed_range(f"{'negative values' if low < 0 else 'values past 16 bits'} ({low} to {high})")
        return self


class Header(NamedTuple):
    """What is known of a file before its pixels are decoded."""

    format: str  # such as JPEG
    size: tuple[int, int]  # width and height
    is_deep: bool  # whether `decode` gives `DeepPixels`
    decode: Callable[[], Image.Image | DeepPixels]


def no_fixed_range(pixels: str) -> BadImage:
    """Return the error for pixels of which nothing says what is black and what is white."""
    return BadImage(
        f"its {pixels} have no fixed range; choose one range for all the files, map it to 0 to 65535, and save them "
        "as unsigned 16-bit integers"
    )
