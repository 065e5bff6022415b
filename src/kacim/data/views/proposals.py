"""Which pairs of images are worth comparing: each keypoint votes for the images that have the most like it."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from kacim.data.views.sketches import MIRRORED, MOST_KEYPOINTS, Sketches
from kacim.plumbing.process import in_parallel
from kacim.tables.groups import members_by_key

NEIGHBOURS = 2  # that a key votes for in each of its cells
_PARTNERS = 4  # that are proposed for a set of images at a time
_LEAST_VOTE = 1e-3  # where many keys are equal, none has a lead, and their images must still be proposed

_KEY_LENGTH = 64
_KEY_SCALE = 200  # the length of a key, whose numbers are stored as int8
_WHITENING = 0.4  # the power of an axis's variance that it is divided by; at 0.5 all axes would count alike
_IMAGES_SAMPLED = 500

# A key is compared only with those of its own cell, in each of a few partitions. The cells have a fixed size, so the
# time grows about in a line with the images.
_PARTITIONS = 3
_LARGEST_CELL = 600
_MOST_BRANCHES = 64
_KEYS_A_BRANCH = 40  # that its centre is fitted on
_CENTRE_STEPS = 3
_KEYS_AT_ONCE = 8192


class Keys(NamedTuple):
    """A short form of every keypoint's descriptor, which a mirror does not change."""

    values: np.ndarray  # (keypoints, 64) int8
    images: np.ndarray  # (keypoints,), in order
    is_mirrored: np.ndarray  # (keypoints,): whether the key is that of the descriptor's mirror image
    partitions: list[list[np.ndarray]]  # each a list of cells, which hold the rows of keys that lie near each other

    @classmethod
    def of(cls, sketches: Sketches) -> Self:
        """Return the keys of all images."""
        sampled = np.unique(np.linspace(0, len(sketches) - 1, _IMAGES_SAMPLED).astype(int))
        shorten = _Shortening(np.concatenate([sketches[image].descriptors for image in sampled]))
        values = np.empty((len(sketches) * MOST_KEYPOINTS, _KEY_LENGTH), np.int8)
        is_mirrored = np.empty(len(values), bool)
        counts = []
        end = 0
        for image in range(len(sketches)):
            descriptors = sketches[image].descriptors
            start, end = end, end + len(descriptors)
            values[start:end], is_mirrored[start:end] = shorten(descriptors)
            counts.append(len(descriptors))
        images = np.repeat(np.arange(len(sketches), dtype=np.int32), counts)
        rows = np.arange(end, dtype=np.int32)
        generators = [np.random.default_rng(seed) for seed in range(_PARTITIONS)]
        partitions = in_parallel(lambda random: list(_cells(values, rows, random)), generators, "Sorting keypoints")
        return cls(values, images, is_mirrored, list(partitions))


class _Shortening:
    """Turns descriptors into keys, along the principal axes of a sample of them."""

    def __init__(self, sample: np.ndarray) -> None:
        sample = sample.astype(np.float32) / 255
        asymmetries = sample - sample[:, MIRRORED]
        self.side = _principal_axes(asymmetries)[1][:, 0]  # a mirror changes the sign along it
        unmirrored, _ = self._unmirrored(sample)
        self.mean = unmirrored.sum(axis=0) / max(1, len(sample))
        variances, axes = _principal_axes(unmirrored - self.mean)
        shares = variances[:_KEY_LENGTH] / (variances[0] + 1e-6)
        self.axes = axes[:, :_KEY_LENGTH] / shares.clip(min=1e-3) ** _WHITENING

    def __call__(self, descriptors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the keys, and whether each is that of its descriptor's mirror image."""
        unmirrored, is_mirrored = self._unmirrored(descriptors.astype(np.float32) / 255)
        keys = (unmirrored - self.mean) @ self.axes
        keys *= _KEY_SCALE / (np.linalg.norm(keys, axis=1, keepdims=True) + 1e-6)
        return np.rint(keys).clip(-127, 127), is_mirrored

    def _unmirrored(self, descriptors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each descriptor or its mirror image, whichever lies on the positive side, and which it is."""
        is_mirrored = descriptors @ self.side < 0
        return np.where(is_mirrored[:, None], descriptors.take(MIRRORED, axis=1), descriptors), is_mirrored


def _principal_axes(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows' sums of squares along their principal axes, and those axes as columns, the longest first."""
    squares, axes = np.linalg.eigh(rows.T @ rows)
    return squares[::-1], axes[:, ::-1]


def _cells(values: np.ndarray, rows: np.ndarray, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield the rows in cells of at most `_LARGEST_CELL`."""
    if len(rows) > _LARGEST_CELL:
        for branch in _split(values, rows, random):
            yield from _cells(values, branch, random)
    elif len(rows) > 1:
        yield rows


def _split(values: np.ndarray, rows: np.ndarray, random: np.random.Generator) -> list[np.ndarray]:
    """Return the rows in a few branches, by some steps of k-means on a sample of their keys."""
    count = min(_MOST_BRANCHES, 1 + 3 * len(rows) // (2 * _LARGEST_CELL))
    sample = values[random.choice(rows, count * _KEYS_A_BRANCH)].astype(np.float32)
    centres = sample[:count]
    for _ in range(_CENTRE_STEPS):
        members = _nearest(sample, centres) == np.arange(count)[:, None]
        centres = members.astype(np.float32) @ sample / members.sum(axis=1, keepdims=True, dtype=np.float32).clip(min=1)
    blocks = np.split(rows, range(_KEYS_AT_ONCE, len(rows), _KEYS_AT_ONCE))
    branch_of_row = np.concatenate([_nearest(values[block].astype(np.float32), centres) for block in blocks])
    sizes = np.bincount(branch_of_row)
    if sizes.max() == len(rows):  # the keys are equal
        return np.array_split(rows, count)
    return np.split(rows[np.argsort(branch_of_row, kind="stable")], np.cumsum(sizes)[:-1])


def _nearest(keys: np.ndarray, centres: np.ndarray) -> np.ndarray:
    closeness = keys @ centres.T - np.square(centres).sum(axis=1) / 2
    return closeness.argmax(axis=1).astype(np.uint8)


def proposed_pairs(keys: Keys, sets: np.ndarray, is_searching: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return pairs of images from different `sets`, the best supported first, and each image's likeliest partner.

    The pairs are (m, 3): the two images, and 1 if one seems to be the other's mirror image.
    Each set whose images are searching gets its few best. Both arguments have a value for each image.
    """
    voted_for = np.zeros((len(keys.images), len(keys.partitions), NEIGHBOURS), np.int32)
    votes = np.zeros(voted_for.shape, np.float16)

    def hold_ballot(partition: int, cells: list[np.ndarray]) -> None:
        for cell in cells:
            rows, choices, leads = _votes(keys, sets, is_searching, cell)
            voted_for[rows, partition] = choices
            votes[rows, partition] = leads

    ballots = [
        partial(hold_ballot, partition, cells[start : start + _MOST_BRANCHES])
        for partition, cells in enumerate(keys.partitions)
        for start in range(0, len(cells), _MOST_BRANCHES)
    ]
    list(in_parallel(lambda ballot: ballot(), ballots, "Matching keypoints"))

    starts = np.searchsorted(keys.images, np.arange(len(sets) + 1))
    likeliest_partners = np.arange(len(sets))
    support: dict[tuple[int, ...], float] = {}
    for members in members_by_key(sets, np.flatnonzero(is_searching)):
        candidates = []
        for image in members.tolist():
            rows = slice(starts[image], starts[image + 1])
            for total, choice in reversed(_best_choices(voted_for[rows], votes[rows])):
                partner, is_mirrored = divmod(choice, 2)
                likeliest_partners[image] = partner  # the best comes last
                candidates.append((total, (min(image, partner), max(image, partner), is_mirrored)))
        for total, pair in sorted(candidates, reverse=True)[:_PARTNERS]:
            support[pair] = total
    pairs = sorted(support, key=support.__getitem__, reverse=True)
    return np.array(pairs, np.int64).reshape(-1, 3), likeliest_partners


def _votes(keys: Keys, sets: np.ndarray, is_searching: np.ndarray, cell: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return a cell's rows that vote, and their choices and their votes, (rows, neighbours) each.

    A key votes for the images of its nearest keys in other sets, with each one's lead over the next nearest. A choice
    is twice that image, plus 1 if just one of the two keys is mirrored.
    """
    images = keys.images[cell]
    voting = np.flatnonzero(is_searching[images])
    values = keys.values[cell].astype(np.float32) / _KEY_SCALE
    cosines = values[voting] @ values.T
    cell_sets = sets[images].astype(np.int32)
    np.putmask(cosines, cell_sets[voting, None] == cell_sets, -np.inf)

    rows = np.arange(len(voting))
    nearest = np.zeros((len(voting), NEIGHBOURS + 1), int)
    best_cosines = np.zeros(nearest.shape, np.float32)
    for rank in range(NEIGHBOURS + 1):
        nearest[:, rank] = cosines.argmax(axis=1)
        best_cosines[:, rank] = cosines[rows, nearest[:, rank]]
        cosines[rows, nearest[:, rank]] = -np.inf
    distances = np.sqrt(2 - 2 * best_cosines.clip(0.5, 1))
    leads = distances[:, -1:] - distances[:, :-1] + _LEAST_VOTE
    is_mirrored = keys.is_mirrored[cell]
    choices = 2 * images[nearest[:, :-1]] + (is_mirrored[voting, None] != is_mirrored[nearest[:, :-1]])
    return cell[voting], choices, leads * np.isfinite(best_cosines[:, :-1])


def _best_choices(voted_for: np.ndarray, votes: np.ndarray) -> list[tuple[float, int]]:
    """Return the total and the choice of the few that one image's keys have given the most votes."""
    choices, places = np.unique(voted_for.ravel(), return_inverse=True)
    totals = np.bincount(places, votes.ravel())
    best = np.argsort(-totals, kind="stable")[:_PARTNERS]
    return [(float(totals[place]), int(choices[place])) for place in best if totals[place] > 0]
