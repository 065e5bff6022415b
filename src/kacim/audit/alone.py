"""How well an attribute predicts the label by itself, with no image."""

import numpy as np
import pandas as pd

from kacim.audit.canonical import canonical_order
from kacim.audit.figures import Control
from kacim.scoring.aurocs import low_end_by_chance, weighted_wins
from kacim.scoring.intervals import mean_of_known

_HALVINGS = 50  # of the groups: with one, luck moves a weak attribute by several points


def controls_alone(truth: np.ndarray, subgroups: np.ndarray, groups: np.ndarray, class_count: int) -> list[Control]:
    """Return the AUROC that the attribute reaches with no image, for each class. The arrays are (n,) whole numbers.

    The groups are dealt at random into two halves. Each value's share of a class is counted on one half, and used
    as the score on the other. The result is the mean over both ways and over several deals.
    """
    order = canonical_order(np.empty((len(truth), 0)), [truth, subgroups], groups)
    truth = truth[order]
    subgroups = subgroups[order]
    groups, group_names = pd.factorize(groups[order])

    classes = np.unique(truth).tolist()
    if class_count == 2:
        classes = classes[1:]  # the first would give the same figure
    aurocs: dict[int, list[float | None]] = {label: [] for label in classes}

    shape = (subgroups.max() + 1, truth.max() + 1)
    cells = np.ravel_multi_index((subgroups, truth), shape)
    all_images = _count_table(cells, shape)
    generator = np.random.default_rng(0)
    for _ in range(_HALVINGS):
        group_is_in_first_half = generator.permutation(len(group_names)) % 2 == 0
        first_half = _count_table(cells[group_is_in_first_half[groups]], shape)
        second_half = all_images - first_half
        for label in classes:
            aurocs[label].append(_auroc_of_shares(label, counted=first_half, scored=second_half))
            aurocs[label].append(_auroc_of_shares(label, counted=second_half, scored=first_half))
    controls = []
    for label in classes:
        if (auroc := mean_of_known(aurocs[label])) is not None:
            low = low_end_by_chance(auroc, truth == label, groups)
            controls.append(Control(label if class_count > 2 else None, auroc, low, len(classes)))
    return controls


def _count_table(cells: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Return the table (subgroups, classes) of the numbers of images, given each image's flat index in it."""
    return np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)


def _auroc_of_shares(label: int, counted: np.ndarray, scored: np.ndarray) -> float | None:
    """Return the AUROC on the images of one count table, if their score is the class's share in another table."""
    positive_counts = scored[:, label]
    negative_counts = scored.sum(axis=1) - positive_counts
    pair_count = positive_counts.sum() * negative_counts.sum()
    if not pair_count:
        return None

    sizes = counted.sum(axis=1)
    overall_share = counted[:, label].sum() / max(1, sizes.sum())  # for a value that the counted half lacks
    shares = np.where(sizes > 0, counted[:, label] / np.maximum(sizes, 1), overall_share)
    return float(positive_counts @ weighted_wins(shares, shares, negative_counts) / pair_count)
