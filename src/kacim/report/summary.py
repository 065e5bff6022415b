"""Every number that a report shows, computed once from the runs' records."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from kacim.audit.findings import Audit
from kacim.config.arms import BASELINE, Arm, Run
from kacim.config.settings import UNSET
from kacim.report.cautions import cautions
from kacim.report.verdict import Verdict, verdicts
from kacim.results.folder import ResultsFolder
from kacim.results.metrics import CLASS_METRICS, METRICS, Predictions, in_a_sentence, scores
from kacim.results.records import DataDescription, RunRecord, Study
from kacim.results.statistics import PairedDifference, paired_difference

Matrix = list[list[float | None]]
Pair = tuple[RunRecord, RunRecord]  # the baseline's run and an arm's, of one seed


@dataclass(frozen=True)
class Spread:
    mean: float
    deviation: float | None


@dataclass(frozen=True)
class MatrixSpread:
    """Over runs, cell by cell. A row is None where no test set had that class."""

    mean: Matrix
    deviation: Matrix


@dataclass(frozen=True)
class ArmSummary:
    arm: Arm
    seeds: list[int]
    metrics: dict[str, Spread]
    by_class: dict[str, dict[str, Spread]]
    confusion: MatrixSpread  # row-normalised
    counts: Matrix  # mean images a run
    seconds: float
    lambdas: list[float]  # a run each
    choices: list[dict[str, object]]  # where the arm is tuned


@dataclass(frozen=True)
class Comparison:
    """An arm against the baseline, on the seeds that both finished."""

    arm: Arm
    seeds: list[int]
    metrics: dict[str, PairedDifference]
    auroc_by_seed: dict[int, float]
    auroc_by_site: dict[str, float | None]  # with --leave-out, where the site is the unit of `metrics`
    confusion: MatrixSpread
    verdict: Verdict


@dataclass(frozen=True)
class Summary:
    data: DataDescription
    settings: dict[str, object]
    primary: str  # the metric of the verdicts, `auroc_by_seed` and `auroc_by_site`
    design: str
    split_kind: str
    arms: list[ArmSummary]
    majority_class: str | None
    majority: dict[str, Spread]  # the metrics of always guessing that class
    comparisons: list[Comparison]
    n_train: float | None  # means over runs
    n_test: float | None
    missing: list[str]
    warnings: list[str]
    environments: list[dict[str, object]]
    audits: Sequence[Audit] = ()  # summary.json has their verdicts

    @property
    def metrics(self) -> list[str]:
        return [name for name in METRICS if METRICS[name].main and any(name in arm.metrics for arm in self.arms)]

    @property
    def diagnostics(self) -> list[str]:
        return [name for name in METRICS if not METRICS[name].main and any(name in arm.metrics for arm in self.arms)]


def summarize(results: ResultsFolder, records: Sequence[RunRecord]) -> Summary:
    study = results.study
    finished = [record for record in records if record.scored]
    missing = sorted(results.planned() - {record.run for record in records}, key=lambda run: (run.seed, run.arm.name))
    by_arm: dict[Arm, list[RunRecord]] = defaultdict(list)
    for record in sorted(finished, key=lambda record: record.run.arm.order):
        by_arm[record.run.arm].append(record)
    pairs = {arm: _pairs(by_arm.get(BASELINE, []), runs) for arm, runs in by_arm.items() if arm != BASELINE}
    pairs = {arm: own for arm, own in pairs.items() if own}

    # Means are over paired runs, so that their difference is the paired one. An arm with no pair shows what it has.
    paired: set[Run] = {record.run for own in pairs.values() for pair in own for record in pair}
    shown = {arm: [record for record in runs if record.run in paired] or runs for arm, runs in by_arm.items()}
    arms = [_arm_summary(arm, runs, results) for arm, runs in shown.items()]
    first = next(iter(shown.values()), [])
    guess = int(np.sum([record.train_counts for record in first], axis=0).argmax()) if first else None
    majority = {} if guess is None else _majority(first, guess, study.data.positive is not None)
    unpaired = [record.run for record in finished if record.run not in paired and pairs]
    beaten = [arm.arm.name for arm in arms if arm.metrics["accuracy"].mean <= majority["accuracy"].mean]
    return Summary(
        data=study.data,
        settings=study.settings | {key: unset for key, unset in UNSET.items() if key not in study.settings},
        primary=study.primary,
        design=study.design,
        split_kind=study.split_kind,
        arms=arms,
        majority_class=None if guess is None else results.classes[guess],
        majority=majority,
        comparisons=_comparisons(pairs, study),
        n_train=float(np.mean([record.n_train or 0 for record in first])) if first else None,
        n_test=float(np.mean([record.n_test or 0 for record in first])) if first else None,
        missing=[str(run) for run in missing],
        warnings=[f"{damage}, and is not used." for damage in sorted(results.damage.values())]
        + cautions(study, records, missing, unpaired, beaten),
        environments=list(
            {repr(record.environment): record.environment for record in records if record.finished}.values()
        ),
    )


def _pairs(baseline: list[RunRecord], runs: list[RunRecord]) -> list[Pair]:
    partners = {(record.run.seed, record.environment["precision"]): record for record in baseline}
    matched = ((partners.get((record.run.seed, record.environment["precision"])), record) for record in runs)
    return [(partner, record) for partner, record in matched if partner]


def _spreads(rows: Sequence[dict[str, float | None]], names: Iterable[str] = METRICS) -> dict[str, Spread]:
    spreads = {}
    for name in names:
        if values := [value for row in rows if (value := row.get(name)) is not None]:
            spreads[name] = Spread(float(np.mean(values)), float(np.std(values, ddof=1)) if len(values) > 1 else None)
    return spreads


def _rates(record: RunRecord) -> np.ma.MaskedArray:
    counts: np.ma.MaskedArray = np.ma.array(record.confusion)
    return counts / counts.sum(1, keepdims=True)  # a division by zero is masked


def _matrix_spread(matrices: Sequence[np.ma.MaskedArray]) -> MatrixSpread:
    stacked = np.ma.stack(matrices)
    return MatrixSpread(stacked.mean(0).tolist(), stacked.std(0, ddof=1).tolist())


def _arm_summary(arm: Arm, runs: list[RunRecord], results: ResultsFolder) -> ArmSummary:
    by_class = zip(*(results.evaluation(record.run).by_class for record in runs), strict=True)
    return ArmSummary(
        arm=arm,
        seeds=[record.run.seed for record in runs],
        metrics=_spreads([record.metrics for record in runs]),
        by_class={name: _spreads(rows, CLASS_METRICS) for name, rows in zip(results.classes, by_class, strict=True)},
        confusion=_matrix_spread([_rates(record) for record in runs]),
        counts=np.mean([record.confusion for record in runs], axis=0).tolist(),
        seconds=float(np.median([record.seconds for record in runs])),
        lambdas=[record.weight for record in runs],
        choices=[record.choice for record in runs if record.choice],
    )


def _majority(runs: list[RunRecord], guess: int, has_positive: bool) -> dict[str, Spread]:
    classes = np.arange(len(runs[0].confusion))
    truths = (np.repeat(classes, np.sum(record.confusion, axis=1)) for record in runs)
    guesses = (Predictions([], [], truth, np.tile(1.0 * (classes == guess), (len(truth), 1))) for truth in truths)
    return _spreads([scores(each, has_positive, main_only=True) for each in guesses])


def _by_seed(pairs: list[Pair], metric: str) -> dict[int, float]:
    values = ((run.run.seed, base.metrics.get(metric), run.metrics.get(metric)) for base, run in pairs)
    return {seed: after - before for seed, before, after in values if before is not None and after is not None}


def _by_site(pairs: list[Pair], metric: str) -> dict[str, float | None]:
    """The mean difference of each site's runs."""
    sites = sorted({base.left_out for base, _ in pairs if base.left_out is not None})
    found = {site: _by_seed([pair for pair in pairs if pair[0].left_out == site], metric) for site in sites}
    return {site: fmean(values.values()) if values else None for site, values in found.items()}


def _images_split(study: Study) -> float | None:
    """N of the corrected interval: the images that each seed splits anew. None where the test sets are given."""
    if study.design in ("fixed", "sites"):
        return None
    return study.data.images * (1 - study.settings["test_fraction"] if study.settings.get("explore") else 1)


def _comparisons(pairs: dict[Arm, list[Pair]], study: Study) -> list[Comparison]:
    differences, images = {}, _images_split(study)
    by_unit = _by_site if study.design == "sites" else _by_seed
    for arm, own in pairs.items():
        n_test = float(np.mean([base.n_test or 0 for base, _ in own]))
        ratio = None if images is None else n_test / (images - n_test)
        by_metric = {name: [each for each in by_unit(own, name).values() if each is not None] for name in METRICS}
        differences[arm] = {name: paired_difference(values, ratio) for name, values in by_metric.items() if values}
    primary = {arm.name: metrics.get(study.primary) for arm, metrics in differences.items()}
    judged = verdicts(primary, study.design == "sites", in_a_sentence(study.primary))
    return [
        Comparison(
            arm=arm,
            seeds=[base.run.seed for base, _ in own],
            metrics=differences[arm],
            auroc_by_seed=_by_seed(own, study.primary),
            auroc_by_site=_by_site(own, study.primary),
            confusion=_matrix_spread([_rates(run) - _rates(base) for base, run in own]),
            verdict=judged[arm.name],
        )
        for arm, own in pairs.items()
    ]
