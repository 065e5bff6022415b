"""The audit's checks, whose figures are in docs/methods/audit.md.

audit_checks.py coverage            how often the intervals cover the truth, in simulated samples
audit_checks.py few-patients        what the audit says of a strong shortcut in a few patients
audit_checks.py rows                the time and memory of `kacim audit` on 100,000 rows
audit_checks.py bootstrap OUT       the intervals' widths against a bootstrap's, on an audited study
audit_checks.py false-alarms OUT    how many random attributes are flagged, on a study's first run
audit_checks.py study OUT           the time to audit all of an audited study's runs again, with its report
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import machine
import numpy as np
import pandas as pd
from scipy import stats

from kacim.analysis.audits import StoredAttributes
from kacim.audit.auditing import audit_models
from kacim.audit.conclusions import Finding
from kacim.results.folder import ResultsFolder
from kacim.scoring.aurocs import effective_images, pooled_estimate, rests_on_few_images, subgroup_estimates
from kacim.scoring.intervals import Estimate, difference, interval
from kacim.scoring.paired import LEVEL
from kacim.scoring.predictions import Predictions
from kacim.tables.attributes import Attribute

SAMPLES = 1000
AUROCS = ("pooled", "within", "balanced")

# In the simulation, an image's score for a class is normal with variance 1. Its mean is its site's shift, plus its
# site's signal if the image is of that class. These tables have the shares of patients, (sites, classes).
TWO_CLASSES = np.array([[0.32, 0.08], [0.21, 0.14], [0.10, 0.15]])
THREE_CLASSES = np.array([[0.22, 0.10, 0.08], [0.10, 0.15, 0.10], [0.07, 0.08, 0.10]])
SHIFTS = np.array([0.0, 0.5, 1.0])
SIGNALS = np.array([1.4, 1.0, 1.2])


def three_aurocs(truth: np.ndarray, scores: np.ndarray, subgroups: np.ndarray) -> list[Estimate]:
    """Return the pooled, within and balanced AUROCs."""
    predictions = Predictions(truth, scores)
    aurocs = subgroup_estimates(predictions, subgroups)
    return [pooled_estimate(predictions), aurocs.within, aurocs.balanced]


def finding_on(predictions: Predictions, attribute: Attribute) -> Finding:
    (conclusion,) = audit_models({"model": predictions}, {"attribute": attribute}).conclusions
    return conclusion.finding


def true_aurocs(shares: np.ndarray) -> np.ndarray:
    """Return the three AUROCs of the simulated population, in closed form."""
    # Row s and column t are of site s's positives against site t's negatives.
    aurocs = stats.norm.cdf(np.subtract.outer(SHIFTS + SIGNALS, SHIFTS) / np.sqrt(2))
    site_shares = shares.sum(axis=1)
    class_count = shares.shape[1]
    by_class = []
    for label in [1] if class_count == 2 else range(class_count):
        pairs = np.outer(shares[:, label], site_shares - shares[:, label])
        pooled = np.average(aurocs, weights=pairs)
        within = np.average(aurocs.diagonal(), weights=pairs.diagonal())
        by_class.append([pooled, within, site_shares @ aurocs @ site_shares])
    return np.mean(by_class, axis=0)


def simulated_sample(
    generator: np.random.Generator, shares: np.ndarray, patients: int, mixed_labels: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[np.ndarray]]:
    """Return the truth, the sites, the groups and two equally good models. A patient has one to five images."""
    class_count = shares.shape[1]
    groups = np.repeat(np.arange(patients), generator.integers(1, 6, patients))
    sites = generator.choice(len(shares), patients, p=shares.sum(axis=1))[groups]
    draws = generator.random(len(groups)) if mixed_labels else generator.random(patients)[groups]
    class_limits = np.cumsum(shares / shares.sum(axis=1, keepdims=True), axis=1)
    truth = (draws[:, None] > class_limits[sites]).sum(axis=1)

    # Half of the variance is the patient's, and half of each part is shared by the two models.
    def noise() -> np.ndarray:
        of_patients = generator.normal(size=(patients, class_count))[groups]
        return (of_patients + generator.normal(size=of_patients.shape)) / 2

    shared = SHIFTS[sites, None] + SIGNALS[sites, None] * np.eye(class_count)[truth] + noise()
    return truth, sites, groups, [shared + noise(), shared + noise()]


def coverage() -> None:
    """Print how often each interval covers the truth, and how often two equally good models are told apart."""
    machine.header("sample", *(f"{name} covers" for name in AUROCS), *(f"{name} told apart" for name in AUROCS))
    scenarios = {
        "150 patients": (TWO_CLASSES, 150, False),
        "500 patients": (TWO_CLASSES, 500, False),
        "150 patients, with a label for each image": (TWO_CLASSES, 150, True),
        "300 patients, three classes": (THREE_CLASSES, 300, False),
    }
    for title, (shares, patients, mixed_labels) in scenarios.items():
        generator = np.random.default_rng(0)
        true_values = true_aurocs(shares)
        covered = []
        told_apart = []
        for _ in range(SAMPLES):
            truth, sites, groups, models = simulated_sample(generator, shares, patients, mixed_labels)
            first, second = (three_aurocs(truth, scores, sites) for scores in models)
            lows, highs = np.transpose([interval(estimate, groups) for estimate in first])
            covered.append((lows <= true_values) & (true_values <= highs))
            told_apart.append([difference(*pair, groups).pvalue <= LEVEL for pair in zip(second, first, strict=True)])
        rates = [*np.mean(covered, axis=0), *np.mean(told_apart, axis=0)]
        machine.row([title, *(f"{rate:.1%}" for rate in rates)])


def few_patients(samples: int = 25) -> None:
    """Print the findings where a patient's site moves the score by four deviations, and patients have 20 images."""
    machine.header("patients", "labels", *Finding)
    generator = np.random.default_rng(0)
    for patients in (6, 10, 14, 20, 30):
        groups = np.repeat(np.arange(patients), 20)
        for mixed_labels in (False, True):
            findings: Counter[Finding] = Counter()
            for _ in range(samples):
                truth = generator.integers(2, size=len(groups)) if mixed_labels else groups % 2
                sites = generator.permutation(patients)[groups] % 2
                scores = truth + 4 * sites + generator.normal(size=len(groups))
                predictions = Predictions(truth, np.column_stack([-scores, scores]), groups=groups)
                findings[finding_on(predictions, Attribute(sites, ["a", "b"]))] += 1
            labels = "by image" if mixed_labels else "by patient"
            machine.row([patients, labels, *(findings[finding] for finding in Finding)])


def bootstrap(results: ResultsFolder, runs: int = 5) -> None:
    """Print the range of the intervals' widths over those of a bootstrap by group, in the baseline's first runs."""
    stored = StoredAttributes.read(results)
    baseline_runs = [record.run for record in results.records() if record.run.arm.name == "baseline"]
    ratios = defaultdict(list)
    for run in baseline_runs[:runs]:
        predictions = results.predictions(run)
        rows = stored.rows_of(predictions)
        image_counts = np.bincount(predictions.truth)
        for name, attribute in stored.attributes.items():
            subgroups = attribute[rows].subgroups().indices
            effective_counts = effective_images(predictions, subgroups)
            warns = any(map(rests_on_few_images, effective_counts, image_counts))
            pooled, within, balanced = width_ratios(predictions, subgroups)
            ratios[name, "pooled"].append(pooled)
            ratios[name, "within"].append(within)
            ratios[name, "balanced, with the warning" if warns else "balanced"].append(balanced)

    machine.header("attribute", "AUROC", "runs", "least ratio", "greatest ratio")
    for (name, figure), values in ratios.items():
        machine.row([name, figure, len(values), f"{min(values):.2f}", f"{max(values):.2f}"])


def width_ratios(predictions: Predictions, subgroups: np.ndarray) -> np.ndarray:
    """Return the widths of the three intervals, each over that of the percentile bootstrap by group."""
    truth = predictions.truth
    scores = predictions.scores
    groups = predictions.group_indices
    group_count = groups.max() + 1
    generator = np.random.default_rng(0)
    resampled = []
    for _ in range(SAMPLES):
        times_drawn = np.bincount(generator.integers(group_count, size=group_count), minlength=group_count)
        rows = np.repeat(np.arange(len(truth)), times_drawn[groups])
        resampled.append([estimate.value for estimate in three_aurocs(truth[rows], scores[rows], subgroups[rows])])
    lows, highs = np.quantile(resampled, [0.025, 0.975], axis=0)
    widths = [np.ptp(interval(estimate, groups)) for estimate in three_aurocs(truth, scores, subgroups)]
    return widths / (highs - lows)


def false_alarms(results: ResultsFolder) -> None:
    """Print the findings on random attributes, each constant within a lesion: numbers, or 2 to 5 unequal classes."""
    predictions = results.predictions(results.records()[0].run)
    groups = predictions.group_indices
    group_count = groups.max() + 1
    generator = np.random.default_rng(0)
    findings: Counter[str] = Counter()
    for number in range(SAMPLES):
        if number % 3 == 0:
            attribute = Attribute(generator.normal(size=group_count)[groups], None)
        else:
            shares = generator.dirichlet([2] * (2 + number % 4))
            attribute = Attribute(generator.choice(len(shares), group_count, p=shares)[groups], list("abcde"))
        findings[finding_on(predictions, attribute).value] += 1
    print(f"The findings on {SAMPLES} random attributes: {dict(findings)}.")


def many_rows(rows: int = 100_000) -> None:
    """Print what `kacim audit` takes on a large table, with three ordinary attributes and with one of 1000 values."""
    generator = np.random.default_rng(0)
    patients = generator.integers(rows // 2, size=rows)
    value_counts = {"truth": 2, "site": 12, "age": 90, "sex": 2, "clinic": 1000}
    table = pd.DataFrame({name: generator.integers(count, size=rows)[patients] for name, count in value_counts.items()})
    table["patient"] = patients
    table["clinic"] = "clinic " + table["clinic"].astype(str)
    table["score"] = 1 / (1 + np.exp(1 - table["truth"] - table["site"] / 12 - generator.normal(size=rows)))
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(Path(folder, "a.csv"), index=False)
        for attributes in ("site age sex", "clinic"):
            run_kacim(f"audit a.csv --truth truth --score score --groups patient --attributes {attributes}", folder)


def study(path: Path) -> None:
    """Print what it takes to audit a copy of the study again. Set PYTHONPATH to time another version's code."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(path, Path(folder, "study"), ignore=shutil.ignore_patterns("audit.json"))
        run_kacim("report study", folder)


def run_kacim(arguments: str, folder: str) -> None:
    """Run a command on one thread, and print its time and its peak memory."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "kacim", *arguments.split()]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    process = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)  # unlike `process.wait`, it gives this process's own resources
    if status:
        raise SystemExit(f"kacim {arguments} failed.")
    print(
        f"kacim {arguments}: {time.perf_counter() - start:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} s of CPU, "
        f"and {usage.ru_maxrss * 1024 / 1e9:.2f} GB."
    )


def main() -> None:
    """Run the check that the arguments name."""
    plain_checks = {"coverage": coverage, "few-patients": few_patients, "rows": many_rows}
    checks_of_results = {"bootstrap": bootstrap, "false-alarms": false_alarms}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("check", choices=[*plain_checks, *checks_of_results, "study"])
    parser.add_argument("folder", nargs="?", type=Path, metavar="OUT")
    args = parser.parse_args()
    print(machine.describe())
    if args.check in plain_checks:
        plain_checks[args.check]()
    elif args.folder is None:
        parser.error(f"{args.check} needs a results folder")
    elif args.check == "study":
        study(args.folder)
    else:
        checks_of_results[args.check](ResultsFolder.open(args.folder))


if __name__ == "__main__":
    main()
