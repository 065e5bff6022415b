"""The report's tables as text, which the terminal, the page and LaTeX each draw in their own way."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from kacim.analysis.comparison import FolderComparison
from kacim.analysis.contrast import ArmSummary, Contrast, Spread
from kacim.analysis.summary import Summary
from kacim.plumbing.errors import short_list
from kacim.plumbing.formats import NONE, interval, p_value, percent, percent_interval, points
from kacim.results.records import Design
from kacim.scoring.metrics import CLASS_METRICS, METRICS, class_scores, in_a_sentence, metric_values
from kacim.scoring.predictions import Predictions

MOST_CLASSES_SPELT_OUT = 10  # With more, a confusion matrix is too wide for a table.
MOST_CLASSES_WITH_DEVIATIONS = 3  # With more, its cells have room for the mean alone.
_MOST_ARMS_WITH_ALL_METRICS = 2
_MOST_SEEDS_NAMED = 20


@dataclass(frozen=True)
class Grid:
    """A table whose cells are already text."""

    caption: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1  # These come first, and the rest hold numbers.


def main_grids(summary: Contrast) -> list[Grid]:
    """Return the tables that the terminal prints, and that tables.tex begins with."""
    if not summary.arms:
        return []
    grids = []
    if len(summary.study.data.classes) <= MOST_CLASSES_SPELT_OUT:
        grids.append(confusion_grid(summary))
    grids.append(metrics_grid(summary))
    grids.append(diagnostics_grid(summary))
    return grids + comparison_grids(summary)


def comparison_grids(summary: Contrast) -> list[Grid]:
    """Return the tables of the arms' differences from the baseline."""
    if not summary.comparisons:
        return []
    if summary.study.design == Design.SITES:
        return [sites_grid(summary), differences_grid(summary)]
    return [differences_grid(summary)]


def confusion_grid(summary: Contrast) -> Grid:
    """Return the arms' mean confusion matrices, one under the other."""
    classes = list(summary.study.data.classes)
    rows = []
    for arm in summary.arms:
        for name, means, deviations in zip(classes, arm.confusion.mean, arm.confusion.deviation, strict=True):
            if len(classes) <= MOST_CLASSES_WITH_DEVIATIONS:
                cells = [percent(mean, deviation) for mean, deviation in zip(means, deviations, strict=True)]
            else:
                cells = [percent(mean) for mean in means]
            rows.append([arm.arm.name, name, *cells])
    caption = "Mean confusion matrices: the percentage of each true class that got each prediction."
    return Grid(caption, ["Arm", "True class", *classes], rows, text_columns=2)


def metrics_grid(summary: Contrast) -> Grid:
    """Return each arm's main scores, above those of guessing the majority class."""
    metrics = summary.metrics()
    rows = [[arm.arm.name, str(len(arm.seeds)), *_spread_cells(arm.metrics, metrics)] for arm in summary.arms]
    majority_means = {name: Spread(spread.mean, None) for name, spread in summary.majority.items()}
    rows.append([f"always {summary.majority_class}", NONE, *_spread_cells(majority_means, metrics)])
    caption = "Test scores in percent, mean ± deviation over runs. The last row always guesses the majority class."
    caption += _which_are_better_lower(metrics)
    grid = Grid(caption, ["Arm", "Runs", *_titles(metrics)], rows)
    if any(arm.auroc_interval for arm in summary.arms):
        return _with_auroc_intervals(grid, summary.arms)
    return grid


def _with_auroc_intervals(grid: Grid, arms: Sequence[ArmSummary]) -> Grid:
    """Return the table of main scores with a column after the AUROC's, for its interval over images."""
    place = grid.header.index(METRICS["auroc"].title) + 1
    header = [*grid.header[:place], "95% interval", *grid.header[place:]]
    cells = [percent_interval(arm.auroc_interval) for arm in arms]
    cells.append(NONE)  # for the majority class's row
    rows = [[*row[:place], cell, *row[place:]] for row, cell in zip(grid.rows, cells, strict=True)]
    caption = f"{grid.caption} A deviation shows only the luck of the seed. The interval is that of the mean AUROC."
    return Grid(caption, header, rows)


def diagnostics_grid(summary: Contrast) -> Grid:
    """Return each arm's other scores."""
    metrics = summary.metrics(main=False)
    rows = [[arm.arm.name, *_spread_cells(arm.metrics, metrics)] for arm in summary.arms]
    caption = "Other scores, × 100."
    if "sensitivity_at_90" in metrics:
        caption += " No shift of threshold can flatter the sensitivity at a fixed specificity."
    caption += _which_are_better_lower(metrics)
    return Grid(caption, ["Arm", *_titles(metrics)], rows)


def _which_are_better_lower(metrics: Iterable[str]) -> str:
    """Return the end of a caption that names those of the metrics in which lower is better, if there are any."""
    titles = _titles(name for name in metrics if METRICS[name].lower_is_better)
    return f" Lower is better in: {', '.join(titles)}." if titles else ""


def _titles(metrics: Iterable[str]) -> list[str]:
    return [METRICS[name].title for name in metrics]


def _spread_cells(spreads: Mapping[str, Spread], names: Iterable[str]) -> list[str]:
    """Return a cell for each named score, such as "88.3 ± 0.4"."""
    return [percent(spreads[name].mean, spreads[name].deviation) if name in spreads else NONE for name in names]


def differences_grid(summary: Contrast, whole: bool = False) -> Grid:
    """Return each arm's paired differences from the baseline. With `whole`, every metric has a row."""
    is_corrected = summary.study.design not in (Design.FIXED, Design.SITES)
    has_holm = len(summary.comparisons) > 1
    header = ["Arm", "Metric", "Sites" if summary.study.design == Design.SITES else "Pairs", "Difference", "Wilcoxon p"]
    if has_holm:
        header.append("Holm p")
    header.append("Corrected 95% interval" if is_corrected else "Plain 95% interval")

    metrics = _compared_metrics(summary, whole)
    rows = []
    for comparison in summary.comparisons:
        for name in metrics:
            difference = comparison.metrics.get(name)
            if difference is None:
                continue
            row = [comparison.arm.name, METRICS[name].title, str(difference.pairs)]
            row += [points(difference.mean), p_value(difference.wilcoxon_p)]
            if has_holm:
                row.append(p_value(comparison.verdict.holm_wilcoxon_p) if name == summary.study.primary else NONE)
            row.append(interval(difference.corrected_interval if is_corrected else difference.plain_interval))
            rows.append(row)

    primary = in_a_sentence(summary.study.primary)
    caption = f"Paired differences from the baseline, in points. Verdicts rest on {primary} alone."
    nuisance = summary.study.settings.nuisance
    if nuisance:
        caption += f" It makes the label independent of {nuisance}. The pooled AUROC is expected to fall with a remedy."
    return Grid(caption, header, rows, text_columns=2)


def _compared_metrics(summary: Contrast, whole: bool) -> list[str]:
    """Return the metrics of the table of differences, the primary one first. Many arms get the AUROCs alone."""
    if whole:
        metrics = list(METRICS)
    elif len(summary.comparisons) <= _MOST_ARMS_WITH_ALL_METRICS:
        metrics = summary.metrics()
    else:
        metrics = [name for name in summary.metrics() if name.startswith("auroc")]
    return [summary.study.primary, *(name for name in metrics if name != summary.study.primary)]


def what_the_tests_claim(summary: Contrast) -> str:
    """Return the words that a page puts under the table of differences."""
    if summary.study.design == Design.SITES:
        claim = "The site is the unit: its runs are averaged first, and the test and the interval are over sites."
    elif summary.study.design == Design.FIXED:
        claim = "Every run has the same test set, so the test and the interval speak of these images only."
    else:
        claim = (
            "The splits overlap, so Wilcoxon's two-sided test speaks of these images only. Nadeau and Bengio's "
            "corrected interval allows for the overlap, and speaks of new images of the same kind."
        )
    return f"{claim} The rows of other metrics describe; they are not corrected for being several."


def sites_grid(summary: Contrast) -> Grid:
    """Return each arm's difference from the baseline on each left-out site."""
    sites = {site for comparison in summary.comparisons for site in comparison.auroc_by_site}
    rows = []
    for site in sorted(sites):
        cells = [points(comparison.auroc_by_site.get(site)) for comparison in summary.comparisons]
        rows.append([site, *cells])
    caption = "Each left-out site's difference in AUROC from the baseline, in points. A site with one class has none."
    return Grid(caption, ["Left out", *(comparison.arm.name for comparison in summary.comparisons)], rows)


def classes_grid(summary: Contrast) -> Grid:
    """Return each arm's scores on each class."""
    rows = []
    for label, name in enumerate(summary.study.data.classes):
        for arm in summary.arms:
            cells = _spread_cells(arm.by_class[name], CLASS_METRICS)
            rows.append([name, arm.arm.name, f"{arm.images_tested(label):.0f}", *cells])
    caption = "Each class against the rest, in percent. Precision is over the runs that predict the class at all."
    return Grid(caption, ["Class", "Arm", "Tested", *CLASS_METRICS.values()], rows, text_columns=2)


def arms_grid(summary: Summary) -> Grid:
    """Return what each arm is, and on which seeds it ran."""
    if summary.baseline_only:
        baseline = summary.arms[0]
        return Grid("The runs.", ["Seeds", "Seconds a run"], [[_seeds_cell(baseline.seeds), f"{baseline.seconds:.1f}"]])

    rows = []
    for shown in summary.arms:
        arm = shown.arm
        weight = "tuned" if "lambda" in arm.grid else f"{arm.weight:g}"
        seconds = f"{shown.seconds:.1f}"
        rows.append([arm.name, arm.regularizer, weight, _settings_cell(shown), _seeds_cell(shown.seeds), seconds])
    header = ["Arm", "Regulariser", "λ", "Own settings", "Seeds", "Seconds a run"]
    return Grid("The arms.", header, rows, text_columns=5)


def _settings_cell(shown: ArmSummary) -> str:
    """Return the settings that are the arm's alone, and how often its runs chose each value of a tuned one."""
    arm = shown.arm
    phrases = [f"{key} {value}" for key, value in (arm.overrides | arm.options).items()]
    for key, values in arm.grid.items():
        chosen = [choice[key] for choice in shown.choices]
        tally = ", ".join(f"{value} × {chosen.count(value)}" for value in values)
        phrases.append(f"{key} chosen: {tally}")
    return "; ".join(phrases) or NONE


def _seeds_cell(seeds: Sequence[int]) -> str:
    """Return rising seeds as a range if they have no gap, and otherwise as a list."""
    has_no_gap = seeds[-1] - seeds[0] + 1 == len(seeds)
    if len(seeds) > 1 and has_no_gap:
        return f"{seeds[0]} to {seeds[-1]}"
    return short_list(seeds, _MOST_SEEDS_NAMED)


def settings_grid(comparison: FolderComparison) -> Grid:
    """Return the table of the settings in which the compared folders differ."""
    rows = []
    for key, values in comparison.settings.items():
        title = f"{key} (fingerprint)" if key in ("data", "test_data") else key
        rows.append([title, *(NONE if value is None else str(value) for value in values)])
    header = ["Setting", *comparison.paths]
    return Grid("The settings in which the folders differ.", header, rows, text_columns=len(header))


def prediction_grids(predictions: Predictions, has_positive: bool) -> list[Grid]:
    """Return the two tables that `kacim predict` prints for labelled images: the main scores, and those by class."""
    main_scores = metric_values(predictions, has_positive, main_only=True)
    defined = [name for name, value in main_scores.items() if value is not None]
    images = len(predictions.truth)
    caption = f"Scores in percent, on the {images} images with a label. Re-saved training images flatter them."
    overall = Grid(caption, _titles(defined), [[percent(main_scores[name]) for name in defined]], text_columns=0)

    rows = []
    by_class = zip(predictions.classes, predictions.confusion, class_scores(predictions), strict=True)
    for name, counts, class_values in by_class:
        cells = [percent(value) for value in class_values.values()]
        rows.append([name, str(counts.sum()), *cells])
    return [overall, Grid("Each class against the rest.", ["Class", "Images", *CLASS_METRICS.values()], rows)]
