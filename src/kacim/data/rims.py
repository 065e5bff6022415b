"""The numbers that describe an image's rim: the outer sixteenth of its side, along all four edges.

They are chosen to notice a tint, a frame, blur or noise, and a mark in a corner. Nothing inside the rim is read.
"""

import numpy as np
from PIL import Image

RIM_PARTS = 16  # the rim is one of this many equal parts of the side
# Each edge's strip is resized to what a model at 224 px would see of it.
_STRIP_LENGTH = 224
_STRIP_DEPTH = _STRIP_LENGTH // RIM_PARTS
_GREY_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)


def rim_numbers(image: Image.Image) -> np.ndarray:
    """Return the 36 numbers of an image's rim."""
    strips = _strips(image)
    grey = np.tensordot(_GREY_WEIGHTS, strips, 1)  # (4 edges, depth, length)
    numbers = [*_tone(strips, grey), *_texture(strips), *_edges(grey), *_corners(grey)]
    return np.array(numbers, np.float32)


def without_middle(image: Image.Image) -> Image.Image:
    """Return a copy of an RGB image in which everything but the rim is grey."""
    across, down = _rim_widths(image)
    masked = image.copy()
    masked.paste((128, 128, 128), (across, down, image.width - across, image.height - down))
    return masked


def _rim_widths(image: Image.Image) -> tuple[int, int]:
    """Return the rim's width in pixels at the left and right, and at the top and bottom."""
    return max(1, image.width // RIM_PARTS), max(1, image.height // RIM_PARTS)


def _strips(image: Image.Image) -> np.ndarray:
    """Return the top, bottom, left and right strips as (3 channels, 4 edges, depth, length), outermost line first.

    A strip is cut out before it is resized, so that no pixel from inside the rim is blended into it.
    """
    width, height = image.size
    across, down = _rim_widths(image)

    def cut(box: tuple[int, int, int, int], size: tuple[int, int]) -> np.ndarray:
        return np.asarray(image.crop(box).resize(size, Image.Resampling.BILINEAR).convert("RGB"))

    lying = (_STRIP_LENGTH, _STRIP_DEPTH)
    standing = (_STRIP_DEPTH, _STRIP_LENGTH)
    top = cut((0, 0, width, down), lying)
    bottom = cut((0, height - down, width, height), lying)[::-1]
    left = cut((0, 0, across, height), standing).swapaxes(0, 1)
    right = cut((width - across, 0, width, height), standing).swapaxes(0, 1)[::-1]
    channels_first = np.moveaxis(np.stack([top, bottom, left, right]), -1, 0)
    return np.ascontiguousarray(channels_first, np.float32)


def _tone(strips: np.ndarray, grey: np.ndarray) -> list[float]:
    """Return 10 numbers: five quantiles of grey, its deviation, and the median and deviation of two tints."""
    ordered = np.sort(grey, axis=None)
    places = np.array([0, 0.1, 0.5, 0.9, 1]) * (len(ordered) - 1)
    numbers = [*ordered[places.astype(int)], grey.std()]
    red, green, blue = strips
    for tint in (red - green, blue - green):
        numbers += [np.sort(tint, axis=None)[tint.size // 2], tint.std()]
    return numbers


def _texture(strips: np.ndarray) -> list[float]:
    """Return 7 numbers: each channel's fine and coarse detail, which blur and noise change, and their ratio."""
    inner = strips[..., 1:-1, 1:-1]
    neighbours = strips[..., :-2, 1:-1] + strips[..., 2:, 1:-1] + strips[..., 1:-1, :-2] + strips[..., 1:-1, 2:]
    fine = np.abs(4 * inner - neighbours).mean(axis=(1, 2, 3))  # the Laplacian
    # The second difference along the strip, in steps of four pixels.
    coarse = np.abs(2 * strips[..., 4:-4] - strips[..., :-8] - strips[..., 8:]).mean(axis=(1, 2, 3))
    return [*fine, *coarse, fine.sum() / (coarse.sum() + 1e-3)]


def _edges(grey: np.ndarray) -> list[float]:
    """Return 9 numbers: each edge's brightness against the whole rim's, its deviation, and the step of a thin frame."""
    brightness = grey.mean(axis=(1, 2)) - grey.mean()
    frame = grey[:, 0].mean() - grey[:, -1].mean()
    return [*brightness, *grey.std(axis=(1, 2)), frame]


def _corners(grey: np.ndarray) -> list[float]:
    """Return 10 numbers: each corner's brightness against the rim's, its deviation, and the extremes of the former."""
    top_and_bottom = grey[:2]
    corners = np.concatenate([top_and_bottom[..., :_STRIP_DEPTH], top_and_bottom[..., -_STRIP_DEPTH:]])
    brightness = corners.mean(axis=(1, 2)) - grey.mean()
    return [*brightness, *corners.std(axis=(1, 2)), brightness.min(), brightness.max()]
