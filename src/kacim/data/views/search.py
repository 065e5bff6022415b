"""The steps of the search, from the images' sketches to their sets."""

from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from kacim.data.views.alignment import show_one_thing
from kacim.data.views.proposals import NEIGHBOURS, Keys, proposed_pairs
from kacim.data.views.sketches import Sketches
from kacim.data.views.templates import without_templates
from kacim.data.views.thumbnails import THUMBNAIL_SIDE, Copies, find_copies
from kacim.plumbing.process import cores, in_parallel
from kacim.plumbing.progress import bar
from kacim.tables.groups import joined_by_pairs

_PAIRS_A_TASK = 32


@contextmanager
def one_thread_a_task() -> Iterator[None]:
    """Keep OpenCV and BLAS from starting threads of their own, while ours are on every core."""
    earlier_threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        with threadpool_limits(1, "blas"):
            yield
    finally:
        cv2.setNumThreads(earlier_threads)


def find_views(sketches: Sketches) -> Copies:
    """Return the sets of images that show one thing."""
    copies = _copies_by_thumbnail(sketches)
    sets, likeliest_partners = _joined_by_keypoints(sketches, copies.sets)
    return Copies(without_templates(sketches, sets, likeliest_partners), copies.blank)


def _copies_by_thumbnail(sketches: Sketches) -> Copies:
    thumbnails = np.empty((len(sketches), THUMBNAIL_SIDE, THUMBNAIL_SIDE), np.float16)
    for image in range(len(sketches)):
        thumbnails[image] = sketches[image].thumbnail
    return find_copies(thumbnails)


def _joined_by_keypoints(sketches: Sketches, sets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the `sets`, (n,), joined wherever two images show one thing, and each image's likeliest partner, (n,).

    The members of a large set use up each other's votes. So one that has grown searches again, outside itself.
    """
    keys = Keys.of(sketches)
    pairs, likeliest_partners = proposed_pairs(keys, sets, is_searching=np.ones(len(sets), bool))
    keys = keys._replace(partitions=keys.partitions[:1])  # from here on many keys of a set vote, so one is enough
    while len(pairs) > 0:
        earlier_sizes = np.bincount(sets)[sets]
        sets = _joined_if_alike(sketches, sets, pairs)
        sizes = np.bincount(sets)[sets]
        is_searching = (sizes > earlier_sizes) & (sizes > NEIGHBOURS)
        if not is_searching.any():
            break
        pairs, _ = proposed_pairs(keys, sets, is_searching)
    return sets, likeliest_partners


def _joined_if_alike(sketches: Sketches, sets: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return the `sets` after comparing `pairs` (m, 3). A pair that earlier ones have put in one set is passed over."""

    def links_among(some_pairs: list[list[int]]) -> list[list[int]]:
        return [
            [first, second]
            for first, second, is_mirrored in some_pairs
            if show_one_thing(sketches[first], sketches[second], bool(is_mirrored))
        ]

    block_size = 16 * _PAIRS_A_TASK * cores()
    with bar("Comparing images", len(pairs)) as advance:
        for start in range(0, len(pairs), block_size):
            block = pairs[start : start + block_size]
            apart = block[sets[block[:, 0]] != sets[block[:, 1]]].tolist()
            tasks = [apart[place : place + _PAIRS_A_TASK] for place in range(0, len(apart), _PAIRS_A_TASK)]
            links = [link for found in in_parallel(links_among, tasks, None) for link in found]
            sets = joined_by_pairs(sets, np.array(links, np.int64).reshape(-1, 2))
            for _ in block:
                advance()
    return sets
