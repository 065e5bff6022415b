"""The answer that a study's report opens with, on the page and in the terminal."""

from dataclasses import dataclass
from typing import Self

from kacim.analysis.summary import Summary
from kacim.audit.sentences import verdicts
from kacim.config.arms import BASELINE
from kacim.plumbing.formats import percent, percent_interval


@dataclass(frozen=True)
class Opening:
    """The sentences at the top of a report, in their order. A study may lack any of them."""

    score: str | None
    comparisons: list[str]  # a verdict for each arm against the baseline
    doubt: str | None  # the largest reason to doubt the score: an attribute, the rim, or copies
    doubt_is_the_leak: bool
    other_warnings: list[str]  # those that the opening has not given
    other_verdicts: list[str]  # of the audit, which neither the opening nor a warning has given

    @classmethod
    def of(cls, summary: Summary) -> Self:
        """Return the opening of that study's report."""
        audit_verdicts = verdicts(summary.audit)
        doubt = next(iter(audit_verdicts), None)
        doubt_is_the_leak = False
        if summary.leak and (not doubt or (True, summary.leak.auroc_lost) > summary.audit.judged[0].importance):
            doubt = summary.leak.warning
            doubt_is_the_leak = True
        return cls(
            _score_sentence(summary) if summary.arms else None,
            [comparison.verdict.sentence for comparison in summary.comparisons],
            doubt,
            doubt_is_the_leak,
            other_warnings=[warning for warning in summary.warnings if warning != doubt],
            other_verdicts=[verdict for verdict in audit_verdicts if verdict not in (doubt, *summary.warnings)],
        )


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
