"""The results folder, whose format is in docs/reference/results-folder.md.

A run's own subfolder is the truth, and each file appears atomically, so processes can share a folder with no lock.
"""

import io
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from kacim.config.arms import Run
from kacim.config.settings import UNSET
from kacim.plumbing import atomic, checksums
from kacim.plumbing.checksums import Damaged
from kacim.plumbing.errors import UserError
from kacim.results import migrations
from kacim.results.outputs import STUDY, OutputFolder
from kacim.results.records import FINISHED, DataDescription, RunRecord, Study, from_known_keys, short_hash
from kacim.scoring.evaluation import Evaluation
from kacim.scoring.predictions import Predictions
from kacim.tables.writing import csv_text, read_back, shortest_floats

# The files in a run's subfolder.
MODEL_FILE = "model.safetensors"
_RECORD_FILE = "run.json"
_PREDICTIONS_FILE = "predictions.csv"
_VALIDATION_FILE = "validation.csv"
_CURVES_FILE = "curves.csv"
CURVES = ("loss", "cross_entropy", "kappa")  # the columns of curves.csv, after the step

# What reading a damaged JSON or CSV file can raise.
_UNREADABLE = (ValueError, KeyError, TypeError, IndexError, AttributeError)
_SAVE_ATTEMPTS = 5
_PLAN_PATTERN = f"plans/{'[0-9a-f]' * 8}.json"
_FINGERPRINTS = {"data": "the images, labels, groups or positive class", "test_data": "the fixed test set"}


class ResultsFolder:
    """The folder of one study: its settings, the runs that were planned, and the files of each run."""

    def __init__(self, path: Path, study: Study) -> None:
        self.path = path
        self.study = study
        self.classes = list(study.data.classes)
        self.damage: dict[Path, str] = {}  # the runs and plans that were found damaged when last read
        self._evaluations: dict[tuple[Run, int, int, int], tuple[Evaluation, str]] = {}

    @classmethod
    def open(cls, path: str | Path) -> Self:
        """Open the folder of an existing study."""
        path = Path(path)
        study_file = path / "study.json"
        if not study_file.is_file():
            raise UserError(f"{path} has no study.json. Give the folder that `kacim train` wrote, or repeat that.")
        try:
            stored = checksums.read_checked_json(study_file)
            data = from_known_keys(DataDescription, stored["data"])
            study = Study(stored["settings"], data, stored.get("checks", {}), stored.get("copies"))
            _ = study.settings  # Format 1 has no checksum, so see that they can be read.
        except (Damaged, KeyError, TypeError):
            raise Damaged(
                f"{study_file} is damaged, or is not kacim's. Move it away and repeat `kacim train`: "
                "finished runs are kept."
            ) from None
        return cls(path, study)

    @classmethod
    def join(cls, path: Path, study: Study, earlier_flags: Sequence[str] = ()) -> Self:
        """Start a folder for `study`, or open the one in `path` if it holds the same study.

        `earlier_flags` would turn off those of today's defaults that act on the study. A refusal names them.
        """
        if not (path / "study.json").exists():
            cls(path, study)._start()

        # Even a new folder is read back, because another process may have written its own study.json meanwhile.
        folder = cls.open(path)
        _require_same_settings(path, folder.study.identity, study.identity, earlier_flags)
        _require_same_checks(path, folder.study.checks, study.checks)
        _ = folder.output  # A folder of format 1 gets its marks while study.json still shows that format.
        if study.checks.keys() <= folder.study.checks.keys():
            return folder
        folder._write_study(study.checks | folder.study.checks)
        return cls.join(path, study)

    def _start(self) -> None:
        """Write study.json, unless the folder has another result or study, or a user's file that would be replaced."""
        for run_folder in self.path.glob("runs/*"):
            record = self._stored_record(run_folder)
            if record is not None:
                _require_same_settings(self.path, record.settings, self.study.identity)
        _ = self.output
        self._write_study(self.study.checks)

    def _write_study(self, checks: Mapping[str, str]) -> None:
        content: dict[str, Any] = {"settings": self.study.identity, "data": asdict(self.study.data), "checks": checks}
        if self.study.copies is not None:
            content["copies"] = self.study.copies
        checksums.write_checked_json(self.path / "study.json", content)

    @cached_property
    def output(self) -> OutputFolder:
        """The keeper of the derived files, whose names are so common that a user's files may have them."""
        return OutputFolder(self.path, STUDY)

    def note_plan(self, runs: Sequence[Run]) -> None:
        """Record which runs were asked for, so that a report can say which are missing."""
        plan = [run.as_json() for run in runs]
        atomic.write_json(self.path / "plans" / f"{short_hash(plan)}.json", plan)

    def planned(self) -> set[Run]:
        """Return the runs that any command asked for. A damaged plan is noted in `damage`."""
        runs: set[Run] = set()
        for file in self.path.glob(_PLAN_PATTERN):
            plan = _read_plan(file)
            if plan is None:
                self.damage[file] = f"{file.relative_to(self.path)} is damaged"
            else:
                self.damage.pop(file, None)
                runs.update(plan)
        return runs

    def missing(self, records: Sequence[RunRecord]) -> list[Run]:
        """Return the planned runs that are not among `records`, by seed and then by name."""
        runs = self.planned() - {record.run for record in records}
        return sorted(runs, key=lambda run: (run.seed, run.arm.name))

    def save(
        self,
        record: RunRecord,
        curves: Mapping[str, Sequence[float]],
        predictions: Predictions | None,
        model: Callable[[], bytes] | None = None,
        validation: Predictions | None = None,
    ) -> None:
        """Write a run's files. `model` returns the content of the model's file.

        Of several processes that do the same run, the first to save wins. If they save at once, their files are
        mixed. The checksums show that, and the last process then writes all of its files again.
        """
        files = {_CURVES_FILE: _curves_csv(curves)}
        if predictions is not None:
            files[_PREDICTIONS_FILE] = self._predictions_csv(predictions)
        if validation is not None:
            files[_VALIDATION_FILE] = self._predictions_csv(validation)
        if model is not None:
            files[MODEL_FILE] = model()

        file_checksums = {name: checksums.of_bytes(content) for name, content in files.items()}
        details = asdict(record) | {"status": record.status, "checksums": file_checksums}
        del details["run"], details["failure"]

        run_folder = self.path / record.run.folder
        attempts = _SAVE_ATTEMPTS if record.finished else 1
        for _ in range(attempts):
            if self._is_saved(record.run, needs_model=model is not None):
                return
            for name, content in files.items():
                atomic.write_bytes(run_folder / name, content)
            # The record is written last: until it exists, the run has not happened.
            checksums.write_checked_json(run_folder / _RECORD_FILE, record.run.as_json() | details)

    def _is_saved(self, run: Run, needs_model: bool) -> bool:
        """Return whether the folder holds the run, finished and whole."""
        record = self.record(run)
        if record is None or not record.finished:
            return False
        return not needs_model or self.has_model(record)

    def _predictions_csv(self, predictions: Predictions) -> bytes:
        """Return the content of a file of predictions, with its rows in the order of their paths."""
        header = ["path", "group", "truth", *(f"p_{name}" for name in self.classes)]
        images = zip(predictions.ids, predictions.groups, predictions.truth, predictions.scores.tolist(), strict=True)
        rows = [[path, group, self.classes[label], *shortest_floats(scores)] for path, group, label, scores in images]
        return csv_text(header, sorted(rows)).encode(errors="backslashreplace")

    def has_model(self, record: RunRecord) -> bool:
        """Return whether the run's model was saved and is whole. Format 1 has no checksums to tell the latter."""
        file = self.path / record.run.folder / MODEL_FILE
        if not file.exists():
            return False
        return not record.checksums or record.checksums.get(MODEL_FILE) == checksums.of_file(file)

    def record(self, run: Run) -> RunRecord | None:
        """Return the run's record, or None if it has no readable one."""
        return self._checked_record(self.path / run.folder)

    def records(self) -> list[RunRecord]:
        """Return every readable record, by seed and then by arm."""
        records = [self._checked_record(run_folder) for run_folder in self.path.glob("runs/*")]
        readable = [record for record in records if record is not None]
        return sorted(readable, key=lambda record: (record.run.seed, record.run.arm.order))

    def scored_runs(self) -> list[Run]:
        """Return the runs that have predictions, in the order of `records`."""
        return [record.run for record in self.records() if record.scored]

    def _stored_record(self, run_folder: Path) -> RunRecord | None:
        """Return what a subfolder's run.json says, without a look at the other files."""
        self.damage.pop(run_folder, None)
        try:
            stored = checksums.read_checked_json(run_folder / _RECORD_FILE)
            stored.setdefault("n_dropped", migrations.dropped_images(stored, self.study.data.images))
            failure = None if stored["status"] == FINISHED else str(stored["status"])
            record = from_known_keys(RunRecord, stored | {"run": Run.from_json(stored), "failure": failure})
        except (FileNotFoundError, NotADirectoryError):
            return None
        except _UNREADABLE:
            self.damage[run_folder] = f"runs/{run_folder.name}/run.json is damaged, edited or of a later release"
            return None
        if run_folder != self.path / record.run.folder:
            return None  # It is a copy under another name, which would count twice.
        return record

    def _checked_record(self, run_folder: Path) -> RunRecord | None:
        """Return a subfolder's record. A run with other settings or a damaged file comes back as unfinished."""
        record = self._stored_record(run_folder)
        if record is None:
            return None
        changes = _describe_changes(self.study.identity, record.settings)
        if changes:
            return RunRecord(record.run, f"made with other settings: {changes}")
        damaged_file = self._damaged_file(record) if record.finished else None
        if damaged_file:
            self.damage[run_folder] = f"runs/{run_folder.name}/{damaged_file} is missing or damaged"
            return RunRecord(record.run, f"{damaged_file} is missing or damaged")
        if not record.scored:
            return record
        # A record stores only the main metrics. The others are computed from the predictions.
        return replace(record, metrics=self.evaluation(record.run).scores | record.metrics)

    def _damaged_file(self, record: RunRecord) -> str | None:
        """Return the name of the first of a run's tables that is missing or damaged, or None."""
        names = [_CURVES_FILE]
        if record.n_test:
            names.insert(0, _PREDICTIONS_FILE)
        if _VALIDATION_FILE in record.checksums:
            names.append(_VALIDATION_FILE)
        for name in names:
            try:
                if not self._is_whole(record, name):
                    return name
            except (FileNotFoundError, *_UNREADABLE):
                return name
        return None

    def _is_whole(self, record: RunRecord, name: str) -> bool:
        """Return whether one of a run's tables is as it was written. In format 1, only its rows can be counted."""
        if name == _PREDICTIONS_FILE:
            evaluation, checksum = self._evaluation_and_checksum(record.run)
            if evaluation.images != record.n_test:
                return False
        else:
            checksum = checksums.of_file(self.path / record.run.folder / name)
        if name == _CURVES_FILE and len(self.curves(record.run)["loss"]) != record.steps:
            return False
        return name not in record.checksums or record.checksums[name] == checksum

    def predictions(self, run: Run) -> Predictions:
        """Return a finished run's test predictions."""
        return self._parse_predictions((self.path / run.folder / _PREDICTIONS_FILE).read_bytes())

    def validation(self, run: Run) -> Predictions | None:
        """Return a run's predictions of its validation images, or None if it saved none. Damage is refused."""
        run_folder = self.path / run.folder
        remedy = "Repeat `kacim train` to make the run again."
        record = self._stored_record(run_folder)
        if run_folder in self.damage:
            raise Damaged(f"In {self.path}, {self.damage[run_folder]}. {remedy}")
        if record is None or _VALIDATION_FILE not in record.checksums:
            return None

        file = run_folder / _VALIDATION_FILE
        with suppress(FileNotFoundError):
            content = file.read_bytes()
            if checksums.of_bytes(content) == record.checksums[_VALIDATION_FILE]:
                return self._parse_predictions(content)
        raise Damaged(f"{file} is missing or damaged. {remedy}")

    def _parse_predictions(self, content: bytes) -> Predictions:
        """Return the predictions in a file that `_predictions_csv` made."""
        text_columns = ("path", "group", "truth")
        frame = read_back(io.BytesIO(content), text_columns)
        class_indices = {name: index for index, name in enumerate(self.classes)}
        truth = np.array([class_indices[name] for name in frame["truth"]])
        scores = frame.iloc[:, len(text_columns) :].to_numpy(float)
        return Predictions(truth, scores, None, self.classes, list(frame["path"]), list(frame["group"]))

    def predictions_checksum(self, run: Run) -> str:
        """Return the checksum of a run's predictions, by which what was derived from them is known to be current."""
        _, checksum = self._evaluation_and_checksum(run)
        return checksum

    def evaluation(self, run: Run) -> Evaluation:
        """Return the evaluation of a finished run's predictions."""
        evaluation, _ = self._evaluation_and_checksum(run)
        return evaluation

    def _evaluation_and_checksum(self, run: Run) -> tuple[Evaluation, str]:
        """Return both from one reading of the predictions, which serves for as long as the file stays the same."""
        file = self.path / run.folder / _PREDICTIONS_FILE
        status = file.stat()
        version = (run, status.st_ino, status.st_mtime_ns, status.st_size)
        if version not in self._evaluations:
            content = file.read_bytes()
            has_positive = self.study.data.positive is not None
            evaluation = Evaluation.of(self._parse_predictions(content), has_positive)
            self._evaluations[version] = (evaluation, checksums.of_bytes(content))
        return self._evaluations[version]

    def curves(self, run: Run) -> dict[str, np.ndarray]:
        """Return each of a run's `CURVES`, of shape (steps,)."""
        frame = pd.read_csv(self.path / run.folder / _CURVES_FILE, dtype=float)
        return {name: frame[name].to_numpy() for name in CURVES}


def _curves_csv(curves: Mapping[str, Sequence[float]]) -> bytes:
    """Return the content of curves.csv, which has a row for each step."""
    steps = range(1, len(curves["loss"]) + 1)
    columns = [curves[name] for name in CURVES]
    return csv_text(["step", *CURVES], zip(steps, *columns, strict=True)).encode()


def _read_plan(file: Path) -> set[Run] | None:
    """Return the runs of a plan, or None if it is damaged. The file's name is its checksum."""
    with suppress(*_UNREADABLE):
        plan = json.loads(file.read_bytes())
        if short_hash(plan) == file.stem:
            return {Run.from_json(stored) for stored in plan}
    return None


def _require_same_settings(
    path: Path, stored: Mapping[str, Any], wanted: Mapping[str, Any], earlier_flags: Sequence[str] = ()
) -> None:
    changes = _describe_changes(stored, wanted)
    if not changes:
        return
    message = (
        f"{path} holds a study with other settings: {changes}. Unlike runs are never averaged: "
        "give another --out, or the folder's settings."
    )
    if earlier_flags:
        message += f" If it was begun before the defaults changed, go on with {' '.join(earlier_flags)}."
    raise UserError(message)


def _require_same_checks(path: Path, stored: Mapping[str, str], wanted: Mapping[str, str]) -> None:
    changed = [subject for subject in wanted if subject in stored and stored[subject] != wanted[subject]]
    if changed:
        raise UserError(
            f"{path} holds a study that differs from this one in {' and in '.join(changed)}. "
            "Unlike runs are never averaged: give another --out, or the data that the folder was made with."
        )


def differing_settings(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Return the two values of each setting in which two studies differ. One that is absent has its default."""
    first = {**UNSET, **first}
    second = {**UNSET, **second}
    keys = sorted({*first, *second})
    return {key: (first.get(key), second.get(key)) for key in keys if first.get(key) != second.get(key)}


def _describe_changes(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> str:
    """Return in words how the stored settings differ from the wanted ones. The text is empty if they agree."""
    changes = []
    for key, (stored_value, wanted_value) in differing_settings(stored, wanted).items():
        if key in _FINGERPRINTS:
            changes.append(f"{key} differs ({_FINGERPRINTS[key]})")
        else:
            changes.append(f"{key} is {stored_value!r}, not {wanted_value!r}")
    return "; ".join(changes)
