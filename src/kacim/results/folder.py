"""The results folder. docs/results-folder.md gives the format.

A run's own subfolder is the truth and each file appears atomically, so processes share a folder with no lock.
"""

import io
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from kacim.config.arms import Run
from kacim.config.settings import UNSET
from kacim.plumbing import atomic, checksums
from kacim.plumbing.checksums import Damaged
from kacim.plumbing.errors import UserError
from kacim.plumbing.own_files import OwnFiles
from kacim.results.evaluation import Evaluation
from kacim.results.metrics import Predictions
from kacim.results.records import DataDescription, RunRecord, Study, short_hash
from kacim.tables.writing import csv_text, spreadsheet_text

MODEL_FILE = "model.safetensors"
CURVES = ("loss", "cross_entropy", "kappa")
FIGURE_NAMES = (
    "confusion",
    "roc",
    "differences",
    "training",
    "validation",
    "calibration",
    "lambda",
    "mistakes",
    "audit",
)
AUDIT_FILES = ("attributes.json", "audit.csv", "subgroups.csv")
_DERIVED = ("runs.csv", "classes.csv", "summary.json", "tables.tex", "report.html")
COMPARISON_FILES = ("fits.csv", "accuracies.csv", "comparison.json", "accuracy.png", "accuracy.pdf")  # of `extract`
CONTENTS = {"study.json", "plans", "runs", "logs", "gallery", "figures", "fits", *_DERIVED, *COMPARISON_FILES}
CONTENTS |= {*AUDIT_FILES, "pairs.csv", "pairs.png"}
_UNREADABLE = (ValueError, KeyError, TypeError, IndexError, AttributeError)
_SAVES = 5


class ResultsFolder:
    def __init__(self, path: Path, study: Study) -> None:
        self.path = path
        self.study = study
        self.classes = list(study.data.classes)
        self.damage: dict[Path, str] = {}  # the runs and plans that were found damaged when last read
        self._evaluations: dict[tuple[Run, int, int, int], tuple[Evaluation, str]] = {}

    @classmethod
    def open(cls, path: str | Path) -> Self:
        path = Path(path)
        if not (path / "study.json").is_file():
            raise UserError(f"{path} has no study.json. Give the folder that `kacim train` wrote, or repeat that.")
        try:
            stored = checksums.read_checked_json(path / "study.json")
            study = Study(stored["settings"], _build(DataDescription, stored["data"]))
            _ = study.split_kind
        except (Damaged, KeyError, TypeError):
            raise Damaged(
                f"{path / 'study.json'} is damaged, or is not kacim's. Move it away and repeat `kacim train`: "
                "finished runs are kept."
            ) from None
        return cls(path, study)

    @classmethod
    def join(cls, path: Path, study: Study) -> Self:
        """Start a folder for `study`, or open the one in `path` if it holds the same study."""
        is_new = not (path / "study.json").exists()
        folder = cls(path, study) if is_new else cls.open(path)
        _require_same(path, folder.study.settings, study.settings)
        if is_new:
            for record in filter(None, map(folder._stored, path.glob("runs/*"))):
                _require_same(path, record.settings, study.settings)
        folder.own_files()
        if is_new:
            checksums.write_checked_json(path / "study.json", asdict(study))
            return cls.join(path, study)  # another process may have written its own
        return folder

    def own_files(self) -> OwnFiles:
        """The derived ones. Their names are so common that a folder of the user's may have them."""
        names = [*_DERIVED, *(f"figures/{name}.{kind}" for name in FIGURE_NAMES for kind in ("png", "pdf"))]
        study = self.path / "study.json"
        if study.exists() and json.loads(study.read_bytes())["format"] == 1:
            names = [name for name in names if Path(name).stem not in ("classes", "validation", "mistakes", "audit")]
        return OwnFiles(self.path, names, study.exists() or any(self.path.glob("runs/*/run.json")))

    def note_plan(self, runs: Sequence[Run]) -> None:
        """Record which runs were asked for, so that a report can say which are missing."""
        plan = [run.as_json() for run in runs]
        atomic.write_json(self.path / "plans" / f"{short_hash(plan)}.json", plan)

    def planned(self) -> set[Run]:
        runs: set[Run] = set()
        for path in self.path.glob(f"plans/{'[0-9a-f]' * 8}.json"):
            self.damage[path] = f"{path.relative_to(self.path)} is damaged"
            with suppress(*_UNREADABLE):
                if short_hash(plan := json.loads(path.read_bytes())) == path.stem:  # its name is its checksum
                    runs |= set(map(Run.from_json, plan))
                    del self.damage[path]
        return runs

    def save(
        self,
        record: RunRecord,
        curves: Mapping[str, Sequence[float]],
        predictions: Predictions | None,
        model: Callable[[], bytes] | None = None,
    ) -> None:
        """Of processes that do the same run the first wins. If they save at once, the last one mends the mixture."""
        steps = zip(range(1, len(curves["loss"]) + 1), *(curves[name] for name in CURVES), strict=True)
        files = {"curves.csv": csv_text(["step", *CURVES], steps).encode()}
        if predictions is not None:
            header = ["path", "group", "truth", *(f"p_{name}" for name in self.classes)]
            files["predictions.csv"] = csv_text(header, self._rows(predictions)).encode(errors="backslashreplace")
        if model:
            files[MODEL_FILE] = model()
        stored = asdict(replace(record, checksums={name: checksums.of_bytes(files[name]) for name in files}))
        del stored["run"]
        for _ in range(_SAVES if record.finished else 1):
            if (found := self.record(record.run)) and found.finished and (not model or self.has_model(found)):
                return
            for name, content in files.items():
                atomic.write_bytes(self.path / record.run.folder / name, content)
            # Written last: until it exists, the run has not happened.
            checksums.write_checked_json(self.path / record.run.folder / "run.json", record.run.as_json() | stored)

    def _rows(self, predictions: Predictions) -> Iterable[list[Any]]:
        # Nine digits give back a float32 exactly.
        probabilities = [[float(f"{p:.9g}") for p in row] for row in predictions.probabilities.tolist()]
        names = [self.classes[index] for index in predictions.truth]
        rows = zip(predictions.paths, predictions.groups, names, probabilities, strict=True)
        return sorted([path, group, name, *row] for path, group, name, row in rows)

    def has_model(self, record: RunRecord) -> bool:
        file, claimed = self.path / record.run.folder / MODEL_FILE, record.checksums.get(MODEL_FILE)
        return file.exists() and (not record.checksums or claimed == checksums.of_file(file))

    def record(self, run: Run) -> RunRecord | None:
        """The run's record, or None if it has no readable one."""
        return self._load(self.path / run.folder)

    def records(self) -> list[RunRecord]:
        records = filter(None, map(self._load, self.path.glob("runs/*")))
        return sorted(records, key=lambda record: (record.run.seed, record.run.arm.order))

    def _stored(self, folder: Path) -> RunRecord | None:
        self.damage.pop(folder, None)
        try:
            stored = checksums.read_checked_json(folder / "run.json")
            record: RunRecord = _build(RunRecord, stored | {"run": Run.from_json(stored)})
        except (FileNotFoundError, NotADirectoryError):
            return None
        except _UNREADABLE:
            self.damage[folder] = f"runs/{folder.name}/run.json is damaged, edited or of a later release"
            return None
        return record if folder == self.path / record.run.folder else None  # a copy would count twice

    def _load(self, folder: Path) -> RunRecord | None:
        if (record := self._stored(folder)) is None:
            return None
        if changes := _changes(self.study.settings, record.settings):
            return RunRecord(record.run, f"made with other settings: {changes}")
        if record.finished and (name := self._damaged_file(record)):
            self.damage[folder] = f"runs/{folder.name}/{name} is missing or damaged"
            return RunRecord(record.run, f"{name} is missing or damaged")
        return record

    def _damaged_file(self, record: RunRecord) -> str | None:
        """Of format 1, only the rows can be counted."""
        run, name = record.run, "predictions.csv"
        with suppress(FileNotFoundError, *_UNREADABLE):
            if record.n_test:
                evaluation, found = self._evaluated(run)
                if (evaluation.images, found) != (record.n_test, record.checksums.get(name, found)):
                    return name
            found = checksums.of_file(self.path / run.folder / (name := "curves.csv"))
            if (len(self.curves(run)["loss"]), found) == (record.steps, record.checksums.get(name, found)):
                return None
        return name

    def predictions(self, run: Run, content: bytes | None = None) -> Predictions:
        """A finished run's predictions. Paths and groups are as in the file, apostrophes included."""
        content = content or (self.path / run.folder / "predictions.csv").read_bytes()
        texts = dict.fromkeys(("path", "group", "truth"), object)
        frame = pd.read_csv(io.BytesIO(content), dtype=texts, na_filter=False)
        index = {spreadsheet_text(name): position for position, name in enumerate(self.classes)}
        truth = np.array([index[name] for name in frame["truth"]])
        return Predictions(tuple(frame["path"]), tuple(frame["group"]), truth, frame.iloc[:, 3:].to_numpy(float))

    def evaluation(self, run: Run) -> Evaluation:
        """Of a finished run's predictions, which are read once for as long as they stay the same."""
        return self._evaluated(run)[0]

    def _evaluated(self, run: Run) -> tuple[Evaluation, str]:
        file = self.path / run.folder / "predictions.csv"
        status = file.stat()
        if (key := (run, status.st_ino, status.st_mtime_ns, status.st_size)) not in self._evaluations:
            predictions = self.predictions(run, content := file.read_bytes())
            found = Evaluation.of(predictions, self.study.data.positive is not None)
            self._evaluations[key] = found, checksums.of_bytes(content)
        return self._evaluations[key]

    def curves(self, run: Run) -> dict[str, np.ndarray]:
        frame = pd.read_csv(self.path / run.folder / "curves.csv", dtype=float)
        return {name: frame[name].to_numpy() for name in CURVES}


def _require_same(path: Path, stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    if changes := _changes(stored, wanted):
        raise UserError(
            f"{path} holds a study with other settings: {changes}. Unlike runs are never averaged: "
            "give another --out, or the folder's settings."
        )


def _changes(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> str:
    described = {"data": "the images, labels, groups or positive class", "test_data": "the fixed test set"}
    stored, wanted = {**UNSET, **stored}, {**UNSET, **wanted}
    return "; ".join(
        f"{key} differs ({described[key]})"
        if key in described
        else f"{key} is {stored.get(key)!r}, not {wanted.get(key)!r}"
        for key in sorted({*stored, *wanted})
        if stored.get(key) != wanted.get(key)
    )


def _build(kind: type, stored: Mapping[str, Any]) -> Any:
    return kind(**{item.name: stored[item.name] for item in fields(kind) if item.name in stored})
