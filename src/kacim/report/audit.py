"""An audit in words and tables. What it found is decided in `kacim.audit.conclusions`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from kacim.audit.comparisons import ModelComparison
from kacim.audit.conclusions import Conclusion, Finding, by_importance, ranked_conclusions
from kacim.audit.findings import Audit
from kacim.audit.subgroups import LEAST_IMAGES, RATES
from kacim.config.arms import BASELINE
from kacim.plumbing.errors import short_list
from kacim.report.controls import rim_sentences
from kacim.report.formats import NONE, interval, p_in_a_sentence, p_value, percent, percent_interval, points
from kacim.report.grids import Grid

LIMITS = (
    "A dependence is a finding, not proof of cheating. The audit can't know why it is there: lesions of one class "
    "really differ between clinics, and some attributes, such as age, are fair to use. Nor does it see an attribute "
    "that it was not given."
)
_MOST_CLASSES_COUNTED = 7  # with more, the table of subgroups has one column of images
_CHANCE = 0.5
_TITLES = {"auroc": "Pooled", "auroc_within": "Within", "auroc_balanced": "Balanced"}


@dataclass(frozen=True)
class AuditReport:
    """The sentences and tables of a study's audits, or of those of a table of predictions."""

    audits: Sequence[Audit]
    classes: list[str]

    @cached_property
    def conclusions(self) -> list[Conclusion]:
        """Return a conclusion for each attribute and arm, in order of the AUROC that is lost.

        Within an attribute, a study's arms keep the order that they have in all its other tables.
        """
        ranked = ranked_conclusions(self.audits)
        if not self.is_study:
            return ranked
        attributes = [conclusion.attribute for conclusion in ranked]
        return sorted(ranked, key=lambda row: (attributes.index(row.attribute), self.arms.index(row.arm)))

    @property
    def attributes(self) -> list[str]:
        """Return the attributes' names, in order of the AUROC that is lost."""
        return list(dict.fromkeys(conclusion.attribute for conclusion in self.conclusions))

    @property
    def columns(self) -> list[str]:
        """Return the `attributes` without the images' own rim, whose bins are too many to show one by one."""
        return list(dict.fromkeys(conclusion.attribute for conclusion in self.conclusions if not conclusion.is_rim))

    @property
    def rim(self) -> Conclusion | None:
        """Return the judged conclusion on the images' own rim, if it was scored."""
        return next((conclusion for conclusion in self.judged if conclusion.is_rim), None)

    @property
    def is_one_quiet_line(self) -> bool:
        """Return whether only the rim was audited, and is no concern."""
        return not self.columns and self.rim is not None and not self.rim.is_a_concern

    @cached_property
    def arms(self) -> list[str]:
        """Return the names of a study's arms, with the baseline first, or those of a table's models."""
        names = list(dict.fromkeys(audit.arm for audit in self.audits))
        if self.is_study:
            names.sort(key=lambda name: name != BASELINE.name)
        return names

    @property
    def is_study(self) -> bool:
        """Return whether the audits are of a study's runs."""
        return any(audit.seed is not None for audit in self.audits)

    def conclusions_on(self, attribute: str) -> list[Conclusion]:
        """Return each arm's conclusion on one attribute, in the order of `arms`."""
        conclusions = [conclusion for conclusion in self.conclusions if conclusion.attribute == attribute]
        return sorted(conclusions, key=lambda conclusion: self.arms.index(conclusion.arm))

    @cached_property
    def judged(self) -> list[Conclusion]:
        """Return the conclusions that get a verdict, with the largest first: a study's baseline's, or every model's."""
        arms = self.arms[:1] if self.is_study else self.arms
        return by_importance(conclusion for conclusion in self.conclusions if conclusion.arm in arms)

    def verdicts(self) -> list[str]:
        """Return a few plain sentences for each judged conclusion. The first is the largest finding."""
        verdicts = [self.verdict(conclusion) for conclusion in self.judged]
        return list(dict.fromkeys(verdicts))  # a quiet rim's is the same for every model

    def verdict(self, conclusion: Conclusion) -> str:
        """Return what the attribute does to the AUROC, and then the finding."""
        if conclusion.is_rim:
            sentences = rim_sentences(conclusion, self._model_in_a_sentence(conclusion))
            if conclusion.is_a_concern and conclusion.finding == Finding.DEPENDS:
                sentences.append(f"Beyond the label, its score depends on the rim ({_evidence(conclusion)}).")
            return " ".join(sentences)

        text = " ".join([*_sentences_on_auroc(conclusion), *_sentences_on_finding(conclusion)])
        if len(self.arms) == 1:
            return text
        # No sentence starts with a user's name, so the first letter is ours to change.
        return f"For {self._model_in_a_sentence(conclusion)}, {text[0].lower()}{text[1:]}"

    def _model_in_a_sentence(self, conclusion: Conclusion) -> str:
        if len(self.arms) == 1:
            return "the model"
        return "the baseline" if self.is_study and conclusion.arm == BASELINE.name else conclusion.arm

    def warnings(self) -> list[str]:
        """Return a warning that names the attributes whose balanced AUROC rests on a few images, if any does."""
        descriptions = []
        for attribute in self.columns:
            conclusion = self.conclusions_on(attribute)[0]  # the weights are the same for every model
            if conclusion.thin_classes:
                descriptions.append(f"{attribute} ({self._effective_images(conclusion, conclusion.thin_classes)})")
        if not descriptions:
            return []
        return [
            "The balanced AUROC rests on a few images, so it is uncertain and its interval may be too narrow. "
            f"The effective numbers of images are small for {short_list(descriptions, separator='; ')}."
        ]

    def grids(self) -> list[Grid]:
        """Return the two tables that have a row for each attribute and arm."""
        return [self.grid(), self.detail_grid()] if self.audits else []

    def grid(self) -> Grid:
        """Return the table of the pooled and within AUROCs, the test and the finding."""
        rows = []
        for conclusion in self.conclusions:
            kappa = conclusion.figures["kappa"]
            row = [
                *self._names(conclusion.attribute, conclusion.arm),
                conclusion.finding.value,
                _auroc_cell(conclusion, "auroc"),
                _auroc_cell(conclusion, "auroc_within"),
                lost_in_points(conclusion),
                NONE if kappa is None else f"{kappa:.3f}",
                p_value(conclusion.figures["pvalue"]),
            ]
            if self.is_study:
                row.append(f"{conclusion.flagged_runs} of {conclusion.tested_runs}")
            rows.append(row)

        text_columns = [*self._names("Attribute", self._arm_title), "Finding"]
        test_columns = ["κ", "Median p", "Flagged"] if self.is_study else ["κ", "p"]
        caption = (
            "The audit. The pooled AUROC is over all images, and the within AUROC among images with the same value. "
            "Both are in percent, with 95% intervals by group. κ and p measure the dependence of the score on the "
            f"attribute, given the label.{self._note_on_runs}"
        )
        return Grid(caption, [*text_columns, "Pooled", "Within", "Lost", *test_columns], rows, len(text_columns))

    def detail_grid(self) -> Grid:
        """Return the table of the attribute's own AUROC, the balanced one and the worst pair."""
        rows = []
        for conclusion in self.conclusions:
            effective_count = conclusion.fewest_effective_images
            row = [
                *self._names(conclusion.attribute, conclusion.arm),
                percent(conclusion.figures["auroc_alone"]),
                _auroc_cell(conclusion, "auroc_balanced"),
                NONE if effective_count is None else f"{effective_count:.0f}",
                percent(conclusion.figures["auroc_worst_pair"]),
            ]
            rows.append(row)

        text_columns = self._names("Attribute", self._arm_title)
        caption = (
            "More AUROCs, in percent. Alone is that of the attribute without the model. Balanced is the model's once "
            "weights have made label and attribute independent, which leaves its thinnest class so many effective "
            "images. The worst pair is the lowest of one value's positives against one value's negatives."
        )
        header = [*text_columns, "Alone", "Balanced", "Effective images", "Worst pair"]
        return Grid(caption, header, rows, len(text_columns))

    def subgroup_grid(self, attribute: str) -> Grid:
        """Return the table of each subgroup's test images and rates."""
        counts_each_class = len(self.classes) <= _MOST_CLASSES_COUNTED
        conclusions = self.conclusions_on(attribute)
        rows = []
        for conclusion in conclusions:
            for subgroup in conclusion.subgroups.values():
                counts = subgroup["counts"] if counts_each_class else [sum(subgroup["counts"])]
                count_cells = [f"{count:.0f}" for count in counts]
                rate_cells = [_with_interval(*subgroup[name]) if subgroup[name] else NONE for name in RATES]
                rows.append([*self._names(subgroup["value"], conclusion.arm), *count_cells, *rate_cells])

        caption = (
            "Test images, and rates in percent with 95% intervals by group. "
            f"A rate needs {LEAST_IMAGES} images of a class.{self._note_on_runs}"
        )
        effective_images = self._effective_images(conclusions[0], range(len(self.classes)))
        if effective_images:
            caption += f" The effective numbers of images in the balanced AUROC are: {effective_images}."
        text_columns = self._names(attribute, self._arm_title)
        count_columns = self.classes if counts_each_class else ["Images"]
        return Grid(caption, [*text_columns, *count_columns, *RATES.values()], rows, len(text_columns))

    @property
    def _arm_title(self) -> str:
        """Return the title of the column that names the arm or the model."""
        return "Arm" if self.is_study else "Model"

    @property
    def _note_on_runs(self) -> str:
        """Return the sentence that a caption ends with in a study."""
        return " All are means over runs, so an interval is that of one run." if self.is_study else ""

    def _names(self, name: str, arm: str) -> list[str]:
        """Return the first cells of a row. A single arm needs no column."""
        return [name, arm] if len(self.arms) > 1 else [name]

    def _effective_images(self, conclusion: Conclusion, labels: Sequence[int]) -> str:
        """Return those classes' effective numbers of images as a list in words, such as "86 of class malignant"."""
        counts = {self.classes[label]: conclusion.effective_images[label] for label in labels}
        descriptions = [f"{count:.0f} of class {name}" for name, count in counts.items() if count is not None]
        return short_list(descriptions, _MOST_CLASSES_COUNTED)


def comparisons_grid(comparisons: Sequence[ModelComparison]) -> Grid:
    """Return the table of each model's differences from the first. There must be at least one."""
    rows = []
    for comparison in comparisons:
        bounds = None if comparison.low is None or comparison.high is None else (comparison.low, comparison.high)
        names = [comparison.model, _TITLES[comparison.figure], comparison.attribute or ""]
        rows.append([*names, points(comparison.difference), interval(bounds), p_value(comparison.pvalue)])
    caption = (
        f"Each model's AUROC less that of {comparisons[0].against}, in points, on the same images and by group. "
        "The p-values are not corrected for being several."
    )
    return Grid(caption, ["Model", "AUROC", "Attribute", "Difference", "95% interval", "p"], rows, text_columns=3)


def lost_in_points(conclusion: Conclusion) -> str:
    """Return the AUROC that is lost within the attribute's values, such as "12.1". A gain has a minus sign."""
    if conclusion.auroc_lost is None:
        return NONE
    return f"{100 * conclusion.auroc_lost:z.1f}".replace("-", "−")


def _auroc_cell(conclusion: Conclusion, name: str) -> str:
    """Return one of the AUROCs that have an interval, for a table."""
    figures = conclusion.figures
    return _with_interval(figures[name], figures[f"{name}_low"], figures[f"{name}_high"])


def _with_interval(value: float | None, low: float | None, high: float | None) -> str:
    """Return a rate in percent with its interval, if it has one, such as "88.3 (87.1 to 89.4)"."""
    if low is None or high is None:
        return percent(value)
    return f"{percent(value)} ({percent_interval((low, high))})"


def _sentences_on_auroc(conclusion: Conclusion) -> list[str]:
    """Return the sentence that sets the pooled AUROC against the one within the attribute's values, if both exist."""
    pooled = conclusion.figures["auroc"]
    within = conclusion.figures["auroc_within"]
    if pooled is None or within is None or len(conclusion.runs[0].subgroups) == 1:
        return []
    pooled_points = round(100 * pooled)
    within_points = round(100 * within)
    conjunction = "but" if within_points < pooled_points else "and"
    alike = "in the same quartile of" if conclusion.is_cut else "with the same"
    return [
        f"The AUROC is {pooled_points} over all images, "
        f"{conjunction} {within_points} among images {alike} {conclusion.attribute}."
    ]


def _sentences_on_finding(conclusion: Conclusion) -> list[str]:
    """Return the finding with its evidence, and what else the reader needs to weigh it."""
    attribute = conclusion.attribute
    run_count = len(conclusion.runs)
    untested_runs = run_count - conclusion.tested_runs
    in_some_runs = f" in {untested_runs} of {run_count} runs" if conclusion.tested_runs else ""
    if conclusion.finding == Finding.UNTESTED:
        return [f"Dependence on {attribute} could not be tested{in_some_runs}: {conclusion.reason}."]

    if conclusion.finding == Finding.DEPENDS:
        sentences = [f"Beyond the label, the score depends on {attribute} ({_evidence(conclusion)})."]
        sentences += _sentences_on_shortcut(conclusion)
    else:
        sentences = [f"Beyond the label, no dependence was found on {attribute} ({_evidence(conclusion)})."]
        if conclusion.flagged_runs:
            sentences.append("So few runs may be flagged by chance, or by a weak dependence.")
    if untested_runs:
        sentences.append(f"There was no test{in_some_runs}: {conclusion.reason}.")
    return sentences + conclusion.caveats


def _sentences_on_shortcut(conclusion: Conclusion) -> list[str]:
    """Return what a model gains by leaning on the attribute, and where that misleads it."""
    sentences = []
    alone = conclusion.figures["auroc_alone"]
    if alone is not None:
        sentences.append(f"With no image, {conclusion.attribute} alone scores {100 * alone:.0f}.")
    # A shortcut can leave the AUROC within values as it is, and still rank one value's images above another's.
    worst_pair = conclusion.figures["auroc_worst_pair"]
    if worst_pair is not None and worst_pair < _CHANCE:
        sentences.append(f"The worst pair of values scores {100 * worst_pair:.0f}, below chance.")
    return sentences


def _evidence(conclusion: Conclusion) -> str:
    """Return κ with the p-value of a single run, or with the number of flagged runs."""
    kappa = f"κ = {conclusion.figures['kappa']:.2f}"
    if conclusion.tested_runs == 1:
        return f"{kappa}, {p_in_a_sentence(conclusion.pvalues[0])}"
    return f"{kappa}, flagged in {conclusion.flagged_runs} of {conclusion.tested_runs} runs"
