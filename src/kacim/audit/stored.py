"""A results folder's attributes, and each run's audit of them, which is computed once and then stored."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from kacim.audit.findings import Audit, audit
from kacim.config.arms import Run
from kacim.plumbing import checksums
from kacim.plumbing.checksums import Damaged
from kacim.plumbing.progress import bar
from kacim.results.folder import ResultsFolder
from kacim.results.records import RunRecord, short_hash
from kacim.tables.attributes import Attribute
from kacim.tables.writing import spreadsheet_text

ATTRIBUTES = "attributes.json"
_AUDIT_FILE = "audit.json"  # in each run's folder

# Raise this whenever `audit` would give another result for the same predictions: older audits are then done again.
# The first version stored no number.
AUDIT_VERSION = 2


def save_attributes(
    results: ResultsFolder,
    paths: Sequence[str],
    columns: Mapping[str, Sequence[str]],
    groups: list[int] | None = None,
    labels: Collection[str] = (),
) -> None:
    """Store the columns to audit, in place of those that the folder had. With none, delete them and their audits.

    Args:
        results: The folder.
        paths: The images.
        columns: Each attribute's cells, with one for each image.
        groups: Each image's group, if the audit is to use these in place of those in the predictions.
        labels: The names of the columns whose numbers are the names of classes.
    """
    own_files = results.own_files()
    if not columns:
        own_files.remove(ATTRIBUTES)
        for file in results.path.glob(f"runs/*/{_AUDIT_FILE}"):
            file.unlink(missing_ok=True)
        return
    label_columns = [name for name in columns if name in labels]
    content = {"paths": paths, "columns": columns, "groups": groups, "labels": label_columns}
    checksums.write_checked_json(own_files.claim(ATTRIBUTES), content)


def stored_attributes(results: ResultsFolder) -> dict[str, Any]:
    """Return the `paths`, `columns`, `groups` and `labels` that were saved. They are empty if the file is damaged."""
    file = results.path / ATTRIBUTES
    results.damage.pop(file, None)
    stored: dict[str, Any] = {"paths": [], "columns": {}, "groups": None, "labels": []}  # older files have no labels
    try:
        if results.own_files().wrote(ATTRIBUTES):
            stored |= checksums.read_checked_json(file)
    except Damaged:
        results.damage[file] = f"{ATTRIBUTES} is damaged"
    return stored


def as_in_predictions(path: str) -> str:
    """Return an image's path as a run's predictions.csv spells it."""
    return spreadsheet_text(path).encode(errors="backslashreplace").decode()


def audits(results: ResultsFolder, records: Sequence[RunRecord]) -> tuple[list[Audit], list[Run]]:
    """Return the audits of every run that has predictions, on every stored attribute.

    With them come the runs that can't be audited, because they test images that the stored attributes lack.
    """
    stored = stored_attributes(results)
    runs = [record.run for record in records if record.scored]
    if not runs or not stored["columns"]:
        return [], []

    auditor = _Auditor(results, stored)
    all_audits = []
    unaudited_runs = []
    with bar("Auditing", len(runs)) as advance:
        for run in runs:
            run_audits = auditor.audits_of(run)
            if run_audits is None:
                unaudited_runs.append(run)
            else:
                all_audits += run_audits
            advance()
    return all_audits, unaudited_runs


class _Auditor:
    """Gives a run's audits of the stored attributes, and computes only those that the run's file lacks."""

    def __init__(self, results: ResultsFolder, stored: Mapping[str, Any]) -> None:
        self.results = results
        self.groups = stored["groups"]
        self.row_of_path = {as_in_predictions(path): row for row, path in enumerate(stored["paths"])}
        self.attributes: dict[str, Attribute] = {}
        # An audit is stored under a hash of all that it takes from the attribute, so none outlives a change to that.
        self.keys: dict[str, str] = {}
        for name, cells in stored["columns"].items():
            as_labels = name in stored["labels"]
            self.attributes[name] = Attribute.parse(name, cells, as_labels=as_labels)
            self.keys[name] = short_hash([stored["paths"], cells, self.groups, as_labels])

    def audits_of(self, run: Run) -> list[Audit] | None:
        """Return the run's audit of each attribute, or None if it tests an image that they lack."""
        file = self.results.path / run.folder / _AUDIT_FILE
        predictions_checksum = checksums.of_file(file.with_name("predictions.csv"))
        fields_by_key = _read_audits(file, predictions_checksum)
        if fields_by_key.keys() != set(self.keys.values()):
            completed = self._completed(run, fields_by_key)
            if completed is None:
                return None
            fields_by_key = completed
            checksums.write_checked_json(file, {"version": AUDIT_VERSION, predictions_checksum: fields_by_key})
        return [Audit(run.arm.name, run.seed, name, **fields_by_key[key]) for name, key in self.keys.items()]

    def _completed(self, run: Run, stored_fields: Mapping[str, Any]) -> dict[str, Any] | None:
        """Return the fields of each attribute's audit by its key, or None if the attributes lack a test image."""
        predictions = self.results.predictions(run)
        if not all(path in self.row_of_path for path in predictions.paths):
            return None
        rows = np.array([self.row_of_path[path] for path in predictions.paths])
        if self.groups:
            predictions = replace(predictions, groups=np.array(self.groups)[rows].tolist())

        fields_by_key = {}
        for name, key in self.keys.items():
            fields_by_key[key] = stored_fields.get(key) or audit(predictions, self.attributes[name][rows])
        return fields_by_key


def _read_audits(file: Path, predictions_checksum: str) -> dict[str, Any]:
    """Return the audits in a run's file by their keys, if this version made them from those predictions."""
    try:
        content = checksums.read_checked_json(file)
    except (FileNotFoundError, Damaged):
        return {}
    if content.get("version") != AUDIT_VERSION:
        return {}
    return dict(content.get(predictions_checksum, {}))
