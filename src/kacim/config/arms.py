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
        """The arm with its tuned setting fixed."""
        overrides = self.overrides | dict(choice)
        return Arm(self.name, self.regularizer, overrides.pop("lambda", self.weight), overrides, self.options)

    @property
    def order(self) -> tuple[bool, bool, str, float, str]:
        """The baseline, then each regulariser by λ, then arms with none."""
        return self != BASELINE, self.regularizer == "none", self.regularizer, self.weight, self.name


BASELINE = Arm("baseline", "none", 0.0)
_ARM_EXTRAS = ("overrides", "options", "grid")


@dataclass(frozen=True)
class Run:
    arm: Arm
    seed: int

    @property
    def name(self) -> str:
        return f"{self.arm.name}-seed{self.seed}"

    @property
    def folder(self) -> str:
        return f"runs/{self.name}"

    def __str__(self) -> str:
        return f"{self.arm.name}, seed {self.seed}"

    def as_json(self) -> dict[str, Any]:
        arm = self.arm
        own = {key: value for key in _ARM_EXTRAS if (value := getattr(arm, key))}
        return {"arm": arm.name, "regularizer": arm.regularizer, "lambda": arm.weight, "seed": self.seed, **own}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        own = {key: stored[key] for key in _ARM_EXTRAS if key in stored}
        return cls(Arm(stored["arm"], stored["regularizer"], stored["lambda"], **own), stored["seed"])
