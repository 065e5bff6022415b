"""The audit of one model's predictions on one attribute. docs/reference/audit-files.md defines each figure."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from kacim.audit.canonical import canonical_order
from kacim.audit.independence import ConditionalTest, conditional_test
from kacim.audit.subgroups import subgroup_rows
from kacim.results.intervals import interval
from kacim.results.metrics import METRICS, Predictions
from kacim.results.subgroup_aurocs import (
    effective_images,
    mean_of_known,
    pooled_auroc,
    subgroup_estimates,
    weighted_wins,
)
from kacim.tables.attributes import Attribute

# The keys of `Audit.figures`, in the order of audit.csv.
MEASUREMENTS = (
    *("auroc_alone", "auroc_within", "auroc_balanced", "auroc_worst_pair", "kappa", "pvalue"),
    *("auroc", "auroc_low", "auroc_high"),
    *("auroc_within_low", "auroc_within_high", "auroc_balanced_low", "auroc_balanced_high"),
)
_HALVINGS = 50  # of the groups, for `auroc_alone`: with one, luck moves a weak attribute by several points


@dataclass(frozen=True)
class Audit:
    """What was measured of one model, or of one run of a study, on one attribute."""

    arm: str  # or the model's name, in a table of predictions
    seed: int | None  # None in a table of predictions
    attribute: str
    figures: dict[str, float | None]  # the `MEASUREMENTS`, with None where one is undefined
    effective_images: list[float | None]  # of each class, in the balanced AUROC
    subgroups: list[dict[str, Any]]  # as `subgroup_rows` gives them
    is_cut: bool  # whether the attribute holds numbers, which were cut into subgroups
    reason: str | None  # why there is no p-value
    caveats: list[str]  # about the p-value
    # Only the images' own rim has this: `auroc_low`, the lower end of its AUROC alone, and `left_out`, the number of
    # test images that its audit leaves out.
    rim: dict[str, Any] | None = None


def audit(predictions: Predictions, attribute: Attribute) -> dict[str, Any]:
    """Return the fields of an `Audit` that follow its three names, in a form that can be stored as JSON."""
    truth = predictions.truth
    scores = predictions.probabilities
    groups = group_indices(predictions)
    subgroups = attribute.subgroups()
    is_cut = attribute.names is None

    figures = auroc_figures(predictions, subgroups.indices, groups)
    figures["auroc_alone"] = auroc_alone(truth, subgroups.indices, groups)

    if figures["auroc"] is None:
        test = ConditionalTest.impossible("the images have only one class")
    elif figures["auroc_within"] is None:
        test = ConditionalTest.impossible("none of its values has two classes, so it can't be told from the label")
    else:
        test = conditional_test(truth, scores, groups, attribute.values, are_labels=not is_cut)
    figures["kappa"] = test.kappa
    figures["pvalue"] = test.pvalue

    return {
        "figures": figures,
        "effective_images": effective_images(truth, subgroups.indices, scores.shape[1]),
        "subgroups": subgroup_rows(predictions, subgroups, groups),
        "is_cut": is_cut,
        "reason": test.reason,
        "caveats": test.caveats,
    }


def group_indices(predictions: Predictions) -> np.ndarray:
    """Return each image's group (n,) as an index from 0."""
    indices, _ = pd.factorize(np.array(predictions.groups, dtype=object), sort=True)
    return np.asarray(indices)


def auroc_figures(predictions: Predictions, subgroups: np.ndarray, groups: np.ndarray) -> dict[str, float | None]:
    """Return the model's pooled, within and balanced AUROCs with the ends of their intervals, and its worst pair.

    `subgroups` holds indices: (n,), or (n, classes) where each of more than two classes has subgroups of its own.
    """
    aurocs = subgroup_estimates(predictions.truth, predictions.probabilities, subgroups)
    figures = {
        "auroc": METRICS["auroc"].compute(predictions),  # as in runs.csv, to the last digit
        "auroc_within": aurocs.within.value if aurocs.within else None,
        "auroc_balanced": aurocs.balanced.value if aurocs.balanced else None,
        "auroc_worst_pair": aurocs.worst_pair,
    }
    pooled = pooled_auroc(predictions.truth, predictions.probabilities)
    for name, estimate in (("auroc", pooled), ("auroc_within", aurocs.within), ("auroc_balanced", aurocs.balanced)):
        low, high = interval(estimate, groups) or (None, None)
        figures[f"{name}_low"] = low
        figures[f"{name}_high"] = high
    return figures


def auroc_alone(truth: np.ndarray, subgroups: np.ndarray, groups: np.ndarray) -> float | None:
    """Return the AUROC that the attribute reaches with no image. All arguments are (n,) whole numbers.

    The groups are dealt at random into two halves. Each value's share of a class is counted on one half, and used
    as the score on the other. The result is the mean over both ways, over several deals and over the classes.
    """
    order = canonical_order(np.empty((len(truth), 0)), [truth, subgroups], groups)
    truth = truth[order]
    subgroups = subgroups[order]
    groups, group_names = pd.factorize(groups[order])

    classes = np.unique(truth).tolist()
    if len(classes) == 2:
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
    return mean_of_known([mean_of_known(of_class) for of_class in aurocs.values()])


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
