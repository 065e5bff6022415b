"""A results folder's attributes, and each run's audit of them, which is computed once and then stored."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from kacim.audit.auditing import audit_attribute
from kacim.audit.conclusions import Subject
from kacim.audit.figures import AttributeAudit
from kacim.config.arms import Run
from kacim.plumbing import checksums
from kacim.plumbing.checksums import Damaged
from kacim.plumbing.progress import bar
from kacim.results.folder import ResultsFolder
from kacim.results.records import short_hash
from kacim.scoring.predictions import Predictions
from kacim.tables.attributes import Attribute, usual_kind
from kacim.tables.kinds import kind_of

ATTRIBUTES = "attributes.json"
_AUDIT_FILE = "audit.json"  # in each run's folder
# Raise this whenever an audit would come out otherwise for the same predictions: older ones are then done again.
AUDIT_VERSION = 2


@dataclass(frozen=True)
class StoredAttributes:
    """The content of attributes.json: the columns that a folder's report audits."""

    paths: Sequence[str] = ()  # the images
    columns: dict[str, list[str]] = field(default_factory=dict)  # each has a cell for each image
    groups: list[int] | None = None  # of the images, if the audit is to use these in place of the predictions'
    # The columns that are read as classes, and those read as amounts. Any other is read as its `usual_kind`.
    labels: Sequence[str] = ()
    numbers: Sequence[str] = ()

    @classmethod
    def read(cls, results: ResultsFolder) -> Self:
        """Return what the folder has. That is nothing if the file is damaged, which is noted in its `damage`."""
        file = results.path / ATTRIBUTES
        results.damage.pop(file, None)
        try:
            if results.output.wrote(ATTRIBUTES):
                return cls(**checksums.read_checked_json(file))
        except Damaged:
            results.damage[file] = f"{ATTRIBUTES} is damaged"
        return cls()

    def read_as(self, attributes: Mapping[str, Attribute]) -> Self:
        """Return these columns, with a record of those that `attributes` has not read in the usual way."""
        unusual = {
            name: attributes[name].kind
            for name in self.columns
            if attributes[name].kind != usual_kind(self.columns[name])
        }
        labels = [name for name, kind in unusual.items() if kind == "labels"]
        return replace(self, labels=labels, numbers=[name for name in unusual if name not in labels])

    def save(self, results: ResultsFolder) -> None:
        """Store these in place of those that the folder had. With no columns, delete those and their audits."""
        if self.columns:
            checksums.write_checked_json(results.output.claim(ATTRIBUTES), asdict(self))
            return
        results.output.remove(ATTRIBUTES)
        for file in results.path.glob(f"runs/*/{_AUDIT_FILE}"):
            file.unlink(missing_ok=True)

    @cached_property
    def attributes(self) -> dict[str, Attribute]:
        """The attribute in each column."""
        kinds = {name: kind_of(name, self.labels, self.numbers) for name in self.columns}
        return {name: Attribute.parse(name, cells, kinds[name]) for name, cells in self.columns.items()}

    @cached_property
    def _row_of_path(self) -> dict[str, int]:
        return {path: row for row, path in enumerate(self.paths)}

    def rows_of(self, predictions: Predictions) -> np.ndarray | None:
        """Return the row of each of the predictions' images, or None if one has no row."""
        rows = [self._row_of_path.get(path) for path in predictions.ids]
        return None if None in rows else np.array(rows)


def audit_runs(results: ResultsFolder, runs: Sequence[Run]) -> tuple[dict[Subject, AttributeAudit], list[Run]]:
    """Return the audit of each run on each stored attribute. Only those that a run's file lacks are computed.

    With them come the runs that can't be audited, because they test images that the stored attributes lack.
    """
    stored = StoredAttributes.read(results)
    # An audit is stored under a hash of all that it takes from the attribute, so none outlives a change to that.
    keys = {
        name: short_hash([stored.paths, cells, stored.groups, name in stored.labels])
        for name, cells in stored.columns.items()
    }
    parts: dict[Subject, AttributeAudit] = {}
    unaudited_runs = []
    with bar("Auditing" if keys else None, len(runs)) as advance:
        for run in runs:
            advance()
            audits = _audits_of_run(results, run, stored, keys)
            if audits is None:
                unaudited_runs.append(run)
            else:
                parts |= {Subject(run.arm.name, run.seed, name): audits[name] for name in keys}
    return parts, unaudited_runs


def _audits_of_run(
    results: ResultsFolder, run: Run, stored: StoredAttributes, keys: dict[str, str]
) -> dict[str, AttributeAudit] | None:
    """Return the run's audit of each attribute, or None if it tests an image that they lack."""
    file = results.path / run.folder / _AUDIT_FILE
    predictions_checksum = results.predictions_checksum(run)
    stored_audits = read_derived(file, AUDIT_VERSION).get(predictions_checksum, {})
    audits = {}
    for name, key in keys.items():
        audit = AttributeAudit.from_json(stored_audits[key]) if key in stored_audits else None
        # A column is audited anew if it is now read as another kind, or if an earlier release stored only a mean.
        is_of_its_kind = audit and audit.is_cut == (stored.attributes[name].kind == "numbers")
        if audit and is_of_its_kind and (audit.by_class or len(results.classes) == 2):
            audits[name] = audit
    if len(audits) == len(keys) == len(stored_audits) or not keys:
        return audits

    predictions = results.predictions(run)
    rows = stored.rows_of(predictions)
    if rows is None:
        return None
    if stored.groups:
        predictions = replace(predictions, groups=[stored.groups[row] for row in rows])
    for name in keys.keys() - audits.keys():
        audits[name] = audit_attribute(predictions, stored.attributes[name][rows])
    content = {key: asdict(audits[name]) for name, key in keys.items()}
    checksums.write_checked_json(file, {"version": AUDIT_VERSION, predictions_checksum: content})
    return audits


def read_derived(file: Path, version: object) -> dict[str, Any]:
    """Return the content of a file that was derived from a run, or nothing unless it is whole and of this `version`."""
    try:
        content = checksums.read_checked_json(file)
    except (FileNotFoundError, Damaged):
        return {}
    return content if content.get("version") == version else {}
