"""The report's tables as text, which the terminal, the page and LaTeX each draw in their own way."""

from dataclasses import dataclass

from kacim.report.formats import METRIC_TITLES, NONE, interval, p_value, percent, points
from kacim.report.summary import Spread, Summary

MOST_CLASSES_SPELT_OUT = 10


@dataclass(frozen=True)
class Grid:
    caption: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1  # the rest hold numbers


def metrics_grid(summary: Summary) -> Grid:
    def cells(spreads: dict[str, Spread]) -> list[str]:
        found = (spreads.get(name) for name in summary.metrics)
        return [percent(spread.mean, spread.deviation) if spread else NONE for spread in found]

    rows = [[arm.arm.name, str(len(arm.seeds)), *cells(arm.metrics)] for arm in summary.arms]
    means = {name: Spread(spread.mean, None) for name, spread in summary.majority.items()}
    rows.append([f"always {summary.majority_class}", NONE, *cells(means)])
    caption = "Test scores in percent, mean ± deviation over runs. The last row always guesses the majority class."
    return Grid(caption, ["Arm", "Runs", *(METRIC_TITLES[name] for name in summary.metrics)], rows)


def differences_grid(summary: Summary) -> Grid:
    fixed = bool(summary.settings["test_data"])
    several = len(summary.comparisons) > 1
    rows = []
    for comparison in summary.comparisons:
        for name, difference in sorted(comparison.metrics.items(), key=lambda item: item[0] != "auroc"):
            adjusted = [p_value(comparison.verdict.holm_wilcoxon_p if name == "auroc" else None)] * several
            bounds = interval(difference.plain_interval if fixed else difference.corrected_interval)
            numbers = [str(difference.pairs), points(difference.mean), p_value(difference.wilcoxon_p)]
            rows.append([comparison.arm.name, METRIC_TITLES[name], *numbers, *adjusted, bounds])
    kind = "Plain" if fixed else "Corrected"
    header = ["Arm", "Metric", "Pairs", "Difference", "Wilcoxon p", *["Holm p"] * several, f"{kind} 95% interval"]
    caption = "Paired differences from the baseline, in points. Verdicts rest on AUROC alone."
    return Grid(caption, header, rows, text_columns=2)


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
    return [*grids, metrics_grid(summary), *([differences_grid(summary)] if summary.comparisons else [])]


def split_kind(summary: Summary) -> str:
    if summary.settings["test_data"]:
        return "a fixed test set"
    share = float(str(summary.settings["test_fraction"]))
    return f"stratified random {100 * (1 - share):g}/{100 * share:g} splits by {summary.settings['split']}"
