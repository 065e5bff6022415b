"""Generated pictures with the shapes and the grain of photographs, and the ways in which people copy them."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageOps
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


def in_a_black_frame(image):
    window = Image.new("L", image.size)
    ImageDraw.Draw(window).ellipse((24, 24, 104, 104), 255)
    return Image.composite(image, Image.new("RGB", image.size), window)


def in_a_scanners_layout(image):
    layout = Image.new("RGB", (192, 192), (20, 20, 20))
    for left, top in np.random.default_rng(0).integers(0, 192, (120, 2)).tolist():
        ImageDraw.Draw(layout).rectangle((left, top, left + 14, top + 4), "white")
    layout.paste(image.resize((96, 96)), (48, 48))
    return layout


VIEWING = {
    "cropped": lambda image: image.crop((30, 10, 112, 92)),
    "turned": lambda image: image.rotate(37, Image.Resampling.BILINEAR),
    "padded": lambda image: ImageOps.expand(image, (30, 10), "white"),
    "stretched and cropped": lambda image: image.crop((10, 0, 128, 110)).resize((170, 120)),
    "all at once": lambda image: resaved(ImageOps.mirror(image).rotate(200, Image.BILINEAR).crop((14, 20, 114, 120))),
    "tiny": lambda image: image.resize((36, 36)),
}


def video(seed, frames, pan, speed):
    """A camera that pans by some pixels a frame over a scene, in which a disc moves at some speed."""
    random = np.random.default_rng(seed)
    scene = photo(seed, 128 + pan * frames)
    for frame in range(frames):
        image = scene.crop((pan * frame, 0, pan * frame + 128, 128))
        if speed:
            ImageDraw.Draw(image).ellipse((speed * frame, 50, speed * frame + 20, 70), "red")
        yield Image.fromarray((np.asarray(image) + random.normal(0, 2, (128, 128, 1))).clip(0, 255).astype(np.uint8))
