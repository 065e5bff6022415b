"""An audit's tables, sentences and files."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kacim.audit.findings import FIGURES, Audit
from kacim.audit.subgroups import LEAST, RATES
from kacim.report.formats import NONE, p_value, percent
from kacim.report.grids import Grid
from kacim.results.statistics import LEVEL
from kacim.results.subgroup_aurocs import mean_of_known
from kacim.tables.writing import csv_text

LIMITS = (
    "A dependence is a finding, not proof of cheating. The audit can't know why it is there: lesions of one class "
    "really differ between clinics, and some attributes, such as age, are fair to use. Nor does it see an attribute "
    "that it was not given."
)
_MOST_CLASSES_COUNTED = 7


def _mean(lists: Sequence[list[float] | None]) -> list[float] | None:
    """Over the runs, if at least half of them have it."""
    known = [each for each in lists if each]
    return np.mean(known, axis=0).tolist() if 2 * len(known) >= len(lists) else None


@dataclass(frozen=True)
class AuditReport:
    audits: Sequence[Audit]
    classes: list[str]

    @property
    def attributes(self) -> list[str]:
        return list(dict.fromkeys(audit.attribute for audit in self.audits))

    @property
    def arms(self) -> list[str]:
        return sorted(dict.fromkeys(audit.arm for audit in self.audits), key=lambda arm: arm != "baseline")

    @property
    def who(self) -> str:
        return "Model" if self.audits and self.audits[0].seed is None else "Arm"

    def _of(self, attribute: str, arm: str) -> list[Audit]:
        return [audit for audit in self.audits if (audit.attribute, audit.arm) == (attribute, arm)]

    def _means(self, attribute: str, arm: str) -> dict[str, Any]:
        runs = [audit.figures for audit in self._of(attribute, arm)]
        tested = [p for run in runs if (p := run["pvalue"]) is not None]
        means = {name: mean_of_known([run[name] for run in runs]) for name in runs[0]}
        median = float(np.median(tested)) if tested else None
        return means | {"pvalue": median, "flagged": sum(p <= LEVEL for p in tested), "tested": len(tested)}

    def verdicts(self) -> list[str]:
        """Of the baseline, or of each model in a table."""
        arms = self.arms if self.who == "Model" else self.arms[:1]
        return [self._verdict(attribute, arm) for attribute in self.attributes for arm in arms]

    def _verdict(self, attribute: str, arm: str) -> str:
        found = self._means(attribute, arm)
        start = f"{attribute} ({arm}): " if len(self.arms) > 1 else f"{attribute}: "
        if found["auroc_within"] is None or not found["tested"]:
            return start + "no verdict: the test images have only one value of it, or no value with two classes."
        size = (
            f"Of {100 * found['auroc']:.0f} points of AUROC, {100 * found['auroc_within']:.0f} remain within one value"
        )
        size += (
            "." if found["auroc_alone"] is None else f"; the attribute alone scores {100 * found['auroc_alone']:.0f}."
        )
        evidence = f"flagged in {found['flagged']} of {found['tested']} runs"
        if found["tested"] == 1:
            evidence = f"p {shown}" if (shown := p_value(found["pvalue"]))[0] == "<" else f"p = {shown}"
        depends, worst = 2 * found["flagged"] > found["tested"], found["auroc_worst_pair"]
        if depends and worst is not None and worst < 0.5:  # a shortcut can leave the AUROC within values as it is
            size += f" The worst pair of values scores {100 * worst:.0f}, below chance."
        what = "the score depends on it" if depends else "no steady dependence on it shows"
        return f"{start}{size} Beyond the label, {what} (κ = {found['kappa']:.2f}, {evidence})."

    def grid(self) -> Grid:
        rows = []
        for attribute in self.attributes:
            for arm in self.arms:
                found = self._means(attribute, arm)
                aurocs = [percent(found[name]) for name in ("auroc_alone", "auroc", *FIGURES[1:4])]
                test = [NONE if found["kappa"] is None else f"{found['kappa']:.3f}", p_value(found["pvalue"])]
                flagged = [f"{found['flagged']} of {found['tested']}"] * (self.who == "Arm")
                rows.append([attribute, arm, *aurocs, *test, *flagged])
        header = ["Attribute", self.who, "Alone", "Pooled", "Within", "Balanced", "Worst pair", "κ"]
        header += ["Median p", "Flagged"] if self.who == "Arm" else ["p"]
        caption = (
            "The audit. AUROC in percent: of the attribute alone; and of the model on all images, within one value, "
            "with label and attribute made independent, and for one value's positives against one's negatives. "
            "κ and p are of the score and the attribute, given the label."
        )
        return Grid(caption, header, rows, text_columns=2)

    def subgroups(self, attribute: str, arm: str) -> list[dict[str, Any]]:
        """Means over the runs. A number's quartiles move a little between runs, and get their most common name."""
        by_index = defaultdict(list)
        for audit in self._of(attribute, arm):
            for row in audit.subgroups:
                by_index[row["index"]].append(row)
        return [
            {name: _mean([row[name] for row in rows]) for name in ("counts", *RATES)}
            | {"value": Counter(row["value"] for row in rows).most_common(1)[0][0]}
            | {"quantiles": list(map(_mean, zip(*(row["quantiles"] for row in rows), strict=True)))}
            for _, rows in sorted(by_index.items())
        ]

    def subgroup_grid(self, attribute: str) -> Grid:
        counted = self.classes if len(self.classes) <= _MOST_CLASSES_COUNTED else ["Images"]
        rows = []
        for arm in self.arms:
            for row in self.subgroups(attribute, arm):
                counts = row["counts"] if counted is self.classes else [sum(row["counts"])]
                rates = ["{} ({} to {})".format(*map(percent, row[name])) if row[name] else NONE for name in RATES]
                rows.append([arm, row["value"], *(f"{count:.0f}" for count in counts), *rates])
        caption = (
            f"Test images, and rates in percent with 95% intervals by group. A rate needs {LEAST} images of a class."
        )
        caption += " All are means over runs, so an interval is that of one run." * (self.who == "Arm")
        return Grid(caption, [self.who, attribute, *counted, *RATES.values()], rows, text_columns=2)

    def files(self) -> dict[str, str]:
        keys = [[audit.arm, audit.seed, audit.attribute] for audit in self.audits]
        figures = ([*key, *map(audit.figures.get, FIGURES)] for key, audit in zip(keys, self.audits, strict=True))
        rates = [name + end for name in RATES for end in ("", "_low", "_high")]
        subgroups = (
            [*key, row["value"], sum(row["counts"]), row["groups"], *row["counts"]]
            + [value for name in RATES for value in row[name] or [None] * 3]
            for key, audit in zip(keys, self.audits, strict=True)
            for row in audit.subgroups
        )
        start, counts = ["arm", "seed", "attribute"], [f"n_{name}" for name in self.classes]
        return {
            "audit.csv": csv_text([*start, *FIGURES], figures),
            "subgroups.csv": csv_text([*start, "value", "n", "groups", *counts, *rates], subgroups),
        }
