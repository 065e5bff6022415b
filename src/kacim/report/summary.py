"""Every number that a report shows, computed once from the runs' records."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from kacim.audit.findings import Audit
from kacim.config.arms import BASELINE, Arm, Run
from kacim.config.settings import UNSET
from kacim.plumbing.errors import short_list
from kacim.report.balance import few_images_caveat
from kacim.report.cautions import list_of_runs, notes_on, warnings_on
from kacim.report.controls import Leak
from kacim.report.pairing import Comparison, Matrix, MatrixSpread, Pair, compare_arms, confusion_rates
from kacim.results.folder import ResultsFolder
from kacim.results.metrics import CLASS_METRICS, METRICS, Predictions, scores
from kacim.results.records import DataDescription, RunRecord
from kacim.results.subgroup_aurocs import auroc_interval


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
    auroc_interval: tuple[float, float] | None  # on a fixed test set: the 95% interval over its images

    def images_tested(self, label: int) -> float:
        """Return the mean number of a class's images in a run's test set."""
        return sum(count or 0 for count in self.counts[label])


@dataclass(frozen=True)
class Summary:
    """A study's results, from which the page, the terminal's tables, the LaTeX and summary.json are all made."""

    data: DataDescription
    settings: dict[str, object]
    primary: str  # the metric of the verdicts, `auroc_by_seed` and `auroc_by_site`
    design: str
    split_kind: str
    arms: list[ArmSummary]
    majority_class: str | None
    majority: dict[str, Spread]  # the metrics of always guessing that class
    comparisons: list[Comparison]
    n_train: float | None  # This and the next are means over runs.
    n_test: float | None
    missing: list[str]  # the runs that were planned and have no record
    warnings: list[str]  # what the reader should act on
    notes: list[str]  # plain facts about the data and the study
    environments: list[dict[str, object]]
    audits: Sequence[Audit] = ()  # summary.json has their verdicts
    leak: Leak | None = None  # if test images have copies on the training side; its warning is among the others

    @property
    def baseline_only(self) -> bool:
        """Whether the baseline alone has scores, so that the report is about a classifier and compares nothing."""
        return [shown.arm for shown in self.arms] == [BASELINE]

    @property
    def metrics(self) -> list[str]:
        """The metrics of the report's first table."""
        return [name for name in self._defined_metrics() if METRICS[name].main]

    @property
    def diagnostics(self) -> list[str]:
        """The metrics of the report's second table."""
        return [name for name in self._defined_metrics() if not METRICS[name].main]

    def _defined_metrics(self) -> list[str]:
        return [name for name in METRICS if any(name in arm.metrics for arm in self.arms)]


def summarize(results: ResultsFolder, records: Sequence[RunRecord]) -> Summary:
    """Return the summary of a folder's runs, of which `records` are the records."""
    study = results.study
    scored = [record for record in records if record.scored]
    records_by_arm = group_by_arm(scored)
    pairs_by_arm = _pair_with_baseline(records_by_arm)
    paired_runs = _runs_in(pairs_by_arm)
    unpaired = [record.run for record in scored if record.run not in paired_runs] if pairs_by_arm else []

    # Means are over paired runs, so that their difference is the paired one. An arm with no pair shows what it has.
    shown_by_arm = {}
    for arm, arm_records in records_by_arm.items():
        paired_records = [record for record in arm_records if record.run in paired_runs]
        shown_by_arm[arm] = paired_records or arm_records
    arms = [summarize_arm(arm, shown, results) for arm, shown in shown_by_arm.items()]

    # The arms share their splits, so the first arm's runs tell the sizes and the classes of the sides.
    first_records = next(iter(shown_by_arm.values()), [])
    majority_class, majority = majority_guess(first_records, study.data)

    caveat = None
    if pairs_by_arm and study.settings.get("nuisance"):
        caveat = few_images_caveat(results, first_records)

    warnings = list(warnings_on(results, records))
    if unpaired:
        warnings.append(f"Runs with no partner of their seed and precision are not compared: {list_of_runs(unpaired)}.")
    beaten = [arm.arm.name for arm in arms if arm.metrics["accuracy"].mean <= majority["accuracy"].mean]
    if beaten:
        warnings.append(f"No more accurate than always guessing the majority class: {short_list(beaten)}.")

    unset_settings = {key: default for key, default in UNSET.items() if key not in study.settings}
    return Summary(
        data=study.data,
        settings=study.settings | unset_settings,
        primary=study.primary,
        design=study.design,
        split_kind=study.split_kind,
        arms=arms,
        majority_class=majority_class,
        majority=majority,
        comparisons=compare_arms(pairs_by_arm, study, caveat),
        n_train=_mean_count([record.n_train for record in first_records]),
        n_test=_mean_count([record.n_test for record in first_records]),
        missing=[str(run) for run in results.missing(records)],
        warnings=warnings,
        notes=list(notes_on(study, records)),
        environments=_distinct_environments(records),
    )


def group_by_arm(records: Iterable[RunRecord]) -> dict[Arm, list[RunRecord]]:
    """Return each arm's records, with the arms in the order in which a report shows them."""
    records_by_arm = defaultdict(list)
    for record in sorted(records, key=lambda record: record.run.arm.order):
        records_by_arm[record.run.arm].append(record)
    return dict(records_by_arm)


def _pair_with_baseline(records_by_arm: Mapping[Arm, list[RunRecord]]) -> dict[Arm, list[Pair]]:
    """Pair each run with the baseline's run of the same seed and precision. An arm with no pair is left out."""

    def seed_and_precision(record: RunRecord) -> tuple[int, str]:
        return record.run.seed, record.environment["precision"]

    baselines = {seed_and_precision(record): record for record in records_by_arm.get(BASELINE, [])}
    pairs_by_arm = defaultdict(list)
    for arm, records in records_by_arm.items():
        if arm == BASELINE:
            continue
        for record in records:
            baseline = baselines.get(seed_and_precision(record))
            if baseline is not None:
                pairs_by_arm[arm].append(Pair(baseline, record))
    return dict(pairs_by_arm)


def _runs_in(pairs_by_arm: Mapping[Arm, list[Pair]]) -> set[Run]:
    runs: set[Run] = set()
    for pairs in pairs_by_arm.values():
        for pair in pairs:
            runs.update((pair.baseline.run, pair.other.run))
    return runs


def summarize_arm(arm: Arm, records: Sequence[RunRecord], results: ResultsFolder) -> ArmSummary:
    """Return the summary of some of an arm's runs, which are in `results`."""
    evaluations = [results.evaluation(record.run) for record in records]
    by_class = {}
    for label, name in enumerate(results.classes):
        by_class[name] = _spreads([evaluation.by_class[label] for evaluation in evaluations], CLASS_METRICS)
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
        auroc_interval=_mean_auroc_interval(records, results) if results.study.design == "fixed" else None,
    )


def _mean_auroc_interval(records: Sequence[RunRecord], results: ResultsFolder) -> tuple[float, float] | None:
    """Return the mean of the ends of the runs' intervals. The runs share their images, so more don't narrow it."""
    intervals = []
    for record in records:
        predictions = results.predictions(record.run)
        bounds = auroc_interval(predictions.truth, predictions.probabilities, predictions.groups)
        if bounds is not None:
            intervals.append(bounds)
    if not intervals:
        return None
    low, high = np.mean(intervals, axis=0)
    return float(low), float(high)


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


def majority_guess(records: Sequence[RunRecord], data: DataDescription) -> tuple[str | None, dict[str, Spread]]:
    """Return the class with the most training images, and the scores of always guessing it on the runs' test sets."""
    if not records:
        return None, {}
    train_counts = np.sum([record.train_counts for record in records], axis=0)
    majority_label = int(train_counts.argmax())

    labels = np.arange(len(data.classes))
    scores_by_run = []
    for record in records:
        test_counts = np.sum(record.confusion, axis=1)
        truth = np.repeat(labels, test_counts)
        probabilities = np.zeros((len(truth), len(labels)))
        probabilities[:, majority_label] = 1
        guesses = Predictions([], [], truth, probabilities)
        scores_by_run.append(scores(guesses, has_positive=data.positive is not None, main_only=True))
    return list(data.classes)[majority_label], _spreads(scores_by_run, METRICS)


def _mean_count(counts: Sequence[int | None]) -> float | None:
    if not counts:
        return None
    return float(np.mean([count or 0 for count in counts]))


def _distinct_environments(records: Sequence[RunRecord]) -> list[dict[str, object]]:
    """Return the hardware and versions that the finished runs had, each once."""
    environments = []
    for record in records:
        if record.finished and record.environment not in environments:
            environments.append(record.environment)
    return environments
