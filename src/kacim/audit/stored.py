"""A results folder's attributes, and each run's audit of them, which is computed once."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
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


def save_attributes(
    results: ResultsFolder,
    paths: Sequence[str],
    columns: Mapping[str, Sequence[str]],
    groups: list[int] | None = None,
    labels: Collection[str] = (),
) -> None:
    """In place of those it had. `groups` stand in for those of the predictions."""
    if columns:
        label_columns = [name for name in columns if name in labels]
        content = {"paths": paths, "columns": columns, "groups": groups, "labels": label_columns}
        checksums.write_checked_json(results.own_files().claim(ATTRIBUTES), content)
    else:
        results.own_files().remove(ATTRIBUTES)
        for file in results.path.glob("runs/*/audit.json"):
            file.unlink(missing_ok=True)


def stored_attributes(results: ResultsFolder) -> dict[str, Any]:
    results.damage.pop(file := results.path / ATTRIBUTES, None)
    try:
        if results.own_files().wrote(ATTRIBUTES):
            return {"labels": []} | checksums.read_checked_json(file)
    except Damaged:
        results.damage[file] = f"{ATTRIBUTES} is damaged"
    return {"paths": [], "columns": {}, "groups": None, "labels": []}


def as_in_predictions(path: str) -> str:
    return spreadsheet_text(path).encode(errors="backslashreplace").decode()


def audits(results: ResultsFolder, records: Sequence[RunRecord]) -> tuple[list[Audit], list[Run]]:
    """With the runs that can't be audited, as they test images that the stored attributes lack."""
    stored = stored_attributes(results)
    runs = [record.run for record in records if record.scored and stored["columns"]]
    rows = {as_in_predictions(path): row for row, path in enumerate(stored["paths"])}
    attributes = {name: Attribute.parse(name, cells) for name, cells in stored["columns"].items()}
    keys = {name: short_hash([stored["paths"], cells, stored["groups"]]) for name, cells in stored["columns"].items()}
    found, lacking = [], []
    with bar("Auditing" if runs else None, len(runs)) as advance:
        for run in runs:
            file = results.path / run.folder / "audit.json"
            of_run, done = checksums.of_file(file.with_name("predictions.csv")), {}
            with suppress(FileNotFoundError, Damaged, KeyError):
                done = checksums.read_checked_json(file)[of_run]
            if done.keys() != set(keys.values()):
                p = results.predictions(run)
                own = np.array([rows.get(path, -1) for path in p.paths])
                if own.min() < 0:
                    lacking.append(run)
                    continue
                if stored["groups"]:
                    p = replace(p, groups=np.array(stored["groups"])[own].tolist())
                done = {key: done.get(key) or audit(p, attributes[name][own]) for name, key in keys.items()}
                checksums.write_checked_json(file, {of_run: done})
            found += [Audit(run.arm.name, run.seed, name, **done[key]) for name, key in keys.items()]
            advance()
    return found, lacking
