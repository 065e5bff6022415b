"""The results folder. docs/results-folder.md gives the format.

A run's own subfolder is the truth and each file appears atomically, so processes share a folder with no lock.
"""

import csv
import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Self

import numpy as np

from kacim import atomic
from kacim.config import SHARED_IF_SET
from kacim.errors import UserError
from kacim.tables import csv_text, spreadsheet_text

FORMAT = 1
FINISHED = "finished"
MODEL_FILE = "model.safetensors"
METRICS = ("accuracy", "balanced_accuracy", "auroc", "sensitivity", "specificity")
CURVES = ("loss", "cross_entropy", "kappa")
DEMO_NOTICE = (
    "This study is on generated demo images, not on HAM10000, and says nothing about skin lesions. "
    "For the real set, run `kacim fetch ham10000`, then train again."
)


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
    def folder(self) -> str:
        return f"runs/{self.arm.name}-seed{self.seed}"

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


@dataclass(frozen=True)
class Predictions:
    paths: Sequence[str]
    groups: Sequence[str]
    truth: np.ndarray  # (n,) class indices
    probabilities: np.ndarray  # (n, classes)


class ResultsFolder:
    def __init__(self, path: Path, study: Study) -> None:
        self.path = path
        self.study = study
        self.classes = list(study.data.classes)

    @classmethod
    def open(cls, path: str | Path) -> Self:
        path = Path(path)
        if not (path / "study.json").is_file():
            raise UserError(f"{path} has no study.json. Give the folder that `kacim train` wrote.")
        try:
            stored = _read_json(path / "study.json")
            version = stored["format"]
            if version <= FORMAT:
                return cls(path, Study(stored["settings"], _build(DataDescription, stored["data"])))
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(
                f"{path / 'study.json'} is damaged ({error!r}). Delete that file and repeat `kacim train`: "
                "finished runs are kept."
            ) from None
        raise UserError(f"{path} has format {version}, and this release reads up to {FORMAT}. Upgrade kacim.")

    @classmethod
    def join(cls, path: Path, study: Study) -> Self:
        """Start a folder for `study`, or open the one in `path` if it holds the same study."""
        if not (path / "study.json").exists():
            atomic.write_json(path / "study.json", {"format": FORMAT, **asdict(study)})
        folder = cls.open(path)
        if changes := _changes(folder.study.settings, study.settings):
            raise UserError(
                f"{path} holds a study with other settings: {changes}. Unlike runs are never averaged: "
                "give another --out, or the folder's settings."
            )
        return folder

    def note_plan(self, runs: Sequence[Run]) -> None:
        """Record which runs were asked for, so that a report can say which are missing."""
        plan = [run.as_json() for run in runs]
        atomic.write_json(self.path / "plans" / f"{short_hash(plan)}.json", plan)

    def planned(self) -> set[Run]:
        return {Run.from_json(run) for path in self.path.glob("plans/*.json") for run in _read_json(path)}

    def save(self, record: RunRecord, curves: Mapping[str, Sequence[float]], predictions: Predictions | None) -> None:
        folder = self.path / record.run.folder
        steps = zip(range(1, len(curves["loss"]) + 1), *(curves[name] for name in CURVES), strict=True)
        atomic.write_text(folder / "curves.csv", csv_text(["step", *CURVES], steps))
        if predictions is not None:
            header = ["path", "group", "truth", *(f"p_{name}" for name in self.classes)]
            atomic.write_text(folder / "predictions.csv", csv_text(header, self._rows(predictions)))
        stored = asdict(record)
        del stored["run"]
        # Written last: until it exists, the run has not happened.
        atomic.write_json(folder / "run.json", {"format": FORMAT, **record.run.as_json(), **stored})

    def _rows(self, predictions: Predictions) -> Iterable[list[Any]]:
        # Nine digits give back a float32 exactly.
        probabilities = [[float(f"{p:.9g}") for p in row] for row in predictions.probabilities.tolist()]
        names = [self.classes[index] for index in predictions.truth]
        rows = zip(predictions.paths, predictions.groups, names, probabilities, strict=True)
        return sorted([path, group, name, *row] for path, group, name, row in rows)

    def record(self, run: Run) -> RunRecord | None:
        """The run's record, or None if it has no readable one."""
        return self._load(self.path / run.folder)

    def records(self) -> list[RunRecord]:
        records = filter(None, map(self._load, self.path.glob("runs/*")))
        return sorted(records, key=lambda record: (record.run.seed, record.run.arm.order))

    def _load(self, folder: Path) -> RunRecord | None:
        try:
            stored = _read_json(folder / "run.json")
            record = _build(RunRecord, stored | {"run": Run.from_json(stored)})
        except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
            return None
        if folder != self.path / record.run.folder:  # a copy would count twice
            return None
        if changes := _changes(self.study.settings, record.settings):
            return RunRecord(record.run, f"made with other settings: {changes}")
        if record.finished and not self._is_whole(record):
            return RunRecord(record.run, "predictions.csv or curves.csv is missing or damaged")
        return record

    def _is_whole(self, record: RunRecord) -> bool:
        try:
            tested = len(self.predictions(record.run).truth) if record.n_test else 0
            found = tested, len(self.curves(record.run)["loss"])
        except (FileNotFoundError, ValueError, KeyError, IndexError, csv.Error):
            return False
        return found == (record.n_test, record.steps)

    def predictions(self, run: Run) -> Predictions:
        """A finished run's predictions. Paths and groups are as in the file, apostrophes included."""
        paths, groups, names, *columns = _read_columns(self.path / run.folder / "predictions.csv")
        index = {spreadsheet_text(name): position for position, name in enumerate(self.classes)}
        truth = np.array([index[name] for name in names])
        return Predictions(paths, groups, truth, np.array(columns, dtype=float).T)

    def curves(self, run: Run) -> dict[str, np.ndarray]:
        _, *columns = _read_columns(self.path / run.folder / "curves.csv")
        return dict(zip(CURVES, np.array(columns, dtype=float), strict=True))


def _changes(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> str:
    described = {"data": "the images, labels, groups or positive class", "test_data": "the fixed test set"}
    stored, wanted = {**SHARED_IF_SET, **stored}, {**SHARED_IF_SET, **wanted}
    return "; ".join(
        f"{key} differs ({described[key]})"
        if key in described
        else f"{key} is {stored.get(key)!r}, not {wanted.get(key)!r}"
        for key in sorted({*stored, *wanted})
        if stored.get(key) != wanted.get(key)
    )


def _build(kind: type, stored: Mapping[str, Any]) -> Any:
    return kind(**{item.name: stored[item.name] for item in fields(kind) if item.name in stored})


def _read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def _read_columns(path: Path) -> list[tuple[str, ...]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(zip(*list(csv.reader(file))[1:], strict=True))


def short_hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]
