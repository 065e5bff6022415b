"""Finding copies of a whole picture by its thumbnail, which works where it is too small or smooth for keypoints.

It allows for re-saving, resizing, a change of brightness, a flip and a quarter turn. Short keys, which no flip or turn
changes, propose a few partners for each image, and only those pairs are compared in full.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import fft, ndimage
from scipy.cluster.hierarchy import DisjointSet

from kacim.plumbing.progress import bar
from kacim.tables.groups import first_alike

THUMBNAIL_SIDE = 64  # most of the work is done at half of this
_CLEAR_CORRELATION = 0.85  # of two copies' details
_LEAST_CORRELATION = 0.6  # is enough where their grain clearly agrees, as when brightening has whitened a part

_KEY_FREQUENCIES = 12  # along each axis
_PARTNERS = 3  # that the keys propose for an image at a time
_LEAST_DETAIL = 0.05  # the root mean square below which an image is blank

# Two images that share only a template differ in the brightness of some window, or in the grain between its edges.
_WINDOW = 7  # pixels of 32
_MOST_GREY_LEVELS_APART = 8
_STRONG_EDGE = 6  # grey levels
_LEAST_GRAIN = 15  # as a sum of squares; with less, a correlation says little
_CLEAR_GRAIN_CORRELATION = 0.6
# Compression weakens the grain's correlation. A weak one is enough where it is many standard errors from 0.
_WEAK_GRAIN_CORRELATION = 0.2
_LEAST_STANDARD_ERRORS = 6

_IMAGES_AT_ONCE = 1024
_SIMILARITIES_AT_ONCE = 32_000_000

# (32, 64): the weights with which Pillow's bilinear filter halves a line of pixels.
_HALVING = np.asarray(
    Image.fromarray(np.eye(THUMBNAIL_SIDE, dtype=np.float32)).resize(
        (THUMBNAIL_SIDE, THUMBNAIL_SIDE // 2), Image.Resampling.BILINEAR
    )
)


@dataclass(frozen=True)
class Copies:
    """Which of n images are copies of each other."""

    sets: np.ndarray  # (n,) the first image of each one's set, which is itself if it has no copy
    blank: np.ndarray  # (n,) true for an image with no detail, which is a copy of nothing


def thumbnail_of(grey: Image.Image) -> np.ndarray:
    """Return a grey image as (64, 64) levels from 0 to 255, which are not rounded to whole numbers."""
    # Shrinking by whole factors is much quicker than a filter, and is harmless this far above the thumbnail's size.
    factors = [max(1, side // (3 * THUMBNAIL_SIDE)) for side in grey.size]
    size = (THUMBNAIL_SIDE, THUMBNAIL_SIDE)
    box = (0, 0, grey.width / factors[0], grey.height / factors[1])
    thumbnail = grey.reduce((factors[0], factors[1])).convert("F").resize(size, Image.Resampling.BILINEAR, box)
    return np.asarray(thumbnail, np.float16)


def find_copies(thumbnails: np.ndarray) -> Copies:
    """Return the sets of copies among `thumbnails` (n, 64, 64).

    An image whose proposed partners all turn out to be its copies may have more, so it searches again among the images
    outside its set. A thousand copies of one picture thus become one set after a few thousand comparisons.
    """
    keys, blank = _keys(thumbnails)
    joined = DisjointSet(range(len(thumbnails)))
    sets = np.arange(len(thumbnails))
    searching = np.flatnonzero(~blank)
    while len(searching):
        pairs = _proposed_pairs(keys, searching, sets)
        for first, second in pairs[are_copies(thumbnails, pairs)].tolist():
            joined.merge(first, second)
        sets = first_alike([joined[image] for image in range(len(thumbnails))])
        is_apart = sets[pairs[:, 0]] != sets[pairs[:, 1]]
        searching = np.setdiff1d(pairs[:, 0], pairs[is_apart, 0])
    return Copies(sets, blank)


def are_copies(thumbnails: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return (m,) booleans: whether each of `pairs` (m, 2), as indices of `thumbnails`, shows one picture."""
    answers = np.zeros(len(pairs), bool)
    for start in range(0, len(pairs), _IMAGES_AT_ONCE):
        block = pairs[start : start + _IMAGES_AT_ONCE]
        first = thumbnails[block[:, 0]].astype(np.float32)
        second = thumbnails[block[:, 1]].astype(np.float32)
        correlations = correlations_by_orientation(first, second)
        for pair, orientation in np.argwhere(correlations > _LEAST_CORRELATION):
            turned = list(_orientations(second[pair]))[orientation]
            answers[start + pair] |= _show_one_picture(first[pair], turned, correlations[pair, orientation])
    return answers


def correlations_by_orientation(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return (m, 8) correlations of two stacks of thumbnails' details, for each flip and turn of the second."""
    first_details = _unit_length(_details(first))
    second_details = _unit_length(_details(second))
    return np.stack([np.einsum("mij,mij->m", first_details, turned) for turned in _orientations(second_details)], 1)


def _details(thumbnails: np.ndarray) -> np.ndarray:
    """Return what a blur takes from thumbnails at half their size, as (…, 32, 32) values squeezed to lie within ±1.

    Without the squeeze, one strong edge such as a black frame's would outweigh all the rest.
    """
    return np.tanh(_less_its_blur(_halved(thumbnails)) / 2)


def _halved(images: np.ndarray) -> np.ndarray:
    """Return thumbnails (…, 64, 64) as (…, 32, 32)."""
    return _HALVING @ images @ _HALVING.T


def _less_its_blur(images: np.ndarray) -> np.ndarray:
    return images - ndimage.gaussian_filter(images, sigma=1, axes=(-2, -1))


def _orientations(images: np.ndarray) -> Iterator[np.ndarray]:
    """Yield `images` (…, side, side) in each of the eight flips and quarter turns."""
    for mirrored in (images, images[..., ::-1]):
        for turns in range(4):
            yield np.rot90(mirrored, turns, axes=(-2, -1))


def _unit_length(values: np.ndarray) -> np.ndarray:
    """Centre and scale each of `values` (m, …), so that the product of two is their correlation."""
    axes = tuple(range(1, values.ndim))
    centred = values - values.mean(axes, keepdims=True)
    return centred / (np.sqrt(np.square(centred).sum(axes, keepdims=True)) + 1e-12)


def _keys(thumbnails: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each image's key (n, 78), and whether it is blank (n,). A blank image's key is zero.

    A flip changes only the signs of an image's cosine transform, and a quarter turn also transposes it. So the sizes of
    the coefficients, added to their transpose, are the same in all eight orientations.
    """
    rows, columns = np.triu_indices(_KEY_FREQUENCIES)
    keys = np.zeros((len(thumbnails), len(rows)), np.float32)
    blank = np.zeros(len(thumbnails), bool)
    for start in range(0, len(thumbnails), _IMAGES_AT_ONCE):
        block = slice(start, start + _IMAGES_AT_ONCE)
        details = _details(thumbnails[block].astype(np.float32))
        blank[block] = details.std(axis=(1, 2)) < _LEAST_DETAIL
        sizes = np.sqrt(np.abs(fft.dctn(_unit_length(details), axes=(1, 2), norm="ortho")))
        keys[block] = sizes[:, rows, columns] + sizes[:, columns, rows]
    keys = _unit_length(keys)
    keys[blank] = 0
    return keys, blank


def _proposed_pairs(keys: np.ndarray, images: np.ndarray, sets: np.ndarray) -> np.ndarray:
    """Return pairs (m, 2) of each of `images` and the few images outside its set whose keys are most like its own."""
    set_sizes = np.bincount(sets)
    block_size = min(len(images), max(1, _SIMILARITIES_AT_ONCE // len(keys)))
    buffer = np.empty((block_size, len(keys)), np.float32)  # new memory for each block would cost more than the product
    pairs = []
    with bar("Finding copies", len(images)) as advance:
        for start in range(0, len(images), block_size):
            block = images[start : start + block_size]
            np.matmul(keys[block], keys.T, out=buffer[: len(block)])
            # One image's similarities at a time stay in the processor's cache for all its searches.
            for image, similarities in zip(block.tolist(), buffer, strict=False):
                similarities[image] = -np.inf
                if set_sizes[sets[image]] > 1:
                    similarities[sets == sets[image]] = -np.inf
                pairs += [(image, partner) for partner in _most_similar(similarities)]
                advance()
    return np.array(pairs, np.int64).reshape(-1, 2)


def _most_similar(similarities: np.ndarray) -> Iterator[int]:
    """Yield the places of the few largest of `similarities` (n,) that are above 0, and overwrite them."""
    for _ in range(_PARTNERS):
        place = int(similarities.argmax())
        if similarities[place] <= 0:
            return
        similarities[place] = -np.inf
        yield place


def _show_one_picture(first: np.ndarray, second: np.ndarray, correlation: float) -> bool:
    """Return whether two aligned thumbnails, whose details have that `correlation`, share more than a template."""
    small_first = _halved(first)
    small_second = _halved(second)
    # Brightening can flatten the lightest tones, so it is enough that one of the two follows from the other.
    apart = min(_grey_levels_apart(small_first, small_second), _grey_levels_apart(small_second, small_first))
    if apart > _MOST_GREY_LEVELS_APART:
        return False
    fine = _grain_agreement(first, second)
    if correlation <= _CLEAR_CORRELATION:
        return fine is not None and fine.is_clear and fine.is_beyond_chance
    coarse = _grain_agreement(small_first, small_second)  # all that a copy which was made very small has kept
    agreements = [agreement for agreement in (fine, coarse) if agreement is not None]
    if not agreements:
        return True
    return any(agreement.is_clear or agreement.is_beyond_chance for agreement in agreements)


def _grey_levels_apart(source: np.ndarray, target: np.ndarray) -> float:
    """Return the most that a window's brightness in `target` differs from what a curve of `source`'s tones gives."""
    cubic = np.vander(source.ravel() / 255, 4)
    coefficients = np.linalg.lstsq(cubic, target.ravel(), rcond=None)[0]
    unexplained = target - (cubic @ coefficients).reshape(target.shape)
    margin = _WINDOW // 2
    window_means = ndimage.uniform_filter(unexplained, _WINDOW)[margin:-margin, margin:-margin]
    return float(np.abs(window_means).max())


class _Agreement(NamedTuple):
    is_clear: bool  # the correlation is high
    is_beyond_chance: bool  # it is at least weak, and many standard errors from 0


def _grain_agreement(first: np.ndarray, second: np.ndarray) -> _Agreement | None:
    """Return how well two images' finest detail correlates away from the strong edges that they share.

    Return None if either has too little there to tell, as a drawing has.
    """
    first_edges = _less_its_blur(first)
    second_edges = _less_its_blur(second)
    is_strong = np.minimum(np.abs(first_edges), np.abs(second_edges)) >= _STRONG_EDGE
    is_shared = is_strong & (first_edges * second_edges > 0)
    is_away = ~ndimage.maximum_filter(is_shared, 3)[1:-1, 1:-1]
    first_grain = _grain(first)[is_away]
    second_grain = _grain(second)[is_away]
    first_squares = first_grain @ first_grain
    second_squares = second_grain @ second_grain
    if min(first_squares, second_squares) < _LEAST_GRAIN:
        return None
    products = first_grain * second_grain
    correlation = products.sum() / np.sqrt(first_squares * second_squares)
    standard_errors = products.sum() / (np.linalg.norm(products) + 1e-12)
    return _Agreement(
        is_clear=bool(correlation >= _CLEAR_GRAIN_CORRELATION),
        is_beyond_chance=bool(correlation >= _WEAK_GRAIN_CORRELATION and standard_errors >= _LEAST_STANDARD_ERRORS),
    )


def _grain(image: np.ndarray) -> np.ndarray:
    """Return the second difference along both axes, which smooth shapes and straight edges leave at 0, within ±1."""
    return np.tanh(np.diff(np.diff(image, 2, axis=0), 2, axis=1) / 3)
