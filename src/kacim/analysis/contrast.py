"""Arms beside a baseline, on the runs that can be paired: the core of a summary and of a comparison of studies."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from kacim.analysis.audits import StoredAttributes
from kacim.analysis.pairing import (
    Comparison,
    Matrix,
    MatrixSpread,
    Pair,
    compare_arms,
    confusion_rates,
    tested_to_untested,
)
from kacim.analysis.verdict import baseline_at_chance
from kacim.config.arms import Arm
from kacim.plumbing.errors import short_list
from kacim.results.folder import ResultsFolder
from kacim.results.records import Design, RunRecord, Study
from kacim.scoring.aurocs import CHANCE, effective_images, rests_on_few_images
from kacim.scoring.intervals import mean_of_known
from kacim.scoring.metrics import CLASS_METRICS, METRICS, metric_values
from kacim.scoring.paired import paired_difference
from kacim.scoring.predictions import Predictions
from kacim.tables.spelling import text_key


class ArmRuns(NamedTuple):
    """The scored runs of one arm, and the folder that holds them."""

    results: ResultsFolder
    records: list[RunRecord]


@dataclass(frozen=True)
class Spread:
    """A score's mean and standard deviation over runs. A single run has no deviation."""

    mean: float
    deviation: float | None


@dataclass(frozen=True)
class ArmSummary:
    """An arm's scores over its runs."""

    arm: Arm
    seeds: list[int]
    metrics: dict[str, Spread]
    by_class: dict[str, dict[str, Spread]]  # class → metric → its spread
    confusion: MatrixSpread  # of rates, so that each row sums to 1
    counts: Matrix  # the confusion matrix in images, as a mean over runs
    seconds: float  # the median of a run
    lambdas: list[float]  # one for each run
    choices: list[dict[str, object]]  # what each run chose, where the arm is tuned
    auroc_interval: tuple[float, float] | None  # the 95% interval of the mean, over images or over left-out sites
    beats_chance: bool  # whether the interval over images lies above an AUROC of one half

    def images_tested(self, label: int) -> float:
        """Return the mean number of a class's images in a run's test set."""
        return sum(count or 0 for count in self.counts[label])


@dataclass(frozen=True)
class Contrast:
    """Each arm's scores, and its paired differences from the baseline, which is the first arm if it has a run."""

    study: Study  # its design and its primary metric decide how the pairs are tested
    arms: list[ArmSummary]
    comparisons: list[Comparison]
    # The arms share their splits, so the first arm's runs tell the rest. The counts are means over those.
    majority_class: str | None
    majority: dict[str, Spread]  # the metrics of always guessing that class
    n_train: float | None
    n_test: float | None

    def metrics(self, main: bool = True) -> list[str]:
        """Return the main metrics that any arm has, or the others."""
        defined = {name for arm in self.arms for name in arm.metrics}
        return [name for name, metric in METRICS.items() if name in defined and metric.main == main]


def runs_by_arm(results: ResultsFolder, records: Iterable[RunRecord]) -> dict[Arm, ArmRuns]:
    """Return each arm's scored runs, with the arms in the order in which a report shows them."""
    runs: dict[Arm, ArmRuns] = defaultdict(lambda: ArmRuns(results, []))
    for record in sorted(records, key=lambda record: record.run.arm.order):
        if record.scored:
            runs[record.run.arm].records.append(record)
    return dict(runs)


def contrast_arms(study: Study, runs: Mapping[Arm, ArmRuns], baseline: Arm, is_one_study: bool) -> Contrast:
    """Pair each run with the baseline's run of its seed, and sum up the pairs.

    Within one study, a pair must share its precision too. Between studies, that may be the very thing compared.
    """

    def key(record: RunRecord) -> tuple[int, str | None]:
        return record.run.seed, record.environment["precision"] if is_one_study else None

    baselines = {key(record): record for record in runs[baseline].records} if baseline in runs else {}
    pairs_by_arm = {}
    for arm, (_, records) in runs.items():
        pairs = [Pair(baselines[key(record)], record) for record in records if key(record) in baselines]
        if pairs and arm != baseline:
            pairs_by_arm[arm] = pairs

    # Means are over paired runs, so that their difference is the paired one. An arm with no pair shows what it has.
    paired_keys = {key(pair.other) for pairs in pairs_by_arm.values() for pair in pairs}
    shown = {
        arm: ArmRuns(results, [record for record in records if key(record) in paired_keys] or records)
        for arm, (results, records) in runs.items()
    }
    if not shown:
        return Contrast(study, [], [], None, {}, None, None)
    first = next(iter(shown.values()))
    caveat = _few_images_caveat(first, study.settings.nuisance) if pairs_by_arm and study.settings.nuisance else None
    arms = [_summarize_arm(arm, *arm_runs) for arm, arm_runs in shown.items()]
    comparisons = compare_arms(pairs_by_arm, study, caveat, "the baseline" if is_one_study else baseline.name)
    if is_one_study and "auroc" in arms[0].metrics and not arms[0].beats_chance:
        comparisons = [replace(pairs, verdict=baseline_at_chance(pairs.arm.name)) for pairs in comparisons]
    return Contrast(
        study,
        arms,
        comparisons,
        *_majority_guess(first.records, study),
        n_train=mean_of_known(record.n_train for record in first.records),
        n_test=mean_of_known(record.n_test for record in first.records),
    )


def _summarize_arm(arm: Arm, results: ResultsFolder, records: Sequence[RunRecord]) -> ArmSummary:
    evaluations = [results.evaluation(record.run) for record in records]
    by_class = {}
    for label, name in enumerate(results.classes):
        by_class[name] = _spreads([evaluation.by_class[label] for evaluation in evaluations], CLASS_METRICS)
    over_images = _interval_over_images(records, results)
    lowest_auroc, _ = over_images or (mean_of_known(record.metrics["auroc"] for record in records), None)
    return ArmSummary(
        arm=arm,
        seeds=[record.run.seed for record in records],
        metrics=_spreads([record.metrics for record in records], METRICS),
        by_class=by_class,
        confusion=MatrixSpread.of([confusion_rates(record) for record in records]),
        counts=np.mean([record.confusion for record in records], axis=0).tolist(),
        seconds=float(np.median([record.seconds for record in records])),
        lambdas=[record.weight for record in records],
        choices=[record.choice for record in records if record.choice],
        auroc_interval=_interval_over_sites(records) if results.study.design == Design.SITES else over_images,
        beats_chance=(lowest_auroc or 0) > CHANCE,
    )


def _interval_over_images(records: Sequence[RunRecord], results: ResultsFolder) -> tuple[float, float] | None:
    """Return the 95% interval of the runs' mean AUROC. It is as wide as that of one run, on average.

    Only where the runs test small and different parts of the images is it narrower, by Nadeau and Bengio's factor.
    """
    evaluations = [results.evaluation(record.run) for record in records]
    by_run = [(found.scores["auroc"], *found.auroc_interval) for found in evaluations if found.auroc_interval]
    if not by_run:
        return None
    auroc, low, high = np.mean(np.array(by_run, float), axis=0).tolist()
    share = tested_to_untested(records, results.study)
    factor = 1 if share is None else min(1, math.sqrt(1 / len(by_run) + share))
    return auroc - factor * (auroc - low), auroc + factor * (high - auroc)


def _interval_over_sites(records: Sequence[RunRecord]) -> tuple[float, float] | None:
    """Return Student's 95% interval of the left-out sites' mean AUROC, which needs two sites with an AUROC."""
    aurocs = pd.Series([record.metrics["auroc"] for record in records], dtype=float)
    by_site = aurocs.groupby([record.left_out for record in records]).mean().dropna()
    bounds = paired_difference(list(by_site), None).plain_interval if len(by_site) > 1 else None
    return bounds and (max(0, bounds[0]), min(1, bounds[1]))


def _spreads(scores_by_run: Sequence[Mapping[str, float | None]], names: Iterable[str]) -> dict[str, Spread]:
    """Return the spread of each named score over the runs that have it. A score that no run has is left out."""
    spreads = {}
    for name in names:
        values = [run_scores.get(name) for run_scores in scores_by_run]
        known = [value for value in values if value is not None]
        if known:
            deviation = float(np.std(known, ddof=1)) if len(known) > 1 else None
            spreads[name] = Spread(float(np.mean(known)), deviation)
    return spreads


def _majority_guess(records: Sequence[RunRecord], study: Study) -> tuple[str, dict[str, Spread]]:
    """Return the class with the most training images, and the scores of always guessing it on the runs' test sets."""
    majority_label = np.sum([record.train_counts for record in records], axis=0).argmax()
    labels = np.arange(len(study.data.classes))
    scores_by_run = []
    for record in records:
        truth = np.repeat(labels, np.sum(record.confusion, axis=1))
        guesses = Predictions(truth, np.tile(labels == majority_label, (len(truth), 1)).astype(float))
        scores_by_run.append(metric_values(guesses, has_positive=study.data.positive is not None, main_only=True))
    return list(study.data.classes)[majority_label], _spreads(scores_by_run, METRICS)


def _few_images_caveat(runs: ArmRuns, nuisance: str) -> str | None:
    """Return the sentence that a verdict on these runs' balanced AUROC must end with, or None if it needs none.

    Its weights make the label independent of the nuisance, so a class's few images at one site can carry much of it.
    """
    # Predictions don't hold the nuisance, but a study always audits it, unless `kacim report` has been told not to.
    stored = StoredAttributes.read(runs.results)
    attribute = next((attribute for name, attribute in stored.attributes.items() if text_key(name) == nuisance), None)
    effective_by_run = []
    for record in runs.records:
        predictions = runs.results.predictions(record.run)
        rows = stored.rows_of(predictions)
        if attribute is not None and rows is not None:
            effective_by_run.append(effective_images(predictions, attribute[rows].subgroups().indices))
    if not effective_by_run:
        return f"Whether the balanced AUROC rests on a few images is unknown, as {nuisance} is not audited."

    test_counts = np.mean([np.sum(record.confusion, axis=1) for record in runs.records], axis=0)  # (classes,)
    effective_counts = map(mean_of_known, zip(*effective_by_run, strict=True))
    phrases = [
        f"{effective_count:.0f} of the {test_count:.0f} test images of {name}"
        for name, effective_count, test_count in zip(runs.results.classes, effective_counts, test_counts, strict=True)
        if rests_on_few_images(effective_count, test_count)
    ]
    if not phrases:
        return None
    return f"Take care: the balanced AUROC rests on a few images, in effect on {short_list(phrases, most=3)}."
