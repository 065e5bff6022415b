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
    notes: list[str] = field(default_factory=list)  # what the user should act on, which a report warns of
    skipped: dict[str, str] = field(default_factory=dict)  # image → why it was left out
    demo: bool = False
    facts: list[str] = field(default_factory=list)  # what is worth knowing about the images, but needs no action


@dataclass(frozen=True)
class Study:
    """The content of `study.json`."""

    settings: dict[str, Any]  # what all runs share; `data` and `test_data` are fingerprints of content
    data: DataDescription
    # Fingerprints that all runs must share too, but that are no part of the folder's name. A key says in a phrase
    # what was fingerprinted, such as "the nuisance values of --test-data".
    checks: dict[str, str] = field(default_factory=dict)

    @property
    def design(self) -> str:
        """What is tested: "random" splits, "folds", a "fixed" test set, left-out "sites", or "nothing"."""
        if self.settings["test_data"] or self.settings.get("split_column"):
            return "fixed"
        if self.settings.get("leave_out"):
            return "sites"
        if self.settings.get("folds"):
            return "folds"
        if self.settings["test_fraction"]:
            return "random"
        return "nothing"

    @property
    def primary(self) -> str:
        """The metric that verdicts and tuning rest on."""
        return "auroc_balanced" if self.settings.get("nuisance") else "auroc"

    @property
    def split_kind(self) -> str:
        """The design in words."""
        unit = self.settings["split"]
        test_fraction = self.settings["test_fraction"]
        match self.design:
            case "fixed":
                return "a fixed test set"
            case "sites":
                return f"each value of {self.settings['leave_out']} left out in turn"
            case "folds":
                return f"stratified {self.settings['folds']}-fold cross-validation by {unit}"
            case "random":
                return f"stratified random {100 * (1 - test_fraction):g}/{100 * test_fraction:g} splits by {unit}"
        if self.settings.get("validate"):
            return "no test set: a part of the images validates, and is not trained on"
        if self.settings["train_fraction"] < 1 or self.settings.get("trap") is not None:
            return "no test set: a part of the images trains"
        return "no split: every image trains"

    @property
    def default_folder(self) -> Path:
        """The results folder, unless `--out` names another."""
        return Path("results", f"{self.data.name}-{short_hash(self.settings)}")


@dataclass(frozen=True)
class RunRecord:
    """The content of a run's `run.json`."""

    run: Run
    status: str  # FINISHED, or why the run did not finish
    settings: dict[str, Any] = field(default_factory=dict)
    n_train: int | None = None
    n_test: int | None = None
    steps: int = 0
    seconds: float = 0.0
    metrics: dict[str, float | None] = field(default_factory=dict)
    confusion: list[list[int]] = field(default_factory=list)  # counts, with a row for each true class
    train_counts: list[int] = field(default_factory=list)  # the training images of each class
    environment: dict[str, Any] = field(default_factory=dict)
    validation: list[float | None] = field(default_factory=list)  # the AUROC of each value of the arm's grid
    choice: dict[str, Any] = field(default_factory=dict)  # the tuned setting → its value
    n_validation: int = 0
    n_dropped: int | None = None  # images that share a group with another side; format 1 lacks it
    left_out: str | None = None  # the site that it tested
    by_epoch: list[dict[str, float | None]] = field(default_factory=list)  # the validation loss and AUROC
    best_epoch: int | None = None  # with --patience, the epoch that was tested, counted from 1
    checksums: dict[str, str] = field(default_factory=dict)  # of the run's other files; format 1 lacks them

    @property
    def finished(self) -> bool:
        return self.status == FINISHED

    @property
    def scored(self) -> bool:
        """Whether the run finished and has scores. A final model has no test images, and so has none."""
        return self.finished and bool(self.n_test)

    @property
    def weight(self) -> float:
        """The λ that the run trained with."""
        return float(self.choice.get("lambda", self.run.arm.weight))


def short_hash(value: Any, digits: int = 8) -> str:
    """Return the first hexadecimal digits of the hash of a value, which JSON must be able to hold."""
    text = json.dumps(value, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:digits]
