"""What a results folder says about its study and each of its runs."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from enum import StrEnum, auto
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from kacim.config.arms import Run
from kacim.config.settings import UNSET, Recipe, SplitSettings

FINISHED = "finished"  # the status of a run that has no failure

Stored = TypeVar("Stored")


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
    has_ids: bool = True  # whether any image has the id of a patient or a lesion; older folders don't say


@dataclass(frozen=True)
class SharedSettings(Recipe, SplitSettings):
    """The settings that all of a study's runs share. `data` and `test_data` are fingerprints of content."""

    data: str = ""
    group_copies: bool = False


class Design(StrEnum):
    """What a study's runs are tested on."""

    RANDOM = auto()  # splits
    FOLDS = auto()
    FIXED = auto()  # one test set
    SITES = auto()  # each left out in turn
    NOTHING = auto()


@dataclass(frozen=True)
class Study:
    """The content of `study.json`."""

    identity: dict[str, Any]  # the `SharedSettings` as they are stored, whose hash names the folder
    data: DataDescription
    # Fingerprints that all runs must share too, but that are no part of the folder's name. A key says in a phrase
    # what was fingerprinted, such as "the nuisance values of --test-data".
    checks: dict[str, str] = field(default_factory=dict)
    # The sets of copies that the splits keep together, by the start of each file's hash. Another processor may find
    # slightly other sets, so all later runs use these. None if copies are not kept together, and in folders of 0.2.
    copies: list[list[str]] | None = None

    @cached_property
    def settings(self) -> SharedSettings:
        """The settings that all runs share."""
        return from_known_keys(SharedSettings, self.identity)

    @property
    def all_settings(self) -> dict[str, Any]:
        """The `identity`, and after it the defaults that it leaves out."""
        defaults = UNSET | {"group_copies": self.copies is not None}
        return self.identity | {name: default for name, default in defaults.items() if name not in self.identity}

    @property
    def design(self) -> Design:
        """What is tested."""
        if self.settings.folds:
            return Design.FOLDS
        if self.settings.test_data or self.settings.split_column:
            return Design.FIXED
        if self.settings.leave_out:
            return Design.SITES
        return Design.RANDOM if self.settings.test_fraction else Design.NOTHING

    @property
    def primary(self) -> str:
        """The metric that verdicts and tuning rest on."""
        return "auroc_balanced" if self.settings.nuisance else "auroc"

    @property
    def split_kind(self) -> str:
        """The design in words."""
        settings = self.settings
        match self.design:
            case Design.FIXED:
                return "a fixed test set"
            case Design.SITES:
                return f"each value of {settings.leave_out} left out in turn"
            case Design.FOLDS:
                return f"stratified {settings.folds}-fold cross-validation by {settings.split}"
            case Design.RANDOM:
                test_percent = 100 * settings.test_fraction
                return f"stratified random {100 - test_percent:g}/{test_percent:g} splits by {settings.split}"
        if settings.validate:
            return "no test set: a part of the images validates, and is not trained on"
        if settings.train_fraction < 1 or settings.trap is not None:
            return "no test set: a part of the images trains"
        return "no split: every image trains"

    @property
    def default_folder(self) -> Path:
        """The results folder, unless `--out` names another."""
        return Path("results", f"{self.data.name}-{short_hash(self.identity)}")


@dataclass(frozen=True)
class RunRecord:
    """The content of a run's `run.json`."""

    run: Run
    failure: str | None = None  # why the run did not finish
    settings: dict[str, Any] = field(default_factory=dict)  # the `identity` of its study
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
    n_dropped: int = 0  # images that share a group with another side
    n_remembered: int = 0  # images that were not held out, because the starting weights trained on their group
    left_out: str | None = None  # the site that it tested
    by_epoch: list[dict[str, float | None]] = field(default_factory=list)  # the validation loss and AUROC
    best_epoch: int | None = None  # with --patience, the epoch that was tested, counted from 1
    checksums: dict[str, str] = field(default_factory=dict)  # of the run's other files; format 1 lacks them

    @property
    def finished(self) -> bool:
        return self.failure is None

    @property
    def status(self) -> str:
        """The outcome in words, as run.json and runs.csv have it."""
        return self.failure or FINISHED

    @property
    def scored(self) -> bool:
        """Whether the run finished and has scores. A final model has no test images, and so has none."""
        return self.finished and bool(self.n_test)

    @property
    def weight(self) -> float:
        """The λ that the run trained with."""
        return float(self.choice.get("lambda", self.run.arm.weight))


def from_known_keys(dataclass_type: type[Stored], stored: Mapping[str, Any]) -> Stored:
    """Build a dataclass from stored JSON. Keys that are none of its fields are passed over."""
    names = [field.name for field in fields(dataclass_type)]  # type: ignore[arg-type]
    return dataclass_type(**{name: stored[name] for name in names if name in stored})


def short_hash(value: Any, digits: int = 8) -> str:
    """Return the first hexadecimal digits of the hash of a value, which JSON must be able to hold."""
    text = json.dumps(value, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:digits]
