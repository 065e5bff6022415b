"""What is measured of one model on one attribute. docs/reference/audit-files.md defines each figure."""

from dataclasses import dataclass
from typing import Any, Self

RATES = {"auroc": "AUROC", "sensitivity": "Sensitivity", "specificity": "Specificity"}  # of a subgroup, with titles


@dataclass(frozen=True)
class Figures:
    """The columns of audit.csv, in their order. A figure that is undefined is None."""

    auroc_alone: float | None = None
    auroc_within: float | None = None
    auroc_balanced: float | None = None
    auroc_worst_pair: float | None = None
    kappa: float | None = None
    pvalue: float | None = None
    auroc: float | None = None
    auroc_low: float | None = None
    auroc_high: float | None = None
    auroc_within_low: float | None = None
    auroc_within_high: float | None = None
    auroc_balanced_low: float | None = None
    auroc_balanced_high: float | None = None

    def with_interval(self, name: str) -> list[float | None]:
        """Return the pooled, within or balanced AUROC of that name, and the two ends of its interval."""
        return [getattr(self, name + end) for end in ("", "_low", "_high")]


@dataclass(frozen=True)
class Subgroup:
    """The images that share one value of an attribute. What rests on too few of them is None."""

    index: int
    value: str
    groups: float
    counts: list[float]  # of each class
    quantiles: list[list[float] | None]  # of each class's scores
    # Each of the `RATES`, with the two ends of its interval.
    auroc: list[float] | None
    sensitivity: list[float] | None
    specificity: list[float] | None

    @property
    def rates(self) -> list[list[float] | None]:
        """The `RATES`, in their order."""
        return [self.auroc, self.sensitivity, self.specificity]


@dataclass(frozen=True)
class RimFacts:
    """What an audit of the rim has beyond that of a column."""

    auroc_low: float | None  # the lower end of the interval of its AUROC alone
    left_out: int  # how many of the images have no score of the rim


@dataclass(frozen=True)
class AttributeAudit:
    """All that was measured of one model, or of one run of a study, on one attribute."""

    figures: Figures
    effective_images: list[float | None]  # of each class, in the balanced AUROC
    subgroups: list[Subgroup]
    is_cut: bool  # whether the attribute holds numbers, which were cut into subgroups
    reason: str | None  # why there is no p-value
    caveats: list[str]  # about the p-value
    rim: RimFacts | None = None

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Return the audit that `dataclasses.asdict` turned into `stored`."""
        parts: dict[str, Any] = {
            "figures": Figures(**stored["figures"]),
            "subgroups": [Subgroup(**subgroup) for subgroup in stored["subgroups"]],
            "rim": RimFacts(**stored["rim"]) if stored.get("rim") else None,
        }
        return cls(**stored | parts)
