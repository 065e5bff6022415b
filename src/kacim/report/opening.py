"""The answer that a study's report opens with, on the page and in the terminal."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

from kacim.analysis.summary import Summary
from kacim.audit.sentences import headline, verdicts
from kacim.config.arms import BASELINE
from kacim.plumbing.formats import percent, percent_interval
from kacim.results.records import Design


class Sentence(NamedTuple):
    """One paragraph of the opening."""

    text: str
    is_warning: bool = False
    section: str | None = None  # the anchor of its details on the page


@dataclass(frozen=True)
class Opening:
    """The score, the largest reason to doubt it, and a verdict for each arm against the baseline."""

    sentences: list[Sentence]
    other_warnings: list[str]  # those that the opening has not given
    other_verdicts: list[str]  # of the audit, which neither the opening nor a warning has given

    @classmethod
    def of(cls, summary: Summary, score: str | None = None) -> Self:
        """Return the opening of that study's report. A doubt that leaves a score with no meaning comes before it.

        `score` takes the place of the usual sentence on the score.
        """
        sentences = [Sentence(score or _score_sentence(summary))] if summary.arms else []
        if doubts := list(_doubts(summary)):
            (is_a_concern, cost), doubt = max(doubts, key=lambda ranked: ranked[0])
            sentences.insert(0 if is_a_concern and cost == math.inf else 1, doubt)
        sentences += [Sentence(comparison.verdict.sentence) for comparison in summary.comparisons]
        said = [sentence.text for sentence in sentences]
        return cls(
            sentences,
            other_warnings=[warning for warning in summary.warnings if warning not in said],
            other_verdicts=[verdict for verdict in verdicts(summary.audit) if verdict not in said + summary.warnings],
        )


def _doubts(summary: Summary) -> Iterator[tuple[tuple[bool, float], Sentence]]:
    """Yield each doubt with its importance: whether it is a concern, and the AUROC that it may cost."""
    audit = summary.audit
    for conclusion in audit.judged[:1]:
        text = headline(audit, conclusion)
        yield (
            conclusion.importance,
            Sentence(text, text in summary.warnings, None if audit.is_one_quiet_line else "audit"),
        )
    if summary.leak:
        yield (True, summary.leak.auroc_lost), Sentence(summary.leak.warning, is_warning=True, section="copies")
    for warning, control in summary.file_warnings.items():  # what these cost the model is unknown
        yield (True, math.inf if control.gives_away else 0), Sentence(warning, is_warning=True)


def _score_sentence(summary: Summary) -> str:
    """Return the first arm's AUROC with its interval. That is the baseline, if it has a finished run."""
    first = summary.arms[0]
    if first.arm != BASELINE:
        subject = first.arm.name
    elif summary.baseline_only:
        subject = "The classifier"
    else:
        subject = "The baseline"
    run_count = len(first.seeds)
    runs = "in one run" if run_count == 1 else f"as the mean of {run_count} runs"
    if "auroc" not in first.metrics:  # test images of a single class have none
        return f"{subject} has an accuracy of {percent(first.metrics['accuracy'].mean)}%, {runs}."

    score = percent(first.metrics["auroc"].mean)
    if first.auroc_interval:
        units = "sites" if summary.study.design == Design.SITES else "images"
        score += f" (95% interval over {units} {percent_interval(first.auroc_interval)})"
    return f"{subject} has an AUROC of {score}, {runs}. {_advice_on_quoting(summary)}"


def _advice_on_quoting(summary: Summary) -> str:
    settings = summary.study.settings
    if not summary.arms[0].beats_chance:
        return "That is no better than chance, as far as these images can show."
    if settings.explore:
        return "It is of validation images, so do not quote it."
    if summary.leak or (settings.split == "image" and summary.study.data.groups < summary.study.data.images):
        return "The split leaks, so do not quote it."
    if any(is_a_concern for (is_a_concern, _), _ in _doubts(summary)):
        return "That is the score to quote, together with the doubt on it."
    return "That is the score to quote."
