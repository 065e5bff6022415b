"""One image file → RGB pixels."""

import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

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
