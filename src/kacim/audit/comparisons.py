"""Several models on the same images, each against the first."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from kacim.results.intervals import Estimate, difference
from kacim.results.subgroup_aurocs import pooled_auroc, subgroup_estimates


class ModelComparison(NamedTuple):
    """A row of comparisons.csv: one figure of `model` less that of `against`, in rates from 0 to 1."""

    model: str
    against: str
    attribute: str | None  # None for the pooled AUROC
    figure: str  # "auroc", "auroc_within" or "auroc_balanced"
    difference: float | None
    low: float | None
    high: float | None
    pvalue: float | None


def compare_models(
    truth: np.ndarray, models: Mapping[str, np.ndarray], groups: Any, subgroups: Mapping[str, np.ndarray]
) -> list[ModelComparison]:
    """Return each later model's differences from the first: the pooled one, and two for each attribute.

    Args:
        truth: (n,) class indices.
        models: Each model's scores, (n, classes).
        groups: (n,) names or numbers.
        subgroups: Each attribute's subgroups, as `subgroup_estimates` takes them.
    """
    first_model, *later_models = models
    if not later_models:
        return []
    references = _estimates(truth, models[first_model], subgroups)
    comparisons = []
    for model in later_models:
        for (attribute, figure), estimate in _estimates(truth, models[model], subgroups).items():
            reference = references[attribute, figure]
            if estimate is None or reference is None:
                comparisons.append(ModelComparison(model, first_model, attribute, figure, None, None, None, None))
                continue
            paired = difference(estimate, reference, groups)
            numbers = paired.value, paired.low, paired.high, paired.pvalue
            comparisons.append(ModelComparison(model, first_model, attribute, figure, *numbers))
    return comparisons


def _estimates(
    truth: np.ndarray, scores: np.ndarray, subgroups: Mapping[str, np.ndarray]
) -> dict[tuple[str | None, str], Estimate | None]:
    """Return one model's AUROCs, by attribute and by the figure's name."""
    estimates: dict[tuple[str | None, str], Estimate | None] = {(None, "auroc"): pooled_auroc(truth, scores)}
    for attribute, indices in subgroups.items():
        aurocs = subgroup_estimates(truth, scores, indices)
        estimates[attribute, "auroc_within"] = aurocs.within
        estimates[attribute, "auroc_balanced"] = aurocs.balanced
    return estimates
