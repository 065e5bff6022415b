"""What a results folder says about its study and each of its runs."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kacim.config.arms import Run

FINISHED = "finished"


@dataclass(frozen=True)
class DataDescription:
    """What a report says about a study's images."""

    name: str
    images: int
    groups: int
    classes: dict[str, int]  # name → count, in the order of the class indices
    positive: str | None
    root: str  # the paths in predictions.csv start here
    notes: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # image → why it was left out
    demo: bool = False


@dataclass(frozen=True)
class Study:
    settings: dict[str, Any]  # what all runs share; `data` and `test_data` are fingerprints of content
    data: DataDescription
    # Fingerprints that all runs must share too, but that are no part of the folder's name. A key says in a phrase
    # what was fingerprinted, such as "the nuisance values of --test-data".
    checks: dict[str, str] = field(default_factory=dict)

    @property
    def design(self) -> str:
        """What is tested: "random" splits, "folds", a "fixed" test set, left-out "sites", or "nothing"."""
        settings = self.settings
        if settings["test_data"] or settings.get("split_column"):
            return "fixed"
        if settings.get("leave_out"):
            return "sites"
        return "folds" if settings.get("folds") else "random" if settings["test_fraction"] else "nothing"

    @property
    def primary(self) -> str:
        """The metric that verdicts and tuning rest on."""
        return "auroc_balanced" if self.settings.get("nuisance") else "auroc"

    @property
    def split_kind(self) -> str:
        given, share = self.settings, self.settings["test_fraction"]
        return {
            "fixed": "a fixed test set",
            "sites": f"each value of {given.get('leave_out')} left out in turn",
            "folds": f"stratified {given.get('folds')}-fold cross-validation by {given['split']}",
            "random": f"stratified random {100 * (1 - share):g}/{100 * share:g} splits by {given['split']}",
            "nothing": "no split: every image trains",
        }[self.design]

    @property
    def default_folder(self) -> Path:
        return Path("results", f"{self.data.name}-{short_hash(self.settings)}")


@dataclass(frozen=True)
class RunRecord:
    """The content of a run's `run.json`."""

    run: Run
    status: str  # FINISHED, or why not
    settings: dict[str, Any] = field(default_factory=dict)
    n_train: int | None = None
    n_test: int | None = None
    steps: int = 0
    seconds: float = 0.0
    metrics: dict[str, float | None] = field(default_factory=dict)
    confusion: list[list[int]] = field(default_factory=list)  # counts; a row a true class
    train_counts: list[int] = field(default_factory=list)
    environment: dict[str, Any] = field(default_factory=dict)
    validation: list[float | None] = field(default_factory=list)  # the AUROC of each value of the arm's grid
    choice: dict[str, Any] = field(default_factory=dict)  # the tuned setting → its value
    n_validation: int = 0
    n_dropped: int | None = None  # images that share a group with another side; format 1 lacks it
    left_out: str | None = None  # the site that it tested
    by_epoch: list[dict[str, float | None]] = field(default_factory=list)  # the validation loss and AUROC
    best_epoch: int | None = None  # from 1: with --patience, the one that was tested
    checksums: dict[str, str] = field(default_factory=dict)  # of the run's other files; format 1 lacks them

    @property
    def finished(self) -> bool:
        return self.status == FINISHED

    @property
    def scored(self) -> bool:
        """Finished, and not a final model, which has no test images."""
        return self.finished and bool(self.n_test)

    @property
    def weight(self) -> float:
        """The λ that it trained with."""
        return float(self.choice.get("lambda", self.run.arm.weight))


def short_hash(value: Any, digits: int = 8) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:digits]
