"""Taking apart a set of images that share only a template, such as filled-in forms or plots on one grid.

Such images agree almost everywhere. They differ from views of one thing in that the shared part lies in the same place
in nearly all of them, and each adds marks of its own. With the template taken out, the marks show which are copies.
A fixed camera's frames are like that too, but what they share has texture everywhere, where a template leaves room.
"""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Self

import cv2
import numpy as np

from kacim.data.views.alignment import align, warped
from kacim.data.views.sketches import SIDE, Sketch, Sketches
from kacim.plumbing.process import in_parallel
from kacim.tables.groups import first_alike, joined_by_pairs, members_by_key

FEWEST_MEMBERS = 8  # fewer images can't show what is a template, and do little harm as one group
_MEMBERS_SAMPLED = 25
_MOST_SHIFT = 0.06  # of the side, for an image that lies in the template's place
_ECC_STOP = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 1e-3)  # most steps, and least gain
_MARGIN = 0.04  # of the side, which a shift may have filled with anything

# A pixel is an image's own mark if it is further from the template than noise and a slight shift explain.
_SHADING_PIXELS = 2.5  # changes that are broader than this are only the light
_LEAST_GREY_LEVELS = 4
_NOISE_FACTOR = 6  # times the median difference
_SHARE_OF_EDGES = 0.3
_FEWEST_MARKED_PIXELS = 5
_TYPICAL_MARKED_PIXELS = 20  # that most members of a template's set have

_LEAST_TEXTURE = 0.02  # as the product of two second differences, in grey levels
_LEAST_SHARE_BEYOND_GRID = 0.25
_SCENES_TEXTURED_SHARE = 0.75
_RANK_OF_A_GRID = 3

_MARKS_LENGTH = 1024  # a random projection to so many numbers changes a correlation by about 0.03
_LEAST_CORRELATION = 0.87
_CORRELATIONS_AT_ONCE = 4_000_000


def without_templates(sketches: Sketches, sets: np.ndarray) -> np.ndarray:
    """Return the sets, (n,), with each that shares only a template split into its true copies."""
    sets = sets.copy()
    waiting = members_by_key(sets, np.arange(len(sets)))
    while waiting:
        members = waiting.pop()
        template = _Template.of(sketches, members) if len(members) >= FEWEST_MEMBERS else None
        if template is None:
            continue
        sets[members] = members[_sets_of_marks(template.marks_of_all(sketches, members))]
        parts = members_by_key(sets, members)
        if len(parts) > 1:  # a part may have a template of its own
            waiting += parts
    return sets


class _Marks(NamedTuple):
    pixels: int
    vector: np.ndarray  # a short form of them, with length 1, or zeros if there are none


@dataclass(frozen=True)
class _Template:
    """What the members of a set share, in the frame of one of them."""

    frame: Sketch
    levels: np.ndarray  # (height, width): the median of their grey levels

    @classmethod
    def of(cls, sketches: Sketches, members: np.ndarray) -> Self | None:
        """Return the set's template, or None unless most members lie in one place and have marks of their own."""
        sample = [sketches[image] for image in members[:: max(1, len(members) // _MEMBERS_SAMPLED)]]
        for frame in sample[:2]:  # the first may be an odd one out
            in_place = [sketch for sketch in sample if _is_in_place(frame, sketch)]
            if 2 * len(in_place) <= len(sample):
                continue
            laid = np.stack([_laid_on(frame, sketch) for sketch in in_place])
            laid = np.where(np.isnan(laid), frame.grey, laid)
            template = cls(frame, np.median(laid, axis=0))
            marked = sum(template.marks(sketch).pixels >= _TYPICAL_MARKED_PIXELS for sketch in in_place)
            return template if 2 * marked > len(sample) and not _is_a_scene(laid) else None
        return None

    def marks_of_all(self, sketches: Sketches, members: np.ndarray) -> np.ndarray:
        """Return the vectors of the members' marks, (m, length)."""
        marks = in_parallel(lambda image: self.marks(sketches[image]), members.tolist(), "Taking out a template")
        return np.stack([each.vector for each in marks])

    def marks(self, sketch: Sketch) -> _Marks:
        """Return what an image adds to the template."""
        levels = _laid_on(self.frame, sketch)
        is_seen = ~np.isnan(levels)
        laid = _unshaded(np.where(is_seen, levels, self.levels)) * is_seen
        shared = _unshaded(self.levels) * is_seen
        contrast = np.sum(laid * shared) / (np.sum(shared * shared) + 1e-6)
        difference = laid / np.clip(contrast, 0.5, 2) - shared

        allowance = _SHARE_OF_EDGES * cv2.dilate(np.abs(shared), np.ones((3, 3), np.uint8))
        noise = _NOISE_FACTOR * np.median(np.abs(difference))
        least = allowance + noise + _LEAST_GREY_LEVELS
        is_mark = (np.abs(difference) > least) & (np.abs(laid) > least)  # detail that was only lost is no mark
        if is_mark.sum() < _FEWEST_MARKED_PIXELS:
            return _Marks(0, np.zeros(_MARKS_LENGTH, np.float32))
        # Beside a strong edge of the template a difference says little, and no few may outweigh the rest.
        beyond_allowance = np.sign(difference) * (np.abs(difference) - allowance).clip(min=0)
        squeezed = np.tanh(beyond_allowance / (allowance + _LEAST_GREY_LEVELS))
        places, signs = (draws[: laid.size] for draws in _projection())
        marks = np.bincount(places, signs * squeezed.ravel(), _MARKS_LENGTH).astype(np.float32)
        return _Marks(int(is_mark.sum()), marks / (np.linalg.norm(marks) + 1e-6))


def _unshaded(levels: np.ndarray) -> np.ndarray:
    return levels - cv2.GaussianBlur(levels, (0, 0), _SHADING_PIXELS)


def _is_a_scene(laid: np.ndarray) -> bool:
    """Return whether aligned images, (m, height, width), share a texture nearly everywhere that is no mere grid."""
    halves = [cv2.Laplacian(np.median(half, axis=0), -1) for half in (laid[::2], laid[1::2])]
    texture = cv2.blur(np.multiply(*halves), (3, 3))
    beyond_grid = cv2.blur(np.multiply(*map(_without_grid, halves)), (3, 3))
    is_textured = (texture > _LEAST_TEXTURE) & (beyond_grid > _LEAST_SHARE_BEYOND_GRID * texture)
    return bool(is_textured.mean() >= _SCENES_TEXTURED_SHARE)


def _without_grid(image: np.ndarray) -> np.ndarray:
    """Return the image less its largest singular components, which hold any upright and level lines."""
    left, sizes, right = np.linalg.svd(image, full_matrices=False)
    sizes[:_RANK_OF_A_GRID] = 0
    return np.asarray(left * sizes @ right)


@cache
def _projection() -> tuple[np.ndarray, np.ndarray]:
    """Return, for each pixel, the place in a short vector that it is added to, and its sign there."""
    random = np.random.default_rng(0)
    return random.integers(_MARKS_LENGTH, size=SIDE**2), random.choice([-1, 1], SIDE**2)


def _affine_onto(frame: Sketch, sketch: Sketch) -> np.ndarray:
    """Return the map that lays an image best on the frame.

    A template's parts repeat, so keypoints may be a row out. Their maps and a plain stretch are therefore each refined
    on the grey levels, and the best is taken.
    """
    alignments = filter(None, (align(frame, sketch, is_mirrored) for is_mirrored in (False, True)))
    starts = [_stretch_onto(frame, sketch), *(alignment.affine for alignment in alignments)]
    refined = [_refined(frame, sketch, start) for start in starts]
    _, affine = max(refined, key=lambda correlation_and_map: correlation_and_map[0])
    return affine


def _refined(frame: Sketch, sketch: Sketch, start: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the correlation of the grey levels under the best map near `start`, and that map."""
    from_frame = cv2.invertAffineTransform(start).astype(np.float32)
    try:
        correlation, from_frame = cv2.findTransformECC(
            frame.grey, sketch.grey, from_frame, cv2.MOTION_AFFINE, _ECC_STOP
        )
    except cv2.error:  # it raises where the images have nothing in common
        return -1, start
    return correlation, cv2.invertAffineTransform(from_frame)


def _stretch_onto(frame: Sketch, sketch: Sketch) -> np.ndarray:
    down, across = np.divide(frame.grey.shape, sketch.grey.shape)
    return np.array([[across, 0, 0], [0, down, 0]])


def _is_in_place(frame: Sketch, sketch: Sketch) -> bool:
    """Return whether the image lies on the frame nearly as it is, unlike a crop, a turn or a second photograph."""
    height, width = sketch.grey.shape
    corners = np.array([[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]])
    shifts = (_affine_onto(frame, sketch) - _stretch_onto(frame, sketch)) @ corners
    return bool(np.abs(shifts).max() < _MOST_SHIFT * max(frame.grey.shape))


def _laid_on(frame: Sketch, sketch: Sketch) -> np.ndarray:
    """Return the image's grey levels in the frame, with NaN in the margin and where it does not reach."""
    levels = cv2.GaussianBlur(sketch.grey.astype(np.float32), (0, 0), 0.7)
    laid = warped(levels, _affine_onto(frame, sketch), frame.grey.shape)
    margin = max(1, round(_MARGIN * min(laid.shape)))
    inside = np.full_like(laid, np.nan)
    inside[margin:-margin, margin:-margin] = laid[margin:-margin, margin:-margin]
    return inside


def _sets_of_marks(marks: np.ndarray) -> np.ndarray:
    """Return the first row of each row's set, (m,). Rows are joined if their marks agree, or if both have none."""
    sets = first_alike(np.where(marks.any(axis=1), np.nan, 0))
    block_size = max(1, _CORRELATIONS_AT_ONCE // len(marks))
    for start in range(0, len(marks), block_size):
        pairs = np.argwhere(marks[start : start + block_size] @ marks[start:].T > _LEAST_CORRELATION)
        sets = joined_by_pairs(sets, start + pairs)
    return sets
