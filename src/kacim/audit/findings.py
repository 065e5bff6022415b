"""The audit of one model's predictions on one attribute. docs/audit.md defines each figure."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from kacim.audit.subgroups import subgroup_rows
from kacim.plumbing.errors import UserError
from kacim.results.metrics import METRICS, Predictions
from kacim.results.subgroup_aurocs import mean_of_known, subgroup_aurocs, wins
from kacim.tables.attributes import Attribute

FIGURES = ("auroc_alone", "auroc_within", "auroc_balanced", "auroc_worst_pair", "kappa", "pvalue")


@dataclass(frozen=True)
class Audit:
    arm: str
    seed: int | None
    attribute: str
    figures: dict[str, float | None]  # `FIGURES`, and the pooled `auroc`
    subgroups: list[dict[str, Any]]


def audit(p: Predictions, attribute: Attribute) -> dict[str, Any]:
    """The fields `figures` and `subgroups` of an `Audit`."""
    subgroups, groups = attribute.subgroups(), pd.factorize(np.array(p.groups, dtype=object), sort=True)[0]
    figures = {"auroc": METRICS["auroc"].compute(p), "auroc_alone": auroc_alone(p.truth, subgroups.indices, groups)}
    figures |= subgroup_aurocs(p.truth, p.probabilities, subgroups.indices) | _dependence(p, attribute, groups)
    return {"figures": figures, "subgroups": subgroup_rows(p, subgroups, groups)}


def auroc_alone(truth: np.ndarray, subgroups: np.ndarray, groups: np.ndarray) -> float | None:
    """Of each subgroup's own rate of the label, counted on every other group and scored on the rest, both ways."""
    odd, count = np.unique(groups, return_inverse=True)[1] % 2 == 1, subgroups.max() + 1
    found: list[float | None] = []
    for label in range(int(truth.max() == 1), truth.max() + 1):
        halves: list[float | None] = []
        for counted in (odd, ~odd):
            sizes, hits = (
                np.bincount(subgroups[counted], weights, count) for weights in (None, truth[counted] == label)
            )
            rates = np.where(sizes > 0, hits / np.maximum(sizes, 1), hits.sum() / max(1, sizes.sum()))
            above, below = (rates[subgroups[~counted & rows]] for rows in (truth == label, truth != label))
            halves.append(float(wins(above, below).mean() / len(below)) if len(above) and len(below) else None)
        found.append(mean_of_known(halves))
    return mean_of_known(found)


def _dependence(p: Predictions, attribute: Attribute, groups: np.ndarray) -> dict[str, float | None]:
    from kacim.measures.dependence import dependence  # only now, as a stored audit needs no torch

    if pd.Series(attribute.values).nunique() < 2:  # as when a site is left out: no test is no all-clear
        return {"kappa": None, "pvalue": None}
    scores = p.probabilities[:, 1] if p.probabilities.shape[1] == 2 else p.probabilities
    values = attribute.values if attribute.names is None else pd.Categorical(attribute.values)
    options = {"groups": groups, "given": pd.Categorical(p.truth), "missing": "drop", "permutations": 255, "steps": 10}
    try:
        with warnings.catch_warnings(action="ignore"):
            found = dependence(scores, values, **options)
    except UserError:  # too few rows or groups
        return {"kappa": None, "pvalue": None}
    return {"kappa": found.value, "pvalue": found.pvalue}
