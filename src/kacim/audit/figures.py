"""What is measured of one model on one attribute. docs/reference/results-folder.md defines each figure."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from scipy.special import ndtri

from kacim.scoring.aurocs import CHANCE
from kacim.scoring.intervals import NORMAL_QUANTILE

RATES = {"auroc": "AUROC", "sensitivity": "Sensitivity", "specificity": "Specificity"}  # of a subgroup, with titles

_WARNING_AUROC = 0.6
GIVING_AWAY = 0.99
# How often chance alone may pass for a shortcut, in any of the classes. It is set low because a score from folds of
# the same images varies more than its interval allows for.
_CHANCE_OF_A_WARNING = 0.004


class Control(NamedTuple):
    """How well something other than the content of an image predicts one class, against the rest."""

    label: int | None  # None for the positive one of two classes
    auroc: float
    low: float | None  # the lower end of its 95% interval by group
    class_count: int = 1  # how many classes were tried

    @property
    def is_high(self) -> bool:
        """Whether the AUROC is high enough to matter, be it luck or not."""
        return self.auroc >= _WARNING_AUROC

    @property
    def is_a_concern(self) -> bool:
        """Whether the AUROC is high, and surely more than luck."""
        if self.low is None or self.low <= CHANCE or not self.is_high:
            return False
        standard_error = (self.auroc - self.low) / NORMAL_QUANTILE
        margin = ndtri(1 - _CHANCE_OF_A_WARNING / self.class_count) * standard_error
        return bool(self.auroc - margin > CHANCE)

    @property
    def gives_away(self) -> bool:
        """Whether it all but decides the class."""
        return self.is_a_concern and self.auroc >= GIVING_AWAY


def strongest(controls: list[Control]) -> Control:
    """Return the control of the class that is predicted best, among those that are a concern if any is."""
    return max(controls, key=lambda control: (control.is_a_concern, control.auroc))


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

    @property
    def lost(self) -> float | None:
        """The pooled AUROC less the one within the attribute's values."""
        if self.auroc is None or self.auroc_within is None:
            return None
        return self.auroc - self.auroc_within


@dataclass(frozen=True)
class ClassAudit:
    """The figures of one class against the rest."""

    label: int | None  # None for the positive one of two classes, and for a mean that an earlier release stored
    figures: Figures
    alone_low: float | None  # the lower end of the interval of `figures.auroc_alone`
    class_count: int = 1  # how many classes were audited
    is_rare: bool = False  # whether its images are so few that its figures are mostly luck

    @property
    def control(self) -> Control:
        """What the attribute reaches alone."""
        return Control(self.label, self.figures.auroc_alone or 0, self.alone_low, self.class_count)

    @property
    def cost(self) -> float:
        """The AUROC that is lost, for ranking. Where no images are left to compare, it tops all."""
        if self.figures.lost is not None:
            return self.figures.lost
        is_a_stray = self.label is not None and not self.control.is_a_concern  # as one image with a site of its own is
        return -math.inf if self.figures.auroc is None or is_a_stray else math.inf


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

    left_out: int  # how many of the images have no score of the rim
    auroc_low: float | None = None  # `ClassAudit.alone_low`, as earlier releases stored it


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
    by_class: list[ClassAudit] = field(default_factory=list)  # earlier releases stored none

    @property
    def classes(self) -> list[ClassAudit]:
        """The figures of each class, or else the overall ones."""
        return self.by_class or [ClassAudit(None, self.figures, self.rim.auroc_low if self.rim else None)]

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Return the audit that `dataclasses.asdict` turned into `stored`."""
        parts: dict[str, Any] = {
            "figures": Figures(**stored["figures"]),
            "subgroups": [Subgroup(**subgroup) for subgroup in stored["subgroups"]],
            "rim": RimFacts(**stored["rim"]) if stored.get("rim") else None,
            "by_class": [
                ClassAudit(**entry | {"figures": Figures(**entry["figures"])}) for entry in stored.get("by_class", [])
            ],
        }
        return cls(**stored | parts)
