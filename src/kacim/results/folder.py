"""The results folder. docs/results-folder.md gives the format.

A run's own subfolder is the truth and each file appears atomically, so processes share a folder with no lock.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from kacim import atomic
from kacim.config.arms import Run
from kacim.config.settings import UNSET
from kacim.errors import UserError
from kacim.results.evaluation import Evaluation
from kacim.results.metrics import Predictions
from kacim.results.records import DataDescription, RunRecord, Study, short_hash
from kacim.tables.writing import csv_text, spreadsheet_text

FORMAT = 1
MODEL_FILE = "model.safetensors"
CURVES = ("loss", "cross_entropy", "kappa")


class ResultsFolder:
    def __init__(self, path: Path, study: Study) -> None:
        self.path = path
        self.study = study
        self.classes = list(study.data.classes)
        self._evaluations: dict[tuple[Run, int, int], Evaluation] = {}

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
            tested = self.evaluation(record.run).images if record.n_test else 0
            found = tested, len(self.curves(record.run)["loss"])
        except (FileNotFoundError, ValueError, KeyError, IndexError):
            return False
        return found == (record.n_test, record.steps)

    def predictions(self, run: Run) -> Predictions:
        """A finished run's predictions. Paths and groups are as in the file, apostrophes included."""
        texts = dict.fromkeys(("path", "group", "truth"), object)
        frame = pd.read_csv(self.path / run.folder / "predictions.csv", dtype=texts, na_filter=False)
        index = {spreadsheet_text(name): position for position, name in enumerate(self.classes)}
        truth = np.array([index[name] for name in frame["truth"]])
        return Predictions(tuple(frame["path"]), tuple(frame["group"]), truth, frame.iloc[:, 3:].to_numpy(float))

    def evaluation(self, run: Run) -> Evaluation:
        """Of a finished run's predictions, which are read once for as long as they stay the same."""
        status = (self.path / run.folder / "predictions.csv").stat()
        if (key := (run, status.st_mtime_ns, status.st_size)) not in self._evaluations:
            self._evaluations[key] = Evaluation.of(self.predictions(run), self.study.data.positive is not None)
        return self._evaluations[key]

    def curves(self, run: Run) -> dict[str, np.ndarray]:
        frame = pd.read_csv(self.path / run.folder / "curves.csv", dtype=float)
        return {name: frame[name].to_numpy() for name in CURVES}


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


def _read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())
