"""What the paired AUROC differences allow one to say, in a plain sentence."""

from collections.abc import Mapping
from dataclasses import dataclass

from kacim.report.formats import interval, p_value, points
from kacim.results.statistics import LEVEL, PairedDifference, holm, pairs_needed


@dataclass(frozen=True)
class Verdict:
    outcome: str  # "better", "worse", "no detectable difference", "too few runs" or "undefined"
    holds_for_new_images: bool
    holm_wilcoxon_p: float | None
    holm_corrected_p: float | None
    sentence: str


def verdicts(
    differences: Mapping[str, PairedDifference | None], by_site: bool = False, metric: str = "AUROC"
) -> dict[str, Verdict]:
    """A verdict for each arm, with Holm's correction across the arms that have an AUROC."""
    tested = {name: difference for name, difference in differences.items() if difference}
    wilcoxon = holm([difference.wilcoxon_p for difference in tested.values()])
    corrected = holm([1.0 if d.corrected_p is None else d.corrected_p for d in tested.values()])
    judged = {
        name: _verdict(
            name, difference, ranked, None if difference.corrected_p is None else student, len(tested), by_site, metric
        )
        for (name, difference), ranked, student in zip(tested.items(), wilcoxon, corrected, strict=True)
    }
    undefined = "No verdict on {}: the test sets have a single class" + " in each subgroup" * (metric != "AUROC")
    undefined += f", so {metric} is undefined."
    return {
        name: judged.get(name, Verdict("undefined", False, None, None, undefined.format(name))) for name in differences
    }


def _verdict(
    name: str,
    difference: PairedDifference,
    wilcoxon_p: float,
    corrected_p: float | None,
    arms: int,
    by_site: bool,
    metric: str,
) -> Verdict:
    pairs = f"{difference.pairs} {'site' if by_site else 'pair'}{'s' * (difference.pairs != 1)}"
    over_sites = f"95% interval over sites {interval(difference.plain_interval)}"
    evidence = f"{metric} {points(difference.mean)} points over {pairs}"
    significant = wilcoxon_p < LEVEL
    if difference.pairs < pairs_needed(1 if significant else arms):
        evidence += f", {over_sites}" * (by_site and difference.pairs > 1)
        lacking = "sites" if by_site else "runs"
        sentence = f"No verdict on {name}: too few {lacking} ({evidence}; Wilcoxon's test needs {pairs_needed(arms)})."
        return Verdict("too few runs", False, wilcoxon_p, corrected_p, sentence)

    shown = p_value(wilcoxon_p)
    evidence += f", {'Holm-adjusted ' * (arms > 1)}Wilcoxon p {shown if shown[0] == '<' else '= ' + shown}"
    general = significant and corrected_p is not None and corrected_p < LEVEL
    general = general and difference.mean * difference.direction > 0
    things = "sites" if by_site else "images"
    if significant:
        outcome = "better" if difference.direction > 0 else "worse"
        sentence = f"{name} is {outcome} than the baseline on these {things} ({evidence})"
        sentence += (
            ", and on new images of the same kind too" if general else f", but that is not shown for new {things}"
        )
    else:
        outcome = "no detectable difference"
        sentence = f"There is no detectable difference between {name} and the baseline on these {things} ({evidence})"
        sentence += f", and none is claimed for new {things}"
    if by_site:
        sentence += f" ({over_sites})."
    elif difference.corrected_interval:
        sentence += f" (corrected 95% interval {interval(difference.corrected_interval)})."
    else:
        sentence += f" (the test set is fixed; plain 95% interval {interval(difference.plain_interval)})."
    return Verdict(outcome, general, wilcoxon_p, corrected_p, sentence)
