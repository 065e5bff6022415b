"""Draws the tutorial's images into a new folder: python examples/tutorial_images.py photos

A malignant spot is darker and more ragged than a benign one, but the classes overlap. The set also has two faults
that real ones often have. One camera leaves a dark frame, and it took most of the malignant pictures. And some
pictures were saved again under other names, flipped, smaller or darker.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps
from scipy import ndimage

SIDE = 96
PICTURES = {"benign": 600, "malignant": 400}
MEAN_SEVERITY = {"benign": 0.4, "malignant": 0.6}
SEVERITY_DEVIATION = 0.14
SHARE_FRAMED = {"benign": 0.1, "malignant": 0.85}
FRAME_WIDTH = 5  # pixels
SHARE_COPIED = 0.35

SKIN_COLOUR = np.array([215, 170, 155])
MILDEST_COLOUR = np.array([175, 120, 85])
MOST_DARKENING = np.array([115, 80, 35])
# The skin's broad shades, its freckles and its grain: the size of each in pixels, and its strength in grey levels.
TEXTURES = [(12, 6), (2.5, 5), (0.7, 4)]


def draw_spot(severity: float, random: np.random.Generator) -> Image.Image:
    """Return a picture of a spot on the skin. It grows darker and more ragged as `severity` goes from 0 to 1."""
    down, across = np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j]
    angle = np.arctan2(down, across)
    outline = np.full((SIDE, SIDE), random.uniform(0.35, 0.5))
    for lobes in range(2, 7):
        height = random.normal(scale=0.01 + 0.04 * severity)
        outline += height * np.cos(lobes * angle + random.uniform(0, 2 * np.pi))
    depth = outline - np.hypot(across, down)  # positive inside the spot
    coverage = np.clip(depth * 10 + 0.5, 0, 1)[..., None]

    skin_colour = random.normal(SKIN_COLOUR, scale=6)
    spot_colour = random.normal(MILDEST_COLOUR - severity * MOST_DARKENING, scale=4)
    pixels = (1 - coverage) * skin_colour + coverage * spot_colour
    for size, strength in TEXTURES:
        texture = ndimage.gaussian_filter(random.normal(size=(SIDE, SIDE)), size)
        pixels += strength * texture[..., None] / texture.std()
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def framed(picture: Image.Image) -> Image.Image:
    """Return the picture with its outermost pixels hidden by a dark frame."""
    return ImageOps.expand(ImageOps.crop(picture, FRAME_WIDTH), FRAME_WIDTH, fill=(35, 30, 30))


def copy_of(picture: Image.Image, random: np.random.Generator) -> Image.Image:
    """Return the picture after one of the changes that a copy often goes through."""
    change = random.choice(["flipped", "smaller", "darker"])
    if change == "flipped":
        return ImageOps.mirror(picture)
    if change == "smaller":
        return ImageOps.scale(picture, 0.9)
    return ImageEnhance.Brightness(picture).enhance(0.95)


def draw_images(folder: Path) -> None:
    """Write a folder of pictures for each class. They are the same every time."""
    random = np.random.default_rng(0)
    for label, count in PICTURES.items():
        pictures = []
        for _ in range(count):
            severity = np.clip(random.normal(MEAN_SEVERITY[label], SEVERITY_DEVIATION), 0, 1)
            picture = draw_spot(severity, random)
            if random.random() < SHARE_FRAMED[label]:
                picture = framed(picture)
            pictures.append(picture)
        copies = [copy_of(picture, random) for picture in pictures if random.random() < SHARE_COPIED]

        (folder / label).mkdir(parents=True)
        for number, picture in enumerate(pictures + copies):
            picture.save(folder / label / f"{number:03}.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Draw the tutorial's images.")
    parser.add_argument("folder", type=Path, help="the new folder to draw them into")
    folder = parser.parse_args().folder
    if folder.exists():
        parser.error(f"{folder} exists already. Name a new folder.")
    draw_images(folder)
    print(f"The images are in {folder}.")
