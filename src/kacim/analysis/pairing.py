"""Comparing arms with the baseline, pair by pair. A study's report and `kacim compare` both rest on this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple, Self

import numpy as np

from kacim.analysis.verdict import Verdict, verdicts
from kacim.config.arms import Arm
from kacim.results.records import Design, RunRecord, Study
from kacim.scoring.metrics import METRICS, in_a_sentence
from kacim.scoring.paired import PairedDifference, paired_difference

Matrix = list[list[float | None]]


class Pair(NamedTuple):
    """The baseline's run and an arm's run, which tested the same images."""

    baseline: RunRecord
    other: RunRecord


@dataclass(frozen=True)
class MatrixSpread:
    """The mean and deviation over runs of each cell. A row is None where no test set had that class."""

    mean: Matrix
    deviation: Matrix

    @classmethod
    def of(cls, matrices: Sequence[np.ma.MaskedArray]) -> Self:
        stacked = np.ma.stack(matrices)  # (runs, classes, classes)
        return cls(stacked.mean(axis=0).tolist(), stacked.std(axis=0, ddof=1).tolist())


@dataclass(frozen=True)
class Comparison:
    """An arm against the baseline, on the seeds that both finished."""

    arm: Arm
    seeds: list[int]
    metrics: dict[str, PairedDifference]
    auroc_by_seed: dict[int, float]  # the differences in the study's primary metric
    auroc_by_site: dict[str, float | None]  # the same with --leave-out, where the site is the unit of `metrics`
    confusion: MatrixSpread  # of the differences in the confusion rates
    verdict: Verdict


def confusion_rates(record: RunRecord) -> np.ma.MaskedArray:
    """Return a run's confusion matrix with rows that sum to 1. The row of a class with no test images is masked."""
    counts: np.ma.MaskedArray = np.ma.array(record.confusion)
    return counts / counts.sum(axis=1, keepdims=True)


def compare_arms(
    pairs_by_arm: Mapping[Arm, Sequence[Pair]], study: Study, caveat: str | None, baseline_name: str
) -> list[Comparison]:
    """Return each arm's comparison with the baseline.

    The design and the primary metric of `study` decide how the pairs are tested. Each verdict ends with `caveat`.
    """
    differences = {arm: _paired_differences(pairs, study) for arm, pairs in pairs_by_arm.items()}
    primary_differences = {arm.name: by_metric.get(study.primary) for arm, by_metric in differences.items()}
    verdict_of = verdicts(
        primary_differences, study.design == Design.SITES, in_a_sentence(study.primary), baseline_name
    )

    comparisons = []
    for arm, pairs in pairs_by_arm.items():
        confusion_differences = [confusion_rates(pair.other) - confusion_rates(pair.baseline) for pair in pairs]
        verdict = verdict_of[arm.name]
        if caveat:
            verdict = replace(verdict, sentence=f"{verdict.sentence} {caveat}")
        comparison = Comparison(
            arm=arm,
            seeds=[pair.baseline.run.seed for pair in pairs],
            metrics=differences[arm],
            auroc_by_seed=_differences_by_seed(pairs, study.primary),
            auroc_by_site=_differences_by_site(pairs, study.primary),
            confusion=MatrixSpread.of(confusion_differences),
            verdict=verdict,
        )
        comparisons.append(comparison)
    return comparisons


def _paired_differences(pairs: Sequence[Pair], study: Study) -> dict[str, PairedDifference]:
    """Return the tested difference in each metric that at least one pair has."""
    differences_by_unit = _differences_by_site if study.design == Design.SITES else _differences_by_seed
    test_to_train = tested_to_untested([pair.baseline for pair in pairs], study)
    tested = {}
    for metric in METRICS:
        differences = [value for value in differences_by_unit(pairs, metric).values() if value is not None]
        if differences:
            tested[metric] = paired_difference(differences, test_to_train)
    return tested


def tested_to_untested(records: Sequence[RunRecord], study: Study) -> float | None:
    """Return n_test / (N − n_test) for the corrected interval, or None where the seeds don't draw the test sets."""
    if study.design in (Design.FIXED, Design.SITES):
        return None
    images_split: float = study.data.images  # N: those that each seed splits anew
    if study.settings.explore and study.settings.folds:
        return 1 / (study.settings.folds - 1)
    if study.settings.explore:
        images_split *= 1 - study.settings.test_fraction
    n_test = float(np.mean([record.n_test or 0 for record in records]))
    return n_test / (images_split - n_test)


def _differences_by_seed(pairs: Sequence[Pair], metric: str) -> dict[int, float]:
    """Return the arm's value less the baseline's, for each seed on which both have one."""
    differences = {}
    for pair in pairs:
        baseline_value = pair.baseline.metrics.get(metric)
        other_value = pair.other.metrics.get(metric)
        if baseline_value is not None and other_value is not None:
            differences[pair.baseline.run.seed] = other_value - baseline_value
    return differences


def _differences_by_site(pairs: Sequence[Pair], metric: str) -> dict[str, float | None]:
    """Return the mean difference of each left-out site's runs, or None for a site where the metric is undefined."""
    sites = {pair.baseline.left_out for pair in pairs if pair.baseline.left_out is not None}
    means = {}
    for site in sorted(sites):
        pairs_of_site = [pair for pair in pairs if pair.baseline.left_out == site]
        differences = _differences_by_seed(pairs_of_site, metric)
        means[site] = fmean(differences.values()) if differences else None
    return means
