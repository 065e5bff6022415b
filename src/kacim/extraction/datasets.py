"""Classification sets for the comparison, from users' tables or from OpenML."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import fetch_openml

from kacim.plumbing.errors import UserError
from kacim.tables.encoding import standardized_columns
from kacim.tables.frames import TableColumns
from kacim.tables.reading import TABLE_SUFFIXES

MIN_CLASS_ROWS = 3  # one to train on, one to validate and one to test


@dataclass(frozen=True)
class Dataset:
    name: str
    x: np.ndarray  # (rows, columns), with labels as one-hot columns
    y: np.ndarray  # (rows,) class indices

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.x.astype(np.float32).tobytes() + self.y.astype(np.int64).tobytes()).hexdigest()[:12]


def load_datasets(
    sources: Sequence[str], target: str | None, ignore: Sequence[str], labels: Sequence[str], decimal: str | None
) -> list[Dataset]:
    datasets, stems = [], [Path(source).stem for source in dict.fromkeys(sources)]
    for source in dict.fromkeys(sources):
        path = Path(source)
        if path.exists() or path.suffix.lower() in TABLE_SUFFIXES or len(path.parts) > 1:
            table = TableColumns(path, [target] if target else [], decimal)
            (last, *others), ignored = table.select([target or table.last]), table.select(ignore)
            if others:
                raise UserError(f"--target {target} matches several columns of {path}. Name one.")
            names = [name for name in table.select(["*"]) if name not in (last, *ignored)]
            frame = table.read([*names, last], [last, *table.select(labels)])
            x, y, name = frame[names], frame[last], path.stem if stems.count(path.stem) == 1 else source
        else:
            (x, y), name = _from_openml(source, target, ignore), source
        datasets.append(_checked(name, x, y))
    return datasets


def _from_openml(name: str, target: str | None, ignore: Sequence[str]) -> tuple[pd.DataFrame, pd.Series]:
    which = {"data_id": int(name)} if name.isdecimal() else {"name": name}
    try:
        x, y = fetch_openml(**which, target_column=target or "default-target", as_frame=True, return_X_y=True)
    except (OSError, ValueError, KeyError) as error:
        raise UserError(f"{name} is not a file, and OpenML did not give it: {error}") from None
    if not isinstance(y, pd.Series):
        raise UserError(f"OpenML's {name} has no single target. Name one with --target.")
    return x.drop(columns=list(ignore), errors="ignore"), y


def _checked(name: str, x: pd.DataFrame, y: pd.Series) -> Dataset:
    counts = y.astype(object).value_counts()
    if len(counts) < 2 or counts.iloc[-1] < MIN_CLASS_ROWS:
        raise UserError(
            f"{name}: the target {y.name!r} needs two or more classes of at least {MIN_CLASS_ROWS} rows, but it has "
            f"{len(counts)}, and {counts.index[-1]!r} has {counts.iloc[-1]}. Check --target, or drop rare classes."
        )
    columns = standardized_columns(x, name, dtype=np.float64)
    if not columns.varying.any():
        raise UserError(f"{name}: every column but the target is constant.")
    classes = standardized_columns(y, name, labels=True).classes
    return Dataset(name, columns.values[:, columns.varying], np.asarray(classes))
