"""An audit's tables, for a study or for a table of scores."""

from collections.abc import Sequence

from kacim.audit.conclusions import Audit
from kacim.audit.figures import RATES, Figures
from kacim.audit.sentences import effective_images_of
from kacim.audit.subgroups import LEAST_IMAGES
from kacim.plumbing.formats import NONE, interval, p_value, percent, points
from kacim.report.grids import Grid

_MOST_CLASSES_COUNTED = 7  # with more, the table of subgroups has one column of images
_TITLES = {"auroc": "Pooled", "auroc_within": "Within", "auroc_balanced": "Balanced"}


def finding_grids(audit: Audit) -> list[Grid]:
    """Return the two tables that have a row for each attribute and arm, and for several classes one by class."""
    if not audit.parts:
        return []
    return [_main_grid(audit), _detail_grid(audit), *([_class_grid(audit)] if len(audit.classes) > 2 else [])]


def _main_grid(audit: Audit) -> Grid:
    """Return the table of the pooled and within AUROCs, the test and the finding."""
    rows = []
    for conclusion in audit.conclusions:
        figures = conclusion.figures
        row = [
            audit.title_of(conclusion),
            conclusion.arm,
            conclusion.finding,
            _with_interval(conclusion.worst.figures.with_interval("auroc")),
            _with_interval(conclusion.worst.figures.with_interval("auroc_within")),
            lost_in_points(conclusion.worst.figures),
            NONE if figures.kappa is None else f"{figures.kappa:.3f}",
            p_value(figures.pvalue),
        ]
        if audit.is_study:
            row.append(f"{conclusion.flagged_runs} of {conclusion.tested_runs}")
        rows.append(row)
    caption = (
        "The audit. The pooled AUROC is over all images, and the within AUROC among images with the same value. "
        "Both are in percent, with 95% intervals by group. κ and p measure the dependence of the score on the "
        f"attribute, given the label.{_note_on_runs(audit)}"
    )
    if len(audit.classes) > 2:
        caption += " The AUROCs here and in the next table are of the worst class, which is named in brackets."
    titles = ["Finding", "Pooled", "Within", "Lost", "κ", *(["Median p", "Flagged"] if audit.is_study else ["p"])]
    return _grid_by_arm(audit, caption, "Attribute", titles, rows, text_columns=3)


def _detail_grid(audit: Audit) -> Grid:
    """Return the table of the attribute's own AUROC, the balanced one and the worst pair."""
    rows = []
    for conclusion in audit.conclusions:
        label = conclusion.worst.label
        effective_count = conclusion.fewest_effective_images if label is None else conclusion.effective_images[label]
        row = [
            audit.title_of(conclusion),
            conclusion.arm,
            percent(conclusion.worst.figures.auroc_alone),
            _with_interval(conclusion.worst.figures.with_interval("auroc_balanced")),
            NONE if effective_count is None else f"{effective_count:.0f}",
            percent(conclusion.worst.figures.auroc_worst_pair),
        ]
        rows.append(row)
    caption = (
        "More AUROCs, in percent. Alone is that of the attribute without the model. Balanced is the model's once "
        "weights have made label and attribute independent, which leaves its thinnest class so many effective "
        "images. The worst pair is the lowest of one value's positives against one value's negatives."
    )
    return _grid_by_arm(audit, caption, "Attribute", ["Alone", "Balanced", "Effective images", "Worst pair"], rows)


def _class_grid(audit: Audit) -> Grid:
    """Return the table of the AUROCs of each attribute's worst classes."""
    names = {"auroc_alone": "Alone", **_TITLES, "auroc_worst_pair": "Worst pair"}
    rows = [
        [
            conclusion.attribute,
            conclusion.arm,
            audit.classes[of_class.label],
            *(percent(getattr(of_class.figures, name)) for name in names),
        ]
        for conclusion in audit.conclusions
        for of_class in conclusion.classes[:_MOST_CLASSES_COUNTED]
        if of_class.label is not None
    ]
    caption = (
        "The same AUROCs for each class against the rest, with the worst first. audit_classes.csv has every class."
    )
    return _grid_by_arm(audit, caption, "Attribute", ["Class", *names.values()], rows, text_columns=3)


def subgroup_grid(audit: Audit, attribute: str) -> Grid:
    """Return the table of each subgroup's test images and rates."""
    counts_each_class = len(audit.classes) <= _MOST_CLASSES_COUNTED
    conclusions = audit.conclusions_on(attribute)
    rows = []
    for conclusion in conclusions:
        for subgroup in conclusion.subgroups.values():
            counts = subgroup.counts if counts_each_class else [sum(subgroup.counts)]
            count_cells = [f"{count:.0f}" for count in counts]
            rows.append([subgroup.value, conclusion.arm, *count_cells, *map(_with_interval, subgroup.rates)])

    caption = (
        "Test images, and rates in percent with 95% intervals by group. "
        f"A rate needs {LEAST_IMAGES} images of a class.{_note_on_runs(audit)}"
    )
    if len(audit.classes) > 2:
        caption += " Each is the mean over the classes that have so many in that subgroup."
    if effective_images := effective_images_of(audit, conclusions[0], range(len(audit.classes))):
        caption += f" The effective numbers of images in the balanced AUROC are: {effective_images}."
    count_titles = audit.classes if counts_each_class else ["Images"]
    return _grid_by_arm(audit, caption, attribute, [*count_titles, *RATES.values()], rows)


def comparison_grids(audit: Audit) -> list[Grid]:
    """Return the table of each later model's differences from the first, if there are several models."""
    if not audit.comparisons:
        return []
    rows = []
    for model, _, attribute, figure, (value, low, high, pvalue) in audit.comparisons:
        bounds = None if low is None or high is None else (low, high)
        rows.append([model, _TITLES[figure], attribute or "", points(value), interval(bounds), p_value(pvalue)])
    caption = (
        f"Each model's AUROC less that of {audit.arms[0]}, in points, on the same images and by group. "
        "The p-values are not corrected for being several."
    )
    if len(audit.classes) > 2:
        caption += " Each is a mean over all the classes, so see the table by class too."
    return [Grid(caption, ["Model", "AUROC", "Attribute", "Difference", "95% interval", "p"], rows, text_columns=3)]


def lost_in_points(figures: Figures) -> str:
    """Return the AUROC that is lost within the attribute's values, such as "12.1". A gain has a minus sign."""
    return NONE if figures.lost is None else f"{100 * figures.lost:z.1f}".replace("-", "−")


def _grid_by_arm(
    audit: Audit, caption: str, first_title: str, titles: list[str], rows: list[list[str]], text_columns: int = 2
) -> Grid:
    """Return a table whose second column names the arm or the model. With a single one, that column is left out."""
    if len(audit.arms) > 1:
        return Grid(caption, [first_title, "Arm" if audit.is_study else "Model", *titles], rows, text_columns)
    return Grid(caption, [first_title, *titles], [[first, *rest] for first, _, *rest in rows], text_columns - 1)


def _note_on_runs(audit: Audit) -> str:
    """Return the sentence that a caption ends with in a study."""
    return " All are means over runs, so an interval is that of one run." if audit.is_study else ""


def _with_interval(rate: Sequence[float | None] | None) -> str:
    """Return a rate in percent with the two ends of its interval, if it has one, such as "88.3 (87.1 to 89.4)"."""
    value, low, high = rate or (None, None, None)
    return percent(value) if low is None else f"{percent(value)} ({percent(low)} to {percent(high)})"
