"""An audit's findings and its limits, in plain sentences."""

from collections.abc import Iterable, Mapping, Sequence

from kacim.audit.conclusions import Audit, Conclusion, Finding
from kacim.audit.figures import Control, strongest
from kacim.config.arms import BASELINE
from kacim.plumbing.errors import short_list
from kacim.plumbing.formats import p_in_a_sentence, percent
from kacim.scoring.aurocs import CHANCE

LIMITS = (
    "A dependence is a finding, not proof of cheating. The audit can't know why it is there: images of one class "
    "really differ between sites, and some attributes, such as age, are fair to use. Nor does it see an attribute "
    "that it was not given."
)
RIM_LIMITS = (
    "The rim is the outer sixteenth of the side, along all four edges. It can hold real signs, and in tissue slides "
    "or textures it holds the content itself. So its figure is a reason to look, and not a forecast for new data."
)
COPIES_LIMITS = "Crops and turns count as copies, and so do many second photographs of one thing, but not all."
OWN_COLUMN_NOTE = "The attribute rim is your own column of that name, so the images' rims are not scored."

_MOST_CLASSES_NAMED = 7


def verdicts(audit: Audit) -> list[str]:
    """Return a few plain sentences for each judged conclusion. The first is the largest finding."""
    texts = [verdict(audit, conclusion) for conclusion in audit.judged]
    return list(dict.fromkeys(texts))  # a quiet rim's is the same for every model


def verdict(audit: Audit, conclusion: Conclusion) -> str:
    """Return the `headline`, and then the finding with its evidence."""
    if not conclusion.is_rim:
        details = _sentences_on_finding(audit, conclusion)
    elif conclusion.is_a_concern and conclusion.finding == Finding.DEPENDS:
        details = [f"Beyond the label, the score depends on the rim ({_evidence(conclusion)})."]
    else:
        details = []
    first = _headline(audit, conclusion) or _for_model(audit, conclusion, details.pop(0))
    return " ".join([first, *details])


def headline(audit: Audit, conclusion: Conclusion) -> str:
    """Return one plain sentence on what the attribute does to the AUROC of the worst class."""
    return _headline(audit, conclusion) or verdict(audit, conclusion)


def predicted_by(control: Control, classes: Sequence[str]) -> str:
    """Return what a control predicts and how well, such as "the class covid, with an AUROC of 97.0"."""
    return f"{_target(control.label, classes)}, with an AUROC of {percent(control.auroc)}"


def why_no_concern(control: Control) -> str:
    """Return the clause that ends a sentence on a control which gets no warning."""
    return "which so few images could reach by luck" if control.is_high else "which is no cause for doubt"


def warnings_on_files(controls: Mapping[str, list[Control]], classes: Sequence[str]) -> dict[str, Control]:
    """Return a warning for each trait of the files that predicts a class, with its strongest control."""
    worst = {trait: strongest(by_class) for trait, by_class in controls.items()}
    return {
        f"The files' {trait} alone predicts {predicted_by(control, classes)}, so the classes may come from different "
        "sources.": control
        for trait, control in worst.items()
        if control.is_a_concern
    }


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


def _target(label: int | None, classes: Sequence[str]) -> str:
    return "the label" if label is None else f"the class {classes[label]}"


def _of_class(label: int | None, classes: Sequence[str]) -> str:
    return "" if label is None else f" for the class {classes[label]}"


def _for_model(audit: Audit, conclusion: Conclusion, sentence: str) -> str:
    """Return the sentence with the model's name before it, if there are several."""
    if len(audit.arms) == 1:
        return sentence
    model = "the baseline" if audit.is_study and conclusion.arm == BASELINE.name else conclusion.arm
    # No sentence starts with a user's name, so the first letter is ours to change.
    return f"For {model}, {sentence[0].lower()}{sentence[1:]}"


def _headline(audit: Audit, conclusion: Conclusion) -> str | None:
    """Return the `headline`, or None where the images have only one class or one value."""
    worst = conclusion.worst
    figures = worst.figures
    if conclusion.gives_away:
        subject = "The images' rims give" if conclusion.is_rim else f"The attribute {conclusion.attribute} gives"
        alone = "" if figures.auroc_alone is None else f", with an AUROC of {percent(figures.auroc_alone)} alone"
        return (
            f"{subject} {_target(worst.label, audit.classes)} away{alone}, so these images can't show whether a model "
            "has learned anything more."
        )
    if conclusion.is_rim:
        return _headline_on_rim(audit, conclusion)
    if figures.auroc is None or figures.auroc_within is None or len(conclusion.runs[0].subgroups) == 1:
        return None
    pooled_points = round(100 * figures.auroc)
    within_points = round(100 * figures.auroc_within)
    conjunction = "but" if within_points < pooled_points and conclusion.is_a_concern else "and"
    alike = "in the same quartile of" if conclusion.runs[0].is_cut else "with the same"
    sentence = (
        f"The AUROC{_of_class(worst.label, audit.classes)} is {pooled_points} over all images, "
        f"{conjunction} {within_points} among images {alike} {conclusion.attribute}."
    )
    return _for_model(audit, conclusion, sentence)


def _headline_on_rim(audit: Audit, conclusion: Conclusion) -> str:
    """Return what the rim scores alone, and what the model scores where the rim can't help it."""
    control = strongest([of_class.control for of_class in conclusion.classes])
    worst = conclusion.worst
    if not conclusion.is_a_concern:
        worst = next(of_class for of_class in conclusion.classes if of_class.label == control.label)
    figures = worst.figures
    alone = f"The images' rims alone score an AUROC of {percent(figures.auroc_alone)}"
    alone += _of_class(worst.label, audit.classes)
    if not control.is_a_concern:
        return f"{alone}, {why_no_concern(control)}."
    leaves_copies_out = audit.is_study and any(run.rim and run.rim.left_out for run in conclusion.runs)
    images = "the test images that have no copy in training" if leaves_copies_out else "all these images"
    sentence = (
        f"{alone}, and the model's AUROC is {percent(figures.auroc)} over {images}, and "
        f"{percent(figures.auroc_within)} among images whose rims score alike"
    )
    return _for_model(
        audit, conclusion, sentence + ("." if conclusion.is_a_concern else ", which is no cause for doubt.")
    )


def _sentences_on_finding(audit: Audit, conclusion: Conclusion) -> list[str]:
    """Return the finding with its evidence, and what else the reader needs to weigh it."""
    attribute = conclusion.attribute
    run_count = len(conclusion.runs)
    untested_runs = run_count - conclusion.tested_runs
    in_some_runs = f" in {untested_runs} of {run_count} runs" if conclusion.tested_runs else ""
    if conclusion.finding == Finding.UNTESTED:
        return [f"Dependence on {attribute} could not be tested{in_some_runs}: {conclusion.reason}."]

    if conclusion.finding == Finding.DEPENDS:
        sentences = [f"Beyond the label, the score depends on {attribute} ({_evidence(conclusion)})."]
        sentences += _sentences_on_shortcut(audit, conclusion)
    else:
        sentences = [f"Beyond the label, no dependence was found on {attribute} ({_evidence(conclusion)})."]
        if conclusion.flagged_runs:
            sentences.append("So few runs may be flagged by chance, or by a weak dependence.")
    if untested_runs:
        sentences.append(f"There was no test{in_some_runs}: {conclusion.reason}.")
    return sentences + conclusion.caveats


def _sentences_on_shortcut(audit: Audit, conclusion: Conclusion) -> list[str]:
    """Return what a model gains by leaning on the attribute, and where that misleads it, each for the worst class."""
    sentences = []
    label, alone, *_ = strongest([of_class.control for of_class in conclusion.classes])
    if alone:
        sentences.append(
            f"With no image, {conclusion.attribute} alone scores {100 * alone:.0f}{_of_class(label, audit.classes)}."
        )
    # A shortcut can leave the AUROC within values as it is, and still rank one value's images above another's.
    worst_pairs = {of_class.figures.auroc_worst_pair: of_class.label for of_class in conclusion.classes}
    worst_pair = min((auroc for auroc in worst_pairs if auroc is not None), default=CHANCE)
    if worst_pair < CHANCE:
        of_class = _of_class(worst_pairs[worst_pair], audit.classes)
        sentences.append(f"The worst pair of values scores {100 * worst_pair:.0f}{of_class}, below chance.")
    return sentences


def _evidence(conclusion: Conclusion) -> str:
    """Return κ with the p-value of a single run, or with the number of flagged runs."""
    kappa = f"κ = {conclusion.figures.kappa:.2f}"
    if conclusion.tested_runs == 1:
        return f"{kappa}, {p_in_a_sentence(conclusion.pvalues[0])}"
    return f"{kappa}, flagged in {conclusion.flagged_runs} of {conclusion.tested_runs} runs"
