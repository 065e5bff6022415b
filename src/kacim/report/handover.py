"""What a study says of the one model that `kacim fit` hands over: its score, and the doubts on it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

from kacim.analysis.summary import Summary
from kacim.audit.conclusions import Audit
from kacim.audit.sentences import headline
from kacim.config.arms import Arm
from kacim.plumbing.errors import short_list
from kacim.plumbing.formats import percent, percent_interval
from kacim.report.opening import Opening, Sentence
from kacim.results.records import Design

_FEW_IMAGES = 10


@dataclass(frozen=True)
class Handover:
    """The sentences for the model's card, which name no path or id, and the opening of its report."""

    score: str
    doubts: list[str]
    opening: Opening

    @classmethod
    def of(cls, summary: Summary, arm: Arm) -> Self:
        """Return what the summary says of the model's arm."""
        parts = {subject: part for subject, part in summary.audit.parts.items() if subject.arm == arm.name}
        summary = replace(
            summary,
            arms=[shown for shown in summary.arms if shown.arm == arm],
            comparisons=[pairs for pairs in summary.comparisons if pairs.arm == arm],
            audit=Audit(summary.audit.classes, parts),
        )
        if "auroc" not in summary.arms[0].metrics:
            score = "The model has no AUROC, because the test images are all of one class."
            return cls(score, list(_doubts(summary)), Opening.of(summary, score))
        return cls(_score_sentence(summary), list(_doubts(summary)), Opening.of(summary))

    def with_sentences(self, sentences: Sequence[str]) -> Self:
        """Return the same, with an opening that ends with these sentences."""
        opening = replace(self.opening, sentences=[*self.opening.sentences, Sentence(" ".join(sentences))])
        return replace(self, opening=opening)


def _score_sentence(summary: Summary) -> str:
    (arm,) = summary.arms
    score = f"Its AUROC is {percent(arm.metrics['auroc'].mean)}"
    if arm.auroc_interval:
        score += f" (95% interval {percent_interval(arm.auroc_interval)})"
    else:
        score += ", with no interval because a class has too few groups"
    images = round(len(arm.seeds) * (summary.n_test or 0))
    if summary.study.design == Design.FIXED:
        score += f", on a test side of {images} images, which nothing was fitted on."
    else:
        score += (
            f", as the mean over the folds of a {summary.study.split_kind}, which tested {images} images. Each fold's "
            "network had this one's recipe, and did not train on that fold."
        )
    if any(record.n_remembered for record in summary.records):
        score += " The groups that the starting weights had been trained on were not tested."
    return score


def _doubts(summary: Summary) -> Iterator[str]:
    """Yield the audit's concerns, the largest first, and then what it has not seen."""
    audit = summary.audit
    (arm,) = summary.arms
    if "auroc" in arm.metrics and not arm.beats_chance:
        yield "The score is no better than chance, as far as these images can show."
    concerns = [headline(audit, conclusion) for conclusion in audit.judged if conclusion.is_a_concern]
    concerns += summary.file_warnings
    if summary.leak:
        concerns.insert(0, summary.leak.warning)
    yield from concerns
    tested = {name: round(len(arm.seeds) * arm.images_tested(label)) for label, name in enumerate(audit.classes)}
    if rare := [f"{name} ({count})" for name, count in tested.items() if count < _FEW_IMAGES]:
        yield f"The score says little or nothing of these classes, as so few images were tested: {short_list(rare)}."
    if not summary.study.all_settings["group_copies"]:
        yield "Copies of a picture were not kept on one side of the split, which may flatter the score."
    if not summary.study.data.has_ids:
        yield "The images had no patients' ids. If a patient has several, the score may be too high."
    audited = ["the images' rims" if conclusion.is_rim else conclusion.attribute for conclusion in audit.judged]
    if audited:
        yield f"The audit looked at {short_list(audited)}, and can't see a shortcut through anything else."
    else:
        yield "Nothing was audited, so the score may rest on a shortcut, such as the hospital."
    if others := len(set(summary.warnings) - set(concerns)):
        yield f"Further warnings, which are in the model's report: {others}."
