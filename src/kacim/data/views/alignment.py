"""Whether two images show one thing: their keypoints give a map between them, and their details must then agree."""

from typing import NamedTuple

import cv2
import numpy as np

from kacim.data.views.sketches import MIRRORED, SIDE, Sketch, equalized

_NEAREST_RATIO = 0.9  # a match's distance must be under this share of the next best's
_MOST_TURN_APART = 0.4  # radians, between the turns that two matches of one map imply
_MOST_PIXELS_APART = 3  # for a match that fits the map
_RANSAC_TRIES = 200
_SCALES = (0.4, 2.5)
_MOST_STRETCH = 1.6
_LEAST_INLIERS = 5
# A shift, a flip or a quarter turn keeps most keypoints. One that only a few fit has laid one grid on another.
_MOST_CHANGE_IN_A_SHIFT = 0.03
_LEAST_INLIERS_OF_A_SHIFT = 12

_PATCH = 17  # pixels a side
_LEAST_DETAIL = 0.1  # the root mean square below which a patch is blank
_LEAST_PATCHES = 5
_BLURS = (0.7, 2)  # pixels; the detail lies between them
_LEAST_CORRELATION = 0.15


class Alignment(NamedTuple):
    """How one image lies on another."""

    affine: np.ndarray  # (2, 3): from the second image's pixels to the first's
    inliers: int  # the places at which their keypoints fit it


def show_one_thing(first: Sketch, second: Sketch, is_mirrored: bool) -> bool:
    """Return whether the second image, or its mirror image, can be laid on the first so that their details agree."""
    # A small image was scaled up, so its patches hold few independent values, and agree more by chance.
    enlargement = max(1, SIDE / max(first.full_side, second.full_side))
    return strength_of_link(first, second, is_mirrored) >= _LEAST_CORRELATION * enlargement**0.5


def strength_of_link(first: Sketch, second: Sketch, is_mirrored: bool) -> float:
    """Return how well two images' details correlate once they are aligned, or 0 if they can't be."""
    alignment = align(first, second, is_mirrored)
    if alignment is None:
        return 0
    linear = alignment.affine[:, :2]
    keeps_a_grid = np.abs(linear - linear.round()).max() < _MOST_CHANGE_IN_A_SHIFT and np.abs(linear).max() < 1.5
    if keeps_a_grid and alignment.inliers < _LEAST_INLIERS_OF_A_SHIFT:
        return 0
    return _detail_correlation(first, second, alignment.affine)


def align(first: Sketch, second: Sketch, is_mirrored: bool) -> Alignment | None:
    """Return the map with or without a mirror that the two images' keypoints agree on, if enough do."""
    if min(len(first.points), len(second.points)) < _LEAST_INLIERS:
        return None
    descriptors = second.descriptors.take(MIRRORED, axis=1) if is_mirrored else second.descriptors
    similarities = (first.descriptors * np.float32(255**-2)) @ descriptors.astype(np.float32).T
    first_rows, second_rows = _matches(similarities)
    return _fitted(first.points[first_rows], second.points[second_rows], is_mirrored)


def _matches(similarities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and the columns that are each other's best, and clearly so. It overwrites `similarities`."""
    rows = np.arange(len(similarities))
    columns = similarities.argmax(axis=1)
    best = similarities[rows, columns]
    is_mutual = similarities.max(axis=0)[columns] == best
    similarities[rows, columns] = 0
    # The descriptors have length 1, so a squared distance is twice 1 − similarity.
    is_clear = 1 - best < _NEAREST_RATIO**2 * (1 - similarities.max(axis=1))
    is_match = is_mutual & is_clear
    return rows[is_match], columns[is_match]


def _fitted(first_points: np.ndarray, second_points: np.ndarray, is_mirrored: bool) -> Alignment | None:
    """Return the plausible affine map that most of some matched keypoints fit, (matches, 3) each, if enough do."""
    if len(first_points) < _LEAST_INLIERS:
        return None
    # True matches agree on how far the image was turned. That spares most pairs the fit.
    turns = first_points[:, 2] + second_points[:, 2] if is_mirrored else first_points[:, 2] - second_points[:, 2]
    agree = np.cos(turns[:, None] - turns) > np.cos(_MOST_TURN_APART)
    is_kept = agree[agree.sum(axis=1).argmax()]
    if is_kept.sum() < _LEAST_INLIERS:
        return None

    targets = first_points[is_kept, :2]
    affine, fits = cv2.estimateAffine2D(
        second_points[is_kept, :2], targets, ransacReprojThreshold=_MOST_PIXELS_APART, maxIters=_RANSAC_TRIES
    )
    if affine is None or fits.sum() < _LEAST_INLIERS or not np.isfinite(affine).all():
        return None
    largest, least = np.linalg.svd(affine[:, :2], compute_uv=False)
    is_plausible = _SCALES[0] < least and largest < min(_SCALES[1], _MOST_STRETCH * least)
    mirrors = np.linalg.det(affine[:, :2]) < 0
    inliers = len(set(map(tuple, targets[fits[:, 0] > 0].round().tolist())))  # a place may have several directions
    if is_plausible and mirrors == is_mirrored and inliers >= _LEAST_INLIERS:
        return Alignment(affine, inliers)
    return None


def _detail_correlation(first: Sketch, second: Sketch, affine: np.ndarray) -> float:
    """Return how well the patches correlate that both images cover, and in which either has any detail.

    That is the mean of their median and their lower quartile. Two people's chests agree in many patches, not in all.
    """
    zoom = abs(np.linalg.det(affine[:, :2])) ** -0.5  # how much larger the second image shows the thing
    if zoom < 1:
        first, second = second, first
        affine = cv2.invertAffineTransform(affine)
        zoom = 1 / zoom
    first_patches = _patches(_detail(first.grey, 1))
    second_patches = _patches(warped(_detail(second.grey, zoom), affine, first.grey.shape))
    first_lengths = np.linalg.norm(first_patches, axis=1)
    second_lengths = np.linalg.norm(second_patches, axis=1)  # NaN where the second image ends
    counts = np.maximum(first_lengths, second_lengths) > _LEAST_DETAIL * _PATCH
    if counts.sum() < _LEAST_PATCHES:
        return 0
    products = np.einsum("ij,ij->i", first_patches, second_patches)
    correlations = products[counts] / (first_lengths * second_lengths + 1e-6)[counts]
    return float(np.quantile(correlations, [0.25, 0.5]).mean())


def warped(values: np.ndarray, affine: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return an image of floats laid on another of that shape, with NaN where it does not cover that."""
    return cv2.warpAffine(values, affine, shape[::-1], borderValue=(np.nan,))


def _detail(grey: np.ndarray, zoom: float) -> np.ndarray:
    """Return the difference of two blurs, squeezed to lie within ±1 so that one strong edge can't outweigh the rest."""
    levels = equalized(grey).astype(np.float32)
    fine, coarse = (cv2.GaussianBlur(levels, (0, 0), zoom * blur) for blur in _BLURS)
    return np.tanh((fine - coarse) / 2)


def _patches(image: np.ndarray) -> np.ndarray:
    """Return the whole patches of an image, as (patches, pixels), less the means of their rows and columns.

    That takes out the lines of a grid, which would agree wherever they were laid.
    """
    down, across = (side // _PATCH for side in image.shape)
    blocks = image[: down * _PATCH, : across * _PATCH].reshape(down, _PATCH, across, _PATCH)
    blocks = blocks - blocks.mean(axis=1, keepdims=True)
    blocks -= blocks.mean(axis=3, keepdims=True)
    return blocks.swapaxes(1, 2).reshape(-1, _PATCH**2)
