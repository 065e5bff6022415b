"""The controls in words: what the rim alone scores, and how many test images have a copy on the training side."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from kacim.audit.conclusions import Conclusion
from kacim.audit.controls import Controls
from kacim.audit.rim import separates_the_classes
from kacim.config.arms import Run
from kacim.report.formats import percent
from kacim.results.records import RunRecord


def rim_sentences(conclusion: Conclusion, model: str) -> list[str]:
    """Return what the rim scores alone, and what `model` scores where the rim can't help it."""
    figures = conclusion.figures
    alone = figures["auroc_alone"]
    assert alone is not None  # a rim with no AUROC has no audit
    if not conclusion.is_a_concern:
        return [f"The images' rims alone score an AUROC of {percent(alone)}, which is no cause for doubt."]
    if separates_the_classes(alone):
        return [
            "The images' rims alone separate the classes entirely, with an AUROC of 100.",
            "So these images can't show whether the model has learned anything from their middle.",
        ]
    sentences = [f"The images' rims alone, with the middle hidden, score an AUROC of {percent(alone)}."]
    if figures["auroc_within"] is not None:
        leaves_some_out = any(run.rim and run.rim["left_out"] for run in conclusion.runs if run.seed is not None)
        images = "the test images that have no copy in training" if leaves_some_out else "all these images"
        sentences.append(
            f"The AUROC of {model} is {percent(figures['auroc'])} over {images}, "
            f"and {percent(figures['auroc_within'])} among images whose rims score alike."
        )
    return sentences


def notes_on_the_rim(controls_by_run: Mapping[Run, Controls]) -> list[str]:
    """Return the plain facts about how the rim was scored, and why it was not in some runs."""
    rims = [controls.rim for controls in controls_by_run.values() if controls.rim]
    notes = []
    for reason, count in Counter(rim.reason for rim in rims if rim.reason).items():
        in_some_runs = "" if count == len(rims) else f" in {count} of {len(rims)} runs"
        notes.append(f"The rim was not scored{in_some_runs}: {reason}.")
    if any(rim.audit and rim.audit["rim"]["left_out"] for rim in rims):
        notes.append("The rim's audit leaves out the test images that have a copy on the training side.")
    if any(rim.cross_fitted for rim in rims):
        notes.append(
            "The runs' training sides could not be rebuilt, so the rim was scored by cross-validation on the tested "
            "images. Repeating `kacim train` fits it on each training side, and trains nothing again."
        )
    return notes


@dataclass(frozen=True)
class Leak:
    """The warning that test images have copies on the training side, with what they are worth."""

    warning: str
    auroc_lost: float  # without them; 1 where they leave too few images for an AUROC


def leak_in(controls_by_run: Mapping[Run, Controls], records: Sequence[RunRecord]) -> Leak | None:
    """Return the study's leak, or None if it has none. Its AUROCs are the baseline's, or else the first arm's."""
    checked_runs = [run for run, controls in controls_by_run.items() if controls.leaks is not None]
    counts = [len(controls_by_run[run].leaks or ()) for run in checked_runs]
    if not any(counts):
        return None
    count = str(max(counts)) if min(counts) == max(counts) else f"{min(counts)} to {max(counts)} in a run"

    arm = min((run.arm for run in checked_runs), key=lambda arm: arm.order)
    with_them = []
    without_them = []
    for record in records:
        if record.run.arm == arm and record.run in checked_runs:
            auroc_unleaked = controls_by_run[record.run].auroc_unleaked
            if auroc_unleaked is not None:
                with_them.append(record.metrics["auroc"] or 0.0)
                without_them.append(auroc_unleaked)

    if with_them:
        effect = f"The AUROC is {percent(fmean(with_them))} with them, and {percent(fmean(without_them))} without."
        auroc_lost = fmean(with_them) - fmean(without_them)
    else:
        effect = "Without them, too few images are left for an AUROC."
        auroc_lost = 1.0
    remedy = "Give --group-copies to keep copies on one side."
    return Leak(f"Test images that have a copy on the training side: {count}. {effect} {remedy}", auroc_lost)
