"""An audit's findings and its limits, in plain sentences."""

from collections.abc import Iterable

from kacim.audit.conclusions import Audit, Conclusion, Finding
from kacim.audit.rim import separates_the_classes
from kacim.config.arms import BASELINE
from kacim.plumbing.errors import short_list
from kacim.plumbing.formats import p_in_a_sentence, percent
from kacim.scoring.aurocs import CHANCE

LIMITS = (
    "A dependence is a finding, not proof of cheating. The audit can't know why it is there: lesions of one class "
    "really differ between clinics, and some attributes, such as age, are fair to use. Nor does it see an attribute "
    "that it was not given."
)
RIM_LIMITS = (
    "The rim is the outer sixteenth of the side, along all four edges. It can hold real signs, and in tissue slides "
    "or textures it holds the content itself. So its figure is a reason to look, and not a forecast for new data."
)
COPIES_LIMITS = "Crops and turns count as copies, and so do many second photographs of one lesion, but not all."
OWN_COLUMN_NOTE = "The attribute rim is your own column of that name, so the images' rims are not scored."

_MOST_CLASSES_NAMED = 7


def verdicts(audit: Audit) -> list[str]:
    """Return a few plain sentences for each judged conclusion. The first is the largest finding."""
    texts = [verdict(audit, conclusion) for conclusion in audit.judged]
    return list(dict.fromkeys(texts))  # a quiet rim's is the same for every model


def verdict(audit: Audit, conclusion: Conclusion) -> str:
    """Return what the attribute does to the AUROC, and then the finding."""
    model = "the baseline" if audit.is_study and conclusion.arm == BASELINE.name else conclusion.arm
    if conclusion.is_rim:
        return " ".join(_sentences_on_rim(audit, conclusion, model if len(audit.arms) > 1 else "the model"))
    text = " ".join([*_sentences_on_auroc(conclusion), *_sentences_on_finding(conclusion)])
    if len(audit.arms) == 1:
        return text
    # No sentence starts with a user's name, so the first letter is ours to change.
    return f"For {model}, {text[0].lower()}{text[1:]}"


def warnings_on_balance(audit: Audit) -> list[str]:
    """Return a warning that names the attributes whose balanced AUROC rests on a few images, if any does."""
    descriptions = []
    for attribute in audit.columns:
        conclusion = audit.conclusions_on(attribute)[0]  # the weights are the same for every model
        if conclusion.thin_classes:
            descriptions.append(f"{attribute} ({effective_images_of(audit, conclusion, conclusion.thin_classes)})")
    if not descriptions:
        return []
    return [
        "The balanced AUROC rests on a few images, so it is uncertain and its interval may be too narrow. "
        f"The effective numbers of images are small for {short_list(descriptions, separator='; ')}."
    ]


def effective_images_of(audit: Audit, conclusion: Conclusion, labels: Iterable[int]) -> str:
    """Return those classes' effective numbers of images as a list in words, such as "86 of class malignant"."""
    counts = {audit.classes[label]: conclusion.effective_images[label] for label in labels}
    descriptions = [f"{count:.0f} of class {name}" for name, count in counts.items() if count is not None]
    return short_list(descriptions, _MOST_CLASSES_NAMED)


def _sentences_on_rim(audit: Audit, conclusion: Conclusion, model: str) -> list[str]:
    """Return what the rim scores alone, and what `model` scores where the rim can't help it."""
    figures = conclusion.figures
    if not conclusion.is_a_concern:
        return [
            f"The images' rims alone score an AUROC of {percent(figures.auroc_alone)}, which is no cause for doubt."
        ]
    if separates_the_classes(figures.auroc_alone):
        return [
            "The images' rims alone separate the classes entirely, with an AUROC of 100.",
            "So these images can't show whether the model has learned anything from their middle.",
        ]
    sentences = [f"The images' rims alone, with the middle hidden, score an AUROC of {percent(figures.auroc_alone)}."]
    if figures.auroc_within is not None:
        leaves_copies_out = audit.is_study and any(run.rim and run.rim.left_out for run in conclusion.runs)
        images = "the test images that have no copy in training" if leaves_copies_out else "all these images"
        sentences.append(
            f"The AUROC of {model} is {percent(figures.auroc)} over {images}, "
            f"and {percent(figures.auroc_within)} among images whose rims score alike."
        )
    if conclusion.finding == Finding.DEPENDS:
        sentences.append(f"Beyond the label, its score depends on the rim ({_evidence(conclusion)}).")
    return sentences


def _sentences_on_auroc(conclusion: Conclusion) -> list[str]:
    """Return the sentence that sets the pooled AUROC against the one within the attribute's values, if both exist."""
    pooled = conclusion.figures.auroc
    within = conclusion.figures.auroc_within
    if pooled is None or within is None or len(conclusion.runs[0].subgroups) == 1:
        return []
    pooled_points = round(100 * pooled)
    within_points = round(100 * within)
    conjunction = "but" if within_points < pooled_points else "and"
    alike = "in the same quartile of" if conclusion.runs[0].is_cut else "with the same"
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
    alone = conclusion.figures.auroc_alone
    if alone is not None:
        sentences.append(f"With no image, {conclusion.attribute} alone scores {100 * alone:.0f}.")
    # A shortcut can leave the AUROC within values as it is, and still rank one value's images above another's.
    worst_pair = conclusion.figures.auroc_worst_pair
    if worst_pair is not None and worst_pair < CHANCE:
        sentences.append(f"The worst pair of values scores {100 * worst_pair:.0f}, below chance.")
    return sentences


def _evidence(conclusion: Conclusion) -> str:
    """Return κ with the p-value of a single run, or with the number of flagged runs."""
    kappa = f"κ = {conclusion.figures.kappa:.2f}"
    if conclusion.tested_runs == 1:
        return f"{kappa}, {p_in_a_sentence(conclusion.pvalues[0])}"
    return f"{kappa}, flagged in {conclusion.flagged_runs} of {conclusion.tested_runs} runs"
