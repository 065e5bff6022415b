"""What the paired differences in AUROC allow one to say, in a plain sentence."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from kacim.plumbing.formats import interval, p_in_a_sentence, points
from kacim.scoring.paired import LEVEL, PairedDifference, holm, pairs_needed

Outcome = Literal["better", "worse", "no detectable difference", "too few runs", "undefined", "baseline at chance"]


@dataclass(frozen=True)
class Verdict:
    """What an arm's comparison with the baseline showed."""

    outcome: Outcome
    holds_for_new_images: bool
    holm_wilcoxon_p: float | None
    holm_corrected_p: float | None
    sentence: str


def verdicts(
    differences: Mapping[str, PairedDifference | None],
    by_site: bool = False,
    metric: str = "AUROC",
    baseline: str = "the baseline",
) -> dict[str, Verdict]:
    """Return a verdict for each arm, with Holm's correction across the arms that have a difference.

    With `by_site`, a pair is a left-out site and not a seed. `metric` and `baseline` are as a sentence names them.
    """
    tested = {name: difference for name, difference in differences.items() if difference is not None}
    wilcoxon_ps = {}
    corrected_ps = {}
    for name, difference in tested.items():
        wilcoxon_ps[name] = difference.wilcoxon_p
        # An arm that has no corrected test still counts as one that was tried.
        corrected_ps[name] = 1.0 if difference.corrected_p is None else difference.corrected_p
    wilcoxon_ps = _holm_by_name(wilcoxon_ps)
    corrected_ps = _holm_by_name(corrected_ps)

    judge = _Judge(len(tested), by_site, metric, baseline)
    verdict_of = {name: judge.undefined(name) for name in differences if name not in tested}
    for name, difference in tested.items():
        corrected_p = None if difference.corrected_p is None else corrected_ps[name]
        verdict_of[name] = judge.verdict(name, difference, wilcoxon_ps[name], corrected_p)
    return verdict_of


def baseline_at_chance(name: str) -> Verdict:
    """Return the verdict on an arm whose baseline has learned nothing that could be improved on."""
    sentence = (
        f"No verdict on {name}: the baseline is no better than chance, so a difference from it would mean little."
    )
    return Verdict("baseline at chance", False, None, None, sentence)


def _holm_by_name(pvalues: Mapping[str, float]) -> dict[str, float]:
    return dict(zip(pvalues, holm(list(pvalues.values())), strict=True))


@dataclass(frozen=True)
class _Judge:
    """Decides and words the verdicts of one study."""

    arms: int  # how many were tested
    by_site: bool
    metric: str
    baseline: str

    def undefined(self, name: str) -> Verdict:
        """Return the verdict on an arm whose runs lack the metric."""
        cause = "the test sets have a single class"
        if self.metric != "AUROC":
            cause = "a class shares no subgroup with another class"
        return Verdict("undefined", False, None, None, f"No verdict on {name}: {cause}, so {self.metric} is undefined.")

    def verdict(self, name: str, difference: PairedDifference, wilcoxon_p: float, corrected_p: float | None) -> Verdict:
        """Return the verdict on an arm. Both p-values have Holm's correction already."""
        is_significant = wilcoxon_p < LEVEL
        # Holm's later steps are milder, so an arm can be significant with fewer pairs than the first step needs.
        least_pairs = pairs_needed(1 if is_significant else self.arms)
        if difference.pairs < least_pairs:
            return Verdict("too few runs", False, wilcoxon_p, corrected_p, self._too_few_sentence(name, difference))

        test = "Holm-adjusted Wilcoxon" if self.arms > 1 else "Wilcoxon"
        evidence = f"{self._size(difference)}, {test} {p_in_a_sentence(wilcoxon_p)}"
        things = "sites" if self.by_site else "images"
        holds_for_new_images = False
        if is_significant:
            outcome: Outcome = "better" if difference.direction > 0 else "worse"
            finding = f"{name} is {outcome} than {self.baseline}"
            tests_agree_on_the_side = difference.mean * difference.direction > 0
            holds_for_new_images = corrected_p is not None and corrected_p < LEVEL and tests_agree_on_the_side
            if holds_for_new_images:
                reach = "and on new images of the same kind too"
            else:
                reach = f"but that is not shown for new {things}"
        else:
            outcome = "no detectable difference"
            finding = f"There is no detectable difference between {name} and {self.baseline}"
            reach = f"and none is claimed for new {things}"
        sentence = f"{finding} on these {things} ({evidence}), {reach} ({self._interval(difference)})."
        return Verdict(outcome, holds_for_new_images, wilcoxon_p, corrected_p, sentence)

    def _too_few_sentence(self, name: str, difference: PairedDifference) -> str:
        evidence = self._size(difference)
        if self.by_site and difference.pairs > 1:
            evidence += f", {self._interval(difference)}"
        lacking = "sites" if self.by_site else "runs"
        return f"No verdict on {name}: too few {lacking} ({evidence}; Wilcoxon's test needs {pairs_needed(self.arms)})."

    def _size(self, difference: PairedDifference) -> str:
        """Return a phrase such as "AUROC +0.25 points over 20 pairs"."""
        unit = "site" if self.by_site else "pair"
        if difference.pairs != 1:
            unit += "s"
        return f"{self.metric} {points(difference.mean)} points over {difference.pairs} {unit}"

    def _interval(self, difference: PairedDifference) -> str:
        """Return a phrase with the interval that suits the study's design."""
        if self.by_site:
            return f"95% interval over sites {interval(difference.plain_interval)}"
        if difference.corrected_interval:
            return f"corrected 95% interval {interval(difference.corrected_interval)}"
        return f"the test set is fixed; plain 95% interval {interval(difference.plain_interval)}"
