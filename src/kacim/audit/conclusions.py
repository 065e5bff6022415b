"""What the audits of a model's runs come to: their means, which of three findings holds, and which matters most."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np

from kacim.audit.findings import MEASUREMENTS, Audit
from kacim.audit.rim import predicts_the_label
from kacim.audit.subgroups import RATES
from kacim.results.statistics import LEVEL
from kacim.results.subgroup_aurocs import mean_of_known, rests_on_few_images


class Finding(StrEnum):
    """What the audit says of an attribute. The values are those of the column `finding` in audit.csv."""

    DEPENDS = "depends"
    NOT_FOUND = "not found"
    UNTESTED = "untested"


@dataclass(frozen=True)
class Conclusion:
    """The audits of one arm on one attribute, taken together. A model in a table of predictions has a single run."""

    runs: Sequence[Audit]

    @property
    def arm(self) -> str:
        """Return the name of the arm or the model."""
        return self.runs[0].arm

    @property
    def attribute(self) -> str:
        """Return the name of the attribute."""
        return self.runs[0].attribute

    @property
    def is_cut(self) -> bool:
        """Return whether the attribute holds numbers, which were cut into subgroups."""
        return self.runs[0].is_cut

    @property
    def is_rim(self) -> bool:
        """Return whether the attribute is the images' own rim, and not a column."""
        return self.runs[0].rim is not None

    @property
    def is_a_concern(self) -> bool:
        """Return whether a column was not cleared, or the rim predicts the label well enough for a warning."""
        if not self.is_rim:
            return self.finding != Finding.NOT_FOUND
        alone = self.figures["auroc_alone"]
        low = mean_of_known([run.rim["auroc_low"] for run in self.runs if run.rim])
        return alone is not None and predicts_the_label(alone, low)

    @cached_property
    def figures(self) -> dict[str, float | None]:
        """Return the mean of each figure over the runs that have it, but the median of the p-values.

        The runs share test images, so an interval is the mean of the runs' ends, and does not shrink with more runs.
        """
        figures = {name: mean_of_known([run.figures[name] for run in self.runs]) for name in MEASUREMENTS}
        figures["pvalue"] = float(np.median(self.pvalues)) if self.pvalues else None
        return figures

    @property
    def auroc_lost(self) -> float | None:
        """Return the pooled AUROC less the one within the attribute's values."""
        pooled = self.figures["auroc"]
        within = self.figures["auroc_within"]
        if pooled is None or within is None:
            return None
        return pooled - within

    @cached_property
    def pvalues(self) -> list[float]:
        """Return the p-values of the runs that could be tested, from the least to the greatest."""
        pvalues = [run.figures["pvalue"] for run in self.runs]
        return sorted(pvalue for pvalue in pvalues if pvalue is not None)

    @property
    def tested_runs(self) -> int:
        """Return the number of runs that could be tested."""
        return len(self.pvalues)

    @property
    def flagged_runs(self) -> int:
        """Return the number of runs whose test found a dependence."""
        return sum(pvalue <= LEVEL for pvalue in self.pvalues)

    @property
    def finding(self) -> Finding:
        """Return which finding holds. It is `NOT_FOUND` only if most of the runs could be tested."""
        if 2 * self.flagged_runs > self.tested_runs or self._passes_simes_test():
            return Finding.DEPENDS
        if 2 * self.tested_runs > len(self.runs):
            return Finding.NOT_FOUND
        return Finding.UNTESTED

    def _passes_simes_test(self) -> bool:
        """Return whether a minority of the runs is flagged beyond chance, as when one left-out site has a shortcut."""
        ranked_pvalues = enumerate(self.pvalues, start=1)
        return any(pvalue <= LEVEL * rank / self.tested_runs for rank, pvalue in ranked_pvalues)

    @property
    def reason(self) -> str | None:
        """Return the most common reason why a run could not be tested, or None if all could."""
        reasons = [run.reason for run in self.runs if run.reason]
        return _most_common(reasons) if reasons else None

    @property
    def caveats(self) -> list[str]:
        """Return every caveat of the runs' tests, once."""
        return list(dict.fromkeys(caveat for run in self.runs for caveat in run.caveats))

    @cached_property
    def effective_images(self) -> list[float | None]:
        """Return each class's effective number of images in the balanced AUROC, as the mean over the runs."""
        by_class = zip(*(run.effective_images for run in self.runs), strict=True)
        return [mean_of_known(counts) for counts in by_class]

    @property
    def fewest_effective_images(self) -> float | None:
        """Return the least of the classes' effective numbers of images."""
        return min((count for count in self.effective_images if count is not None), default=None)

    @property
    def thin_classes(self) -> list[int]:
        """Return the classes in which the balanced AUROC rests on a few images, with the thinnest first."""
        total_counts = np.sum([row["counts"] for run in self.runs for row in run.subgroups], axis=0)
        image_counts = total_counts / len(self.runs)
        effective_counts = {
            label: count
            for label, count in enumerate(self.effective_images)
            if count is not None and rests_on_few_images(count, image_counts[label])
        }
        return sorted(effective_counts, key=effective_counts.__getitem__)

    @cached_property
    def subgroups(self) -> dict[int, dict[str, Any]]:
        """Return each subgroup's row by its index, as the mean over the runs that have the subgroup."""
        rows_by_index = defaultdict(list)
        for run in self.runs:
            for row in run.subgroups:
                rows_by_index[row["index"]].append(row)
        return {index: _mean_row(rows_by_index[index]) for index in sorted(rows_by_index)}


def ranked_conclusions(audits: Iterable[Audit]) -> list[Conclusion]:
    """Return a conclusion for each attribute and arm, in order of the AUROC that is lost.

    An attribute's conclusions stay together, and it takes the place of its largest loss.
    """
    runs_by_names = defaultdict(list)
    for run in audits:
        runs_by_names[run.attribute, run.arm].append(run)
    conclusions = sorted(map(Conclusion, runs_by_names.values()), key=_loss_for_ranking, reverse=True)
    attributes = list(dict.fromkeys(conclusion.attribute for conclusion in conclusions))
    return sorted(conclusions, key=lambda conclusion: attributes.index(conclusion.attribute))


def by_importance(conclusions: Iterable[Conclusion]) -> list[Conclusion]:
    """Return the conclusions in order of the AUROC that is lost, but with those that are no concern last."""
    return sorted(conclusions, key=importance, reverse=True)


def importance(conclusion: Conclusion) -> tuple[bool, float]:
    """Return whether the conclusion is a concern, and the AUROC that is lost. A quiet rim comes after all else."""
    if conclusion.is_rim and not conclusion.is_a_concern:
        return False, -math.inf
    return conclusion.is_a_concern, _loss_for_ranking(conclusion)


def _loss_for_ranking(conclusion: Conclusion) -> float:
    """Return the AUROC that is lost. An attribute that decides the label leaves none, so it ranks above all."""
    if conclusion.auroc_lost is not None:
        return conclusion.auroc_lost
    return -math.inf if conclusion.figures["auroc"] is None else math.inf


def _mean_row(rows: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Return the mean of one subgroup's rows, of which each run has one."""
    mean: dict[str, Any] = {name: _mean_of_lists([row[name] for row in rows]) for name in ("counts", *RATES)}
    # The quartiles of a number move a little between runs, and with them the subgroup's name.
    mean["value"] = _most_common([row["value"] for row in rows])
    quantiles_by_class = zip(*(row["quantiles"] for row in rows), strict=True)
    mean["quantiles"] = [_mean_of_lists(quantiles) for quantiles in quantiles_by_class]
    return mean


def _mean_of_lists(lists: Sequence[list[float] | None]) -> list[float] | None:
    """Return the mean of the runs' lists, entry by entry, if at least half of the runs have one."""
    known = [numbers for numbers in lists if numbers]
    if 2 * len(known) < len(lists):
        return None
    return list(np.mean(known, axis=0).tolist())


def _most_common(texts: Sequence[str]) -> str:
    """Return the text that occurs most often."""
    text, _ = Counter(texts).most_common(1)[0]
    return text
