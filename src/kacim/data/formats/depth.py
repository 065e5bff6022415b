"""The scale of files with more than 8 bits. A 12-bit scan lies in a 16-bit file, and nothing there says so."""

from typing import NamedTuple, Self

import numpy as np
from PIL import ExifTags, Image, ImageOps

from kacim.data.formats.header import DeepPixels
from kacim.plumbing.errors import UserError

FULL_DEPTH = 16
_USUAL_DEPTHS = (8, 10, 12, 14, FULL_DEPTH)
_DIMMEST = 1 / 16  # of the scale, that a file's brightest pixel must reach
_WHITE = 255


class Depth(NamedTuple):
    """The number of bits whose largest value is white."""

    bits: int | None = None  # None where no deep file has shown it, and 16 are taken
    is_given: bool = False  # whether --bit-depth says so, which lets any file pass

    @classmethod
    def holding(cls, peak: int) -> Self:
        """Return the least of the usual depths that holds a pixel of that value."""
        return cls(next(bits for bits in _USUAL_DEPTHS if peak < 2**bits))

    @property
    def white(self) -> int:
        return int(2 ** (self.bits or FULL_DEPTH) - 1)

    def require_fit(self, peak: int, name: str) -> None:
        """Refuse a file whose brightest pixel shows that it may have another depth."""
        own_bits = self.holding(peak).bits
        fits = _DIMMEST * self.white <= peak <= self.white if self.bits else own_bits == FULL_DEPTH
        if self.is_given or fits:
            return
        if self.bits is None:
            raise UserError(
                f"{name} has more than 8 bits, and its brightest pixel is only {peak}. The training images do not "
                f"tell which value is white. Give the scanner's depth, such as --bit-depth {own_bits}."
            )
        raise UserError(
            f"The brightest pixel of {name} is {peak}, which does not suit the scale of {self.bits} bits, up to "
            f"{self.white}. If all these images have one depth, give it with --bit-depth. If they come from scanners "
            "of different depths, save each scanner's images at their full range first."
        )

    def scaled(self, pixels: DeepPixels) -> Image.Image:
        """Return the pixels upright and in 8 bits. Those past the scale become white."""
        table = np.rint(np.arange(2**FULL_DEPTH) * _WHITE / self.white).clip(max=_WHITE).astype(np.uint8)
        levels = (_WHITE - table if pixels.white_is_zero else table)[pixels.values]
        if pixels.has_opacity:
            opacity = pixels.values[..., -1]  # it may have the scale of the colours, or the file's full one
            levels[..., -1] = table[opacity] if opacity.max() <= self.white else opacity >> 8
        image = Image.fromarray(levels)
        image.getexif()[ExifTags.Base.Orientation] = pixels.orientation
        ImageOps.exif_transpose(image, in_place=True)
        return image


UNKNOWN_DEPTH = Depth()
