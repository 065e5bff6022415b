"""`Audit`, and what it comes to: the means over a model's runs, the finding that holds, and the worst of them."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from enum import StrEnum
from functools import cached_property
from statistics import mode
from typing import NamedTuple

import numpy as np

from kacim.audit.figures import AttributeAudit, ClassAudit, Figures, Subgroup
from kacim.config.arms import BASELINE
from kacim.scoring.aurocs import rests_on_few_images
from kacim.scoring.intervals import Difference, mean_of_known
from kacim.scoring.paired import LEVEL

_LEAST_LOSS_TO_THE_RIM = 0.02  # of the AUROC. A model that keeps more than that among like rims does not need them.


class Subject(NamedTuple):
    """What an `AttributeAudit` is of."""

    arm: str  # or the model's name, in a table of predictions
    seed: int | None  # None in a table of predictions
    attribute: str


class ModelComparison(NamedTuple):
    """A row of comparisons.csv: one figure of `model` less that of `against`, in rates from 0 to 1."""

    model: str
    against: str
    attribute: str | None  # None for the pooled AUROC
    figure: str  # "auroc", "auroc_within" or "auroc_balanced"
    difference: Difference


class Finding(StrEnum):
    """What the audit says of an attribute. The values are those of the column `finding` in audit.csv."""

    DEPENDS = "depends"
    NOT_FOUND = "not found"
    UNTESTED = "untested"


@dataclass(frozen=True)
class Conclusion:
    """The audits of one arm on one attribute, taken together. A model in a table of predictions has a single run."""

    arm: str
    attribute: str
    runs: Sequence[AttributeAudit]

    @property
    def is_rim(self) -> bool:
        """Return whether the attribute is the images' own rim, and not a column."""
        return self.runs[0].rim is not None

    @property
    def is_a_concern(self) -> bool:
        """Return whether a column was not cleared, or the rim puts the model's score in doubt."""
        return self._is_in_doubt(self.worst) or (not self.is_rim and self.finding != Finding.NOT_FOUND)

    def _is_in_doubt(self, audit: ClassAudit) -> bool:
        """Return whether the attribute gives a class away, or the rim predicts it and the model may rest on that."""
        if not self.is_rim:
            return audit.cost == math.inf or audit.control.gives_away
        model_does_no_better = (audit.figures.auroc or 0) <= audit.control.auroc
        return audit.control.is_a_concern and (audit.cost >= _LEAST_LOSS_TO_THE_RIM or model_does_no_better)

    @cached_property
    def figures(self) -> Figures:
        """Return the mean of each figure over the runs that have it, but the median of the p-values.

        The runs share test images, so an interval is the mean of the runs' ends, and does not shrink with more runs.
        """
        means = _mean_figures([run.figures for run in self.runs])
        return replace(means, pvalue=float(np.median(self.pvalues)) if self.pvalues else None)

    @cached_property
    def classes(self) -> list[ClassAudit]:
        """Return each class's figures as the mean over the runs, with the worst class first."""
        audits_by_label = defaultdict(list)
        for run in self.runs:
            for audit in run.classes:
                audits_by_label[audit.label].append(audit)
        means = [
            replace(
                audits[0],
                figures=_mean_figures([audit.figures for audit in audits]),
                alone_low=mean_of_known(audit.alone_low for audit in audits),
            )
            for audits in audits_by_label.values()
        ]
        return sorted(
            means,
            key=lambda audit: (self._is_in_doubt(audit), not audit.is_rare, audit.cost, audit.control.auroc),
            reverse=True,
        )

    @property
    def worst(self) -> ClassAudit:
        """Return the class whose score is most in doubt. Of two classes, that is the positive one."""
        return self.classes[0]

    @property
    def gives_away(self) -> bool:
        """Return whether the attribute alone all but decides the worst class, so that its score shows nothing."""
        return self._is_in_doubt(self.worst) and (self.worst.cost == math.inf or self.worst.control.gives_away)

    @property
    def cost(self) -> float:
        """Return the AUROC that the worst class loses, for ranking. An attribute that gives it away tops all."""
        return math.inf if self.gives_away else self.worst.cost

    @property
    def importance(self) -> tuple[bool, float]:
        """Return whether this is a concern, and its `cost`. A quiet rim comes after all else."""
        is_quiet_rim = self.is_rim and not self.is_a_concern
        return self.is_a_concern, -math.inf if is_quiet_rim else self.cost

    @cached_property
    def pvalues(self) -> list[float]:
        """Return the p-values of the runs that could be tested, from the least to the greatest."""
        return sorted(run.figures.pvalue for run in self.runs if run.figures.pvalue is not None)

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
        return mode(reasons) if reasons else None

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
        total_counts = np.sum([row.counts for run in self.runs for row in run.subgroups], axis=0)
        image_counts = total_counts / len(self.runs)
        effective_counts = {
            label: count
            for label, count in enumerate(self.effective_images)
            if count is not None and rests_on_few_images(count, image_counts[label])
        }
        return sorted(effective_counts, key=effective_counts.__getitem__)

    @cached_property
    def subgroups(self) -> dict[int, Subgroup]:
        """Return each subgroup's row by its index, as the mean over the runs that have the subgroup."""
        rows_by_index = defaultdict(list)
        for run in self.runs:
            for row in run.subgroups:
                rows_by_index[row.index].append(row)
        return {index: _mean_row(rows_by_index[index]) for index in sorted(rows_by_index)}


@dataclass(frozen=True)
class Audit:
    """The figures and the findings of a study's runs, or of the models in a table of predictions."""

    classes: list[str]
    parts: Mapping[Subject, AttributeAudit]
    comparisons: Sequence[ModelComparison] = ()  # of a table's later models with its first

    @property
    def is_study(self) -> bool:
        """Return whether the parts are of a study's runs."""
        return any(subject.seed is not None for subject in self.parts)

    @cached_property
    def arms(self) -> list[str]:
        """Return the names of a study's arms, with the baseline first, or those of a table's models."""
        names = dict.fromkeys(subject.arm for subject in self.parts)
        return sorted(names, key=lambda name: self.is_study and name != BASELINE.name)

    @cached_property
    def conclusions(self) -> list[Conclusion]:
        """Return a conclusion for each attribute and arm. An attribute takes the place of its largest cost.

        Within it, a table's models are ranked too, and a study's arms keep the order of all its other tables.
        """
        runs_by_names = defaultdict(list)
        for subject, part in self.parts.items():
            runs_by_names[subject.arm, subject.attribute].append(part)
        ranked = [Conclusion(*names, runs) for names, runs in runs_by_names.items()]
        ranked.sort(key=lambda conclusion: (conclusion.cost, not conclusion.is_rim), reverse=True)
        attributes = [conclusion.attribute for conclusion in ranked]
        if self.is_study:
            ranked.sort(key=lambda conclusion: self.arms.index(conclusion.arm))
        return sorted(ranked, key=lambda conclusion: attributes.index(conclusion.attribute))

    def conclusions_on(self, attribute: str) -> list[Conclusion]:
        """Return each arm's conclusion on one attribute, in the order of `arms`."""
        conclusions = [conclusion for conclusion in self.conclusions if conclusion.attribute == attribute]
        return sorted(conclusions, key=lambda conclusion: self.arms.index(conclusion.arm))

    @cached_property
    def judged(self) -> list[Conclusion]:
        """Return the conclusions that get a verdict, with the largest first: a study's baseline's, or every model's."""
        arms = self.arms[:1] if self.is_study else self.arms
        conclusions = [conclusion for conclusion in self.conclusions if conclusion.arm in arms]
        return sorted(conclusions, key=lambda conclusion: conclusion.importance, reverse=True)

    @property
    def columns(self) -> list[str]:
        """Return the attributes' names by their cost, without the rim, whose bins are too many to show one by one."""
        return list(dict.fromkeys(conclusion.attribute for conclusion in self.conclusions if not conclusion.is_rim))

    @property
    def rim(self) -> Conclusion | None:
        """Return the judged conclusion on the images' own rim, if it was scored."""
        return next((conclusion for conclusion in self.judged if conclusion.is_rim), None)

    def title_of(self, conclusion: Conclusion) -> str:
        """Return the attribute's name, and of several classes the worst one, whose figures stand for it in a table."""
        label = conclusion.worst.label
        return conclusion.attribute if label is None else f"{conclusion.attribute} ({self.classes[label]})"

    @property
    def is_one_quiet_line(self) -> bool:
        """Return whether only the rim was audited, and is no concern."""
        return not self.columns and self.rim is not None and not self.rim.is_a_concern


def _mean_figures(by_run: Sequence[Figures]) -> Figures:
    return Figures(*map(mean_of_known, zip(*map(astuple, by_run), strict=True)))


def _mean_row(rows: Sequence[Subgroup]) -> Subgroup:
    """Return the mean of one subgroup's rows, of which each run has one."""
    value = mode(row.value for row in rows)  # the quartiles of a number move a little between runs
    groups = float(np.mean([row.groups for row in rows]))
    counts = np.mean([row.counts for row in rows], axis=0).tolist()
    quantiles = list(map(_mean_of_lists, zip(*(row.quantiles for row in rows), strict=True)))
    rates = map(_mean_of_lists, zip(*(row.rates for row in rows), strict=True))
    return Subgroup(rows[0].index, value, groups, counts, quantiles, *rates)


def _mean_of_lists(lists: Sequence[list[float] | None]) -> list[float] | None:
    """Return the mean of the runs' lists, entry by entry, if at least half of the runs have one."""
    known = [numbers for numbers in lists if numbers]
    if 2 * len(known) < len(lists):
        return None
    return list(np.mean(known, axis=0).tolist())
