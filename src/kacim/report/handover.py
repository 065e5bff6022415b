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
        return cls(_score_sentence(summary), list(_doubts(summary)), Opening.of(summary))

    def with_sentences(self, sentences: Sequence[str]) -> Self:
        """Return the same, with an opening that ends with these sentences."""
        opening = replace(self.opening, sentences=[*self.opening.sentences, Sentence(" ".join(sentences))])
        return replace(self, opening=opening)


def _score_sentence(summary: Summary) -> str:
    (arm,) = summary.arms
    if "auroc" in arm.metrics:
        score = f"Its AUROC is {percent(arm.metrics['auroc'].mean)}"
        score += f" (95% interval {percent_interval(arm.auroc_interval)})" if arm.auroc_interval else ""
    else:
        score = f"Its accuracy is {percent(arm.metrics['accuracy'].mean)}%"
    study = summary.study
    if study.design == Design.FIXED:
        return f"{score}, on a test side of {summary.n_test:.0f} images, which nothing was fitted on."
    return (
        f"{score}, as the mean over the folds of a {study.split_kind}, on {study.data.images} images in "
        f"{study.data.groups} groups. Each fold's network was trained as this one was, but without that fold."
    )


def _doubts(summary: Summary) -> Iterator[str]:
    """Yield the audit's concerns, the largest first, and then what it has not seen."""
    audit = summary.audit
    if "auroc" in summary.arms[0].metrics and not summary.arms[0].beats_chance:
        yield "The score is no better than chance, as far as these images can show."
    concerns = [headline(audit, conclusion) for conclusion in audit.judged if conclusion.is_a_concern]
    concerns += summary.file_warnings
    if summary.leak:
        concerns.insert(0, summary.leak.warning)
    yield from concerns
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
