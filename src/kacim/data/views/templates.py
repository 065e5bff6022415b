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

from kacim.data.views.alignment import Alignment, align, warped
from kacim.data.views.sketches import SIDE, Sketch, Sketches
from kacim.plumbing.process import in_parallel
from kacim.tables.groups import first_alike, joined_by_pairs, members_by_key

FEWEST_MEMBERS = 8  # fewer images can't show what is a template, and do little harm as one group
_MEMBERS_SAMPLED = 25
_FRAMES_TRIED = 4
_FEWEST_IN_PLACE = 5
_LEAST_SHARE_IN_PLACE = 0.3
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
_LEAST_INLIERS_OF_A_VIEW = 10
_CORRELATIONS_AT_ONCE = 4_000_000


def without_templates(sketches: Sketches, sets: np.ndarray, likeliest_partners: np.ndarray) -> np.ndarray:
    """Return the sets, (n,), with each that shares only a template split into its true copies.

    `likeliest_partners` (n,) has, for each image, the one that its keypoints gave the most votes.
    """
    sets = sets.copy()
    waiting = members_by_key(sets, np.arange(len(sets)))
    while waiting:
        members = waiting.pop()
        template = _Template.of(sketches, members) if len(members) >= FEWEST_MEMBERS else None
        if template is None:
            continue
        marks = template.marks_of_all(sketches, members)
        links = _links_of_views(sketches, members, marks, likeliest_partners)
        sets[members] = members[joined_by_pairs(_sets_of_marks(marks), links)]
        parts = members_by_key(sets, members)
        if len(parts) > 1:  # a part may have a template of its own
            waiting += parts
    return sets


class _Marks(NamedTuple):
    pixels: int
    vector: np.ndarray  # a short form of them, with length 1, or zeros if there are none
    is_in_place: bool  # the image lies on the template nearly as it is


@dataclass(frozen=True)
class _Template:
    """What the members of a set share, in the frame of one of them."""

    frame: Sketch
    levels: np.ndarray  # (height, width): the median of their grey levels

    @classmethod
    def of(cls, sketches: Sketches, members: np.ndarray) -> Self | None:
        """Return the set's template, or None unless many members lie in one place and have marks of their own."""
        sample = [sketches[image] for image in members[:: max(1, len(members) // _MEMBERS_SAMPLED)]]
        for frame in sample[:_FRAMES_TRIED]:  # the first may be an odd one out
            affines = [_affine_onto(frame, sketch) for sketch in sample]
            in_place = [pair for pair in zip(sample, affines, strict=True) if _is_in_place(frame, *pair)]
            if len(in_place) < max(_FEWEST_IN_PLACE, _LEAST_SHARE_IN_PLACE * len(sample)):
                continue
            laid = np.stack([_laid_on(frame, *pair) for pair in in_place])
            laid = np.where(np.isnan(laid), frame.grey, laid)
            template = cls(frame, np.median(laid, axis=0))
            marked = sum(template.marks(sketch).pixels >= _TYPICAL_MARKED_PIXELS for sketch, _ in in_place)
            return template if 2 * marked > len(in_place) and not _is_a_scene(laid) else None
        return None

    def marks_of_all(self, sketches: Sketches, members: np.ndarray) -> list[_Marks]:
        """Return the marks of each member."""
        return list(in_parallel(lambda image: self.marks(sketches[image]), members.tolist(), "Taking out a template"))

    def marks(self, sketch: Sketch) -> _Marks:
        """Return what an image adds to the template."""
        affine = _affine_onto(self.frame, sketch)
        is_in_place = _is_in_place(self.frame, sketch, affine)
        levels = _laid_on(self.frame, sketch, affine)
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
            return _Marks(0, np.zeros(_MARKS_LENGTH, np.float32), is_in_place)
        # Beside a strong edge of the template a difference says little, and no few may outweigh the rest.
        beyond_allowance = np.sign(difference) * (np.abs(difference) - allowance).clip(min=0)
        squeezed = np.tanh(beyond_allowance / (allowance + _LEAST_GREY_LEVELS))
        places, signs = (draws[: laid.size] for draws in _projection())
        marks = np.bincount(places, signs * squeezed.ravel(), _MARKS_LENGTH).astype(np.float32)
        return _Marks(int(is_mark.sum()), marks / (np.linalg.norm(marks) + 1e-6), is_in_place)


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
    starts = [_stretch_onto(frame, sketch), *(alignment.affine for alignment in _alignments(frame, sketch))]
    candidates = [starts[0], *(_refined(frame, sketch, start) for start in starts)]
    return max(candidates, key=lambda affine: _fit_of(frame, sketch, affine))


def _refined(frame: Sketch, sketch: Sketch, start: np.ndarray) -> np.ndarray:
    """Return the map near `start` under which the grey levels correlate best."""
    inverse = cv2.invertAffineTransform(start).astype(np.float32)
    try:
        _, refined = cv2.findTransformECC(frame.grey, sketch.grey, inverse, cv2.MOTION_AFFINE, _ECC_STOP)
    except cv2.error:  # it raises where the images have nothing in common
        return start
    return cv2.invertAffineTransform(refined)


def _fit_of(frame: Sketch, sketch: Sketch, affine: np.ndarray) -> float:
    """Return the correlation of the two images' fine detail. What the map leaves uncovered counts against it."""
    detail = _unshaded(frame.grey.astype(np.float32))
    laid = np.nan_to_num(warped(_unshaded(sketch.grey.astype(np.float32)), affine, detail.shape))
    return float(np.sum(detail * laid) / (np.linalg.norm(detail) * np.linalg.norm(laid) + 1e-6))


def _stretch_onto(frame: Sketch, sketch: Sketch) -> np.ndarray:
    down, across = np.divide(frame.grey.shape, sketch.grey.shape)
    return np.array([[across, 0, 0], [0, down, 0]])


def _is_in_place(frame: Sketch, sketch: Sketch, affine: np.ndarray) -> bool:
    """Return whether the image lies on the frame nearly as it is, unlike a crop, a turn or a second photograph."""
    height, width = sketch.grey.shape
    corners = np.array([[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]])
    shifts = (affine - _stretch_onto(frame, sketch)) @ corners
    return bool(np.abs(shifts).max() < _MOST_SHIFT * max(frame.grey.shape))


def _laid_on(frame: Sketch, sketch: Sketch, affine: np.ndarray) -> np.ndarray:
    """Return the image's grey levels in the frame, with NaN in the margin and where it does not reach."""
    levels = cv2.GaussianBlur(sketch.grey.astype(np.float32), (0, 0), 0.7)
    laid = warped(levels, affine, frame.grey.shape)
    margin = max(1, round(_MARGIN * min(laid.shape)))
    inside = np.full_like(laid, np.nan)
    inside[margin:-margin, margin:-margin] = laid[margin:-margin, margin:-margin]
    return inside


def _links_of_views(sketches: Sketches, members: np.ndarray, marks: list[_Marks], partners: np.ndarray) -> np.ndarray:
    """Return pairs of rows, (k, 2), that join each cropped or turned member to its likeliest partner.

    It shows only a part of its original's marks, so those can't agree as a whole copy's do.
    """
    row_of_image = {image: row for row, image in enumerate(members.tolist())}
    links = []
    for image, row in row_of_image.items():
        partner = int(partners[image])
        is_mutual = partners[partner] == image
        if partner not in row_of_image or (marks[row].is_in_place and not is_mutual):
            continue
        if _is_cropped_or_turned(sketches[partner], sketches[image]):
            links.append((row, row_of_image[partner]))
    return np.array(links, np.int64).reshape(-1, 2)


def _is_cropped_or_turned(original: Sketch, sketch: Sketch) -> bool:
    """Return whether many keypoints agree on a map that does more than shift the image, as a template's rows would."""
    best = max(_alignments(original, sketch), key=lambda alignment: alignment.inliers, default=None)
    if best is None or best.inliers < _LEAST_INLIERS_OF_A_VIEW:
        return False
    change = best.affine - _stretch_onto(original, sketch)
    return bool(np.abs(change[:, :2]).max() > _MOST_SHIFT)


def _alignments(frame: Sketch, sketch: Sketch) -> list[Alignment]:
    return list(filter(None, (align(frame, sketch, is_mirrored) for is_mirrored in (False, True))))


def _sets_of_marks(all_marks: list[_Marks]) -> np.ndarray:
    """Return the first row of each row's set, (m,). Rows are joined if their marks agree, or if both have none."""
    marks = np.stack([each.vector for each in all_marks])
    sets = first_alike([0 if each.is_in_place and each.pixels == 0 else np.nan for each in all_marks])
    block_size = max(1, _CORRELATIONS_AT_ONCE // len(marks))
    for start in range(0, len(marks), block_size):
        pairs = np.argwhere(marks[start : start + block_size] @ marks[start:].T > _LEAST_CORRELATION)
        sets = joined_by_pairs(sets, start + pairs)
    return sets
