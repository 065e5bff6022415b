"""The answer that a study's report opens with, on the page and in the terminal."""

from dataclasses import dataclass
from typing import Self

from kacim.audit.conclusions import importance
from kacim.config.arms import BASELINE
from kacim.report.audit import AuditReport
from kacim.report.formats import percent, percent_interval
from kacim.report.summary import Summary


@dataclass(frozen=True)
class Opening:
    """The sentences at the top of a report, in their order. A study may lack any of them."""

    score: str | None
    comparisons: list[str]  # a verdict for each arm against the baseline
    doubt: str | None  # the largest reason to doubt the score: an attribute, the rim, or copies
    doubt_is_the_leak: bool

    @classmethod
    def of(cls, summary: Summary, audit: AuditReport) -> Self:
        """Return the opening of that study's report."""
        doubt = audit.verdicts()[0] if audit.audits else None
        doubt_is_the_leak = False
        if summary.leak and (not audit.audits or (True, summary.leak.auroc_lost) > importance(audit.judged[0])):
            doubt = summary.leak.warning
            doubt_is_the_leak = True
        return cls(
            score=_score_sentence(summary) if summary.arms else None,
            comparisons=[comparison.verdict.sentence for comparison in summary.comparisons],
            doubt=doubt,
            doubt_is_the_leak=doubt_is_the_leak,
        )

    def other_warnings(self, summary: Summary) -> list[str]:
        """Return the warnings that the opening has not given."""
        return [warning for warning in summary.warnings if warning != self.doubt]

    def other_verdicts(self, summary: Summary, audit: AuditReport) -> list[str]:
        """Return the audit's verdicts that neither the opening nor a warning has given."""
        return [verdict for verdict in audit.verdicts() if verdict not in (self.doubt, *summary.warnings)]


def _score_sentence(summary: Summary) -> str:
    """Return the first arm's AUROC and accuracy. That is the baseline, if it has a finished run."""
    first = summary.arms[0]
    if first.arm != BASELINE:
        subject = first.arm.name
    elif summary.baseline_only:
        subject = "The classifier"
    else:
        subject = "The baseline"

    scores = f"an accuracy of {percent(first.metrics['accuracy'].mean)}%"
    if "auroc" in first.metrics:  # test images of a single class have none
        auroc = percent(first.metrics["auroc"].mean)
        if first.auroc_interval:
            auroc += f" (95% interval over images {percent_interval(first.auroc_interval)})"
        scores = f"an AUROC of {auroc} and {scores}"
    run_count = len(first.seeds)
    runs = "in one run" if run_count == 1 else f"as the mean of {run_count} runs"
    return f"{subject} has {scores}, {runs}."
