"""Classification sets for the comparison, from users' tables or from OpenML."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import fetch_openml

from kacim.measures.standardized import standardized_columns
from kacim.plumbing.errors import UserError
from kacim.tables.cells import ROWS_SAMPLED
from kacim.tables.reading import TABLE_SUFFIXES, read_table
from kacim.tables.roles import select_columns
from kacim.tables.typed import read_typed

MIN_CLASS_ROWS = 3  # one to train on, one to validate and one to test
_FINGERPRINT_DIGITS = 12


@dataclass(frozen=True)
class Dataset:
    """A table of numbers, and the class of each row."""

    name: str
    x: np.ndarray  # (rows, columns), with labels as one-hot columns
    y: np.ndarray  # (rows,) class indices

    @property
    def fingerprint(self) -> str:
        """A short hash of the values, which names the folder of this set's fits."""
        content = self.x.astype(np.float32).tobytes() + self.y.astype(np.int64).tobytes()
        return hashlib.sha256(content).hexdigest()[:_FINGERPRINT_DIGITS]


def load_datasets(
    sources: Sequence[str],
    target: str | None,
    ignore: Sequence[str],
    labels: Sequence[str],
    decimal: str | None,
    numbers: Sequence[str] = (),
) -> list[Dataset]:
    """Return a data set for each distinct source, which is a table's path, or a name or an id on OpenML."""
    distinct_sources = list(dict.fromkeys(sources))
    stems = [Path(source).stem for source in distinct_sources]
    datasets = []
    for source in distinct_sources:
        path = Path(source)
        looks_like_path = path.suffix.lower() in TABLE_SUFFIXES or len(path.parts) > 1
        if path.exists() or looks_like_path:
            x, y = _from_table(path, target, ignore, labels, decimal, numbers)
            name = path.stem if stems.count(path.stem) == 1 else source
        else:
            x, y = _from_openml(source, target, ignore)
            name = source
        datasets.append(_checked(name, x, y))
    return datasets


def _from_table(
    path: Path,
    target: str | None,
    ignore: Sequence[str],
    labels: Sequence[str],
    decimal: str | None,
    numbers: Sequence[str] = (),
) -> tuple[pd.DataFrame, pd.Series]:
    """Return a table's columns and its target, which by default is the last column."""
    expected = [target] if target else []
    top = read_table(path, expected, ROWS_SAMPLED)
    target_column, *other_matches = select_columns(top, [target or "*"])[::-1]
    if target and other_matches:
        raise UserError(f"--target {target} matches several columns of {path}. Name one.")

    columns = select_columns(top, ["*"], apart=[target_column, *select_columns(top, ignore)])
    label_columns = [target_column, *select_columns(top, labels)]
    frame = read_typed(
        path, [*columns, target_column], expected, label_columns, decimal, numbers=select_columns(top, numbers)
    )
    return frame[columns], frame[target_column]


def _from_openml(name: str, target: str | None, ignore: Sequence[str]) -> tuple[pd.DataFrame, pd.Series]:
    """Return the columns and the target of OpenML's data set of that name or id."""
    query = {"data_id": int(name)} if name.isdecimal() else {"name": name}
    try:
        x, y = fetch_openml(**query, target_column=target or "default-target", as_frame=True, return_X_y=True)
    except (OSError, ValueError, KeyError) as error:
        raise UserError(f"{name} is not a file, and OpenML did not give it: {error}") from None
    if not isinstance(y, pd.Series):
        raise UserError(f"OpenML's {name} has no single target. Name one with --target.")
    return x.drop(columns=list(ignore), errors="ignore"), y


def _checked(name: str, x: pd.DataFrame, y: pd.Series) -> Dataset:
    """Return the data set as numbers, without constant columns, or raise if it can't be split or learned from."""
    counts = y.astype(object).value_counts()  # the rarest class comes last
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
