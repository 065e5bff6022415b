"""The report's tables as text, which the terminal, the page and LaTeX each draw in their own way."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from kacim.plumbing.errors import short_list
from kacim.report.formats import NONE, interval, p_value, percent, points
from kacim.report.summary import Spread, Summary
from kacim.results.metrics import CLASS_METRICS, METRICS, Predictions, class_scores, in_a_sentence, scores

MOST_CLASSES_SPELT_OUT = 10


@dataclass(frozen=True)
class Grid:
    caption: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1  # the rest hold numbers


def _cells(spreads: dict[str, Spread], names: Iterable[str]) -> list[str]:
    return [percent(spreads[name].mean, spreads[name].deviation) if name in spreads else NONE for name in names]


def metrics_grid(summary: Summary) -> Grid:
    rows = [[arm.arm.name, str(len(arm.seeds)), *_cells(arm.metrics, summary.metrics)] for arm in summary.arms]
    means = {name: Spread(spread.mean, None) for name, spread in summary.majority.items()}
    rows.append([f"always {summary.majority_class}", NONE, *_cells(means, summary.metrics)])
    caption = "Test scores in percent, mean ± deviation over runs. The last row always guesses the majority class."
    return Grid(caption, ["Arm", "Runs", *(METRICS[name].title for name in summary.metrics)], rows)


def diagnostics_grid(summary: Summary) -> Grid:
    rows = [[arm.arm.name, *_cells(arm.metrics, summary.diagnostics)] for arm in summary.arms]
    caption = "Calibration, × 100: lower is better."
    if "sensitivity_at_90" in summary.diagnostics:
        caption = "Sensitivity at a fixed specificity, which no shift of threshold can flatter. " + caption
    return Grid(caption, ["Arm", *(METRICS[name].title for name in summary.diagnostics)], rows)


def differences_grid(summary: Summary, whole: bool = False) -> Grid:
    """Unless `whole`, the main metrics for one or two arms, and AUROC alone for more."""
    fixed, by_site = summary.design in ("fixed", "sites"), summary.design == "sites"
    several = len(summary.comparisons) > 1
    aurocs = [name for name in summary.metrics if name.startswith("auroc")]
    shown = METRICS if whole else summary.metrics if len(summary.comparisons) <= 2 else aurocs
    rows = []
    for comparison in summary.comparisons:
        for name in sorted(filter(comparison.metrics.__contains__, shown), key=lambda name: name != summary.primary):
            difference = comparison.metrics[name]
            adjusted = [p_value(comparison.verdict.holm_wilcoxon_p if name == summary.primary else None)] * several
            bounds = interval(difference.plain_interval if fixed else difference.corrected_interval)
            numbers = [str(difference.pairs), points(difference.mean), p_value(difference.wilcoxon_p)]
            rows.append([comparison.arm.name, METRICS[name].title, *numbers, *adjusted, bounds])
    kind = "Plain" if fixed else "Corrected"
    header = [
        "Arm",
        "Metric",
        "Sites" if by_site else "Pairs",
        "Difference",
        "Wilcoxon p",
        *["Holm p"] * several,
        f"{kind} 95% interval",
    ]
    caption = (
        f"Paired differences from the baseline, in points. Verdicts rest on {in_a_sentence(summary.primary)} alone."
    )
    if nuisance := summary.settings["nuisance"]:
        caption += f" It makes the label independent of {nuisance}. The pooled AUROC is expected to fall with a remedy."
    return Grid(caption, header, rows, text_columns=2)


def sites_grid(summary: Summary) -> Grid:
    sites = sorted({site for comparison in summary.comparisons for site in comparison.auroc_by_site})
    rows = [[site, *(points(found.auroc_by_site.get(site)) for found in summary.comparisons)] for site in sites]
    caption = "Each left-out site's difference in AUROC from the baseline, in points. A site with one class has none."
    return Grid(caption, ["Left out", *(comparison.arm.name for comparison in summary.comparisons)], rows)


def classes_grid(summary: Summary) -> Grid:
    rows = [
        [
            name,
            arm.arm.name,
            f"{sum(filter(None, arm.counts[index])):.0f}",
            *_cells(arm.by_class[name], CLASS_METRICS),
        ]
        for index, name in enumerate(summary.data.classes)
        for arm in summary.arms
    ]
    caption = "Each class against the rest, in percent. Precision is over the runs that predict the class at all."
    return Grid(caption, ["Class", "Arm", "Tested", *CLASS_METRICS.values()], rows, text_columns=2)


def arms_grid(summary: Summary) -> Grid:
    rows = []
    for shown in summary.arms:
        arm = shown.arm
        own = [f"{key} {value}" for key, value in (arm.overrides | arm.options).items()]
        for key, values in arm.grid.items():
            chosen = [choice[key] for choice in shown.choices]
            own.append(f"{key} chosen: " + ", ".join(f"{value} × {chosen.count(value)}" for value in values))
        seeds = shown.seeds
        spanned = f"{seeds[0]} to {seeds[-1]}" if seeds[-1] - seeds[0] == len(seeds) - 1 > 0 else short_list(seeds, 20)
        weight = "tuned" if "lambda" in arm.grid else f"{arm.weight:g}"
        rows.append([arm.name, arm.regularizer, weight, "; ".join(own) or NONE, spanned, f"{shown.seconds:.1f}"])
    return Grid("The arms.", ["Arm", "Regulariser", "λ", "Own settings", "Seeds", "Seconds a run"], rows, 5)


def confusion_grid(summary: Summary) -> Grid:
    classes = list(summary.data.classes)
    rows = []
    for arm in summary.arms:
        for name, means, deviations in zip(classes, arm.confusion.mean, arm.confusion.deviation, strict=True):
            spreads = deviations if len(classes) <= 3 else [None] * len(classes)  # or the rows outgrow a terminal
            rows.append([arm.arm.name, name, *map(percent, means, spreads)])
    caption = "Mean confusion matrices: the percentage of each true class that got each prediction."
    return Grid(caption, ["Arm", "True class", *classes], rows, text_columns=2)


def main_grids(summary: Summary) -> list[Grid]:
    if not summary.arms:
        return []
    grids = [confusion_grid(summary)] if len(summary.data.classes) <= MOST_CLASSES_SPELT_OUT else []
    return [
        *grids,
        metrics_grid(summary),
        diagnostics_grid(summary),
        *([sites_grid(summary)] if summary.comparisons and summary.design == "sites" else []),
        *([differences_grid(summary)] if summary.comparisons else []),
    ]


def prediction_grids(found: Predictions, classes: Sequence[str], has_positive: bool) -> list[Grid]:
    """For `kacim predict`."""
    overall = {name: value for name, value in scores(found, has_positive, True).items() if value is not None}
    caption = (
        f"Scores in percent, on the {len(found.truth)} images with a label. They flatter if these were trained on."
    )
    rows = [
        [name, str(counts.sum()), *map(percent, row.values())]
        for name, counts, row in zip(classes, found.confusion, class_scores(found), strict=True)
    ]
    return [
        Grid(caption, [METRICS[name].title for name in overall], [list(map(percent, overall.values()))], 0),
        Grid("Each class against the rest.", ["Class", "Images", *CLASS_METRICS.values()], rows),
    ]
