"""Generated pictures with the shapes and the grain of photographs, and the ways in which people copy them."""

import io

import numpy as np
from PIL import Image, ImageEnhance
from scipy import ndimage


def photo(seed, side=128):
    """Noise at three scales: broad shapes, spots and grain."""
    random = np.random.default_rng(seed)
    pixels = np.full((side, side, 3), 120.0)
    for size, strength in ((side / 8, 18), (side / 40, 10), (0.7, 4)):
        layer = ndimage.gaussian_filter(random.normal(size=(side, side)), size)
        pixels += strength * (layer / layer.std())[..., None] * random.uniform(0.8, 1.2, 3)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def resaved(image, quality=70):
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return Image.open(file).convert("RGB")


COPYING = {
    "re-saved": resaved,
    "halved": lambda image: image.resize((image.width // 2, image.height // 2)),
    "stretched": lambda image: image.resize((3 * image.width, 2 * image.height)),
    "darker": lambda image: ImageEnhance.Brightness(image).enhance(0.7),
    "brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.3),
    "flipped": lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
    "turned": lambda image: image.transpose(Image.Transpose.ROTATE_90),
    "transposed and re-saved": lambda image: resaved(image.transpose(Image.Transpose.TRANSPOSE)),
}


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)
    return path
