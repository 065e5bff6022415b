"""An arm, which is a regulariser with settings of its own, and a run, which is an arm on one seed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self


@dataclass(frozen=True)
class Arm:
    """One of the things that a study compares."""

    name: str
    regularizer: str
    weight: float  # λ; where it is tuned, the first of its values
    overrides: dict[str, Any] = field(default_factory=dict, hash=False)  # of the shared settings
    options: dict[str, Any] = field(default_factory=dict, hash=False)  # the regulariser's keywords
    grid: dict[str, list[Any]] = field(default_factory=dict, hash=False)  # one setting → the values to tune among

    def choosing(self, choice: Mapping[str, Any]) -> "Arm":
        """Return the arm with its tuned setting fixed at the value in `choice`."""
        overrides = self.overrides | dict(choice)
        weight = overrides.pop("lambda", self.weight)
        return Arm(self.name, self.regularizer, weight, overrides, self.options)

    @property
    def order(self) -> tuple[bool, bool, str, float, str]:
        """A key that sorts the baseline first, then each regulariser's arms by λ, then the arms with none."""
        return self != BASELINE, self.regularizer == "none", self.regularizer, self.weight, self.name


BASELINE = Arm("baseline", "none", 0.0)
_STORED_IF_SET = ("overrides", "options", "grid")  # an arm's fields that a run's record leaves out when they are empty


@dataclass(frozen=True)
class Run:
    """One arm, trained and tested on one seed's split."""

    arm: Arm
    seed: int

    @property
    def name(self) -> str:
        """The name of the run's folder, such as baseline-seed0."""
        return f"{self.arm.name}-seed{self.seed}"

    @property
    def folder(self) -> str:
        """The path of the run's folder inside a results folder."""
        return f"runs/{self.name}"

    def __str__(self) -> str:
        return f"{self.arm.name}, seed {self.seed}"

    def as_json(self) -> dict[str, Any]:
        """Return the run as a results folder stores it."""
        arm = self.arm
        stored = {"arm": arm.name, "regularizer": arm.regularizer, "lambda": arm.weight, "seed": self.seed}
        return stored | {key: getattr(arm, key) for key in _STORED_IF_SET if getattr(arm, key)}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Return the run that `as_json` stored."""
        extras = {key: stored[key] for key in _STORED_IF_SET if key in stored}
        arm = Arm(stored["arm"], stored["regularizer"], stored["lambda"], **extras)
        return cls(arm, stored["seed"])
