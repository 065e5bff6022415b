"""Arrays and frames → standardised columns, with labels as one-hot columns and errors that name row and column."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from kacim.plumbing.errors import UserError

MAX_CLASSES = 1000
_ROWS_A_CLASS = 4
_FEW_CLASSES = 20
_VALUES_AT_ONCE = 2**17
_DROP = "Fill such rows, or drop them: a measure does that with missing='drop', or --missing drop."


@dataclass(frozen=True)
class Columns:
    values: np.ndarray  # (rows, names), with mean 0 and variance 1; a constant column is 0
    names: list[str]  # a class's column is called column=class
    classes: np.ndarray | None  # (rows,) indices, if the input was one column of labels
    ordered: np.ndarray | None = None  # (rows, 1), standardised, if those labels have an order, as a score's do

    @property
    def varying(self) -> np.ndarray:
        return np.asarray(self.values.any(axis=0))


def standardized_columns(data: Any, side: str, labels: bool | None = None, dtype: type = np.float32) -> Columns:
    """`data` is (rows,) or (rows, columns), and `side` is its name in errors.

    With `labels` None, text, booleans and categoricals are labels, as is a lone column of class indices.
    """
    frame = as_frame(data, side)
    floats = not labels and all(isinstance(kind, np.dtype) and kind.kind == "f" for kind in set(frame.dtypes))
    if floats and np.isfinite(values := frame.to_numpy()).all():  # nothing to encode: many columns at a time
        blocks = np.array_split(values, min(values.shape[1], 1 + values.size // _VALUES_AT_ONCE), axis=1)
        standard: list[np.ndarray] = [_standardized(block).astype(dtype) for block in blocks]
        return Columns(np.concatenate(standard, axis=1), list(map(str, frame.columns)), None)
    parts: list[np.ndarray] = []
    names, classes, ordered = [], None, None
    for name, column in frame.items():
        where = f"{side}, column {name!r}"
        _refuse(column, column.isna(), f"{where} has no value", _DROP)
        if column.dtype.kind == "O" and not labels and (labels is False or column.dtype != "category"):
            column = _numbers_if_most(column, where, required=labels is False)
        if _holds_labels(column, frame.shape[1] == 1) if labels is None else labels:
            classes, found = pd.factorize(column)  # in order of appearance, so that the classes' names change nothing
            if _too_many_labels(len(found), len(column)):
                raise UserError(
                    f"{where} has {len(found)} different labels in {len(column)} rows, such as {found[0]!r}. "
                    f"Labels must repeat, and the limit is {MAX_CLASSES}. Leave out ids, and give numbers as numbers."
                )
            parts += [_standardized(classes == index).astype(dtype) for index in range(len(found))]
            names += [f"{name}={label}" for label in found]
            if len(found) > 2 and labels is None and frame.shape[1] == 1:
                ordered = _order(column, dtype)
        else:
            parts.append(_standardized(_floats(column, where)).astype(dtype))
            names.append(str(name))
    return Columns(np.stack(parts, axis=1), names, classes if frame.shape[1] == 1 else None, ordered)


def _too_many_labels(count: int, rows: int) -> bool:
    return count > MAX_CLASSES or count == rows > 2


def holds_ids(column: pd.Series) -> bool:
    """Whether `standardized_columns` would take the column for labels, and refuse them as too many."""
    if column.dtype.kind != "O" or not _too_many_labels(column.nunique(), len(column)):
        return False
    return bool(column.dtype == "category" or pd.to_numeric(column, errors="coerce").notna().mean() < 0.5)


def _order(column: pd.Series, dtype: type) -> np.ndarray | None:
    values = column.cat.codes if getattr(column.dtype, "ordered", False) else column
    return _standardized(values.to_numpy(float))[:, None].astype(dtype) if values.dtype.kind in "iu" else None


def classes_and_numbers(frame: pd.DataFrame, side: str, groups: int) -> tuple[np.ndarray, np.ndarray]:
    """For conditioning: an index for each combination of classes, and the other columns, standardised.

    Numbers are classes too where they take few values for that many `groups`, or count from 0 or 1 with no gap.
    """
    labels, numbers = [], [np.empty((len(frame), 0))]
    for name, column in frame.items():
        where = f"{side}, column {name!r}"
        _refuse(column, column.isna(), f"{where} has no value", _DROP)
        if column.dtype.kind == "O" and column.dtype != "category":
            column = _numbers_if_most(column, where, required=False)
        count = column.nunique()
        few = count <= _FEW_CLASSES and groups >= _ROWS_A_CLASS * count
        if column.dtype.kind not in "iufcmM" or few or (column.dtype.kind in "iu" and _gapless(column)):
            labels.append(column)
        else:
            numbers.append(_standardized(_floats(column, where))[:, None])
    return _combinations(labels, len(frame)), np.concatenate(numbers, axis=1)


def group_indices(frame: pd.DataFrame, side: str) -> np.ndarray:
    for name, column in frame.items():
        _refuse(column, column.isna(), f"{side}, column {name!r} has no value", _DROP)
    return _combinations([column for _, column in frame.items()], len(frame))


def _combinations(columns: list[pd.Series], rows: int) -> np.ndarray:
    indices = np.zeros(rows, dtype=np.int64)
    for column in columns:
        indices = pd.factorize(indices * rows + pd.factorize(column)[0])[0]
    return indices


def as_frame(data: Any, side: str) -> pd.DataFrame:
    if hasattr(data, "detach"):  # a tensor; NumPy has no bfloat16
        data = data.detach().cpu()
        data = (data.float() if data.is_floating_point() and data.element_size() < 4 else data).numpy()
    if not isinstance(data, pd.DataFrame | pd.Series | pd.Categorical | np.ndarray):
        data = np.array(data, dtype=object)  # or one text would turn every number into text
    if data.ndim not in (1, 2) or 0 in data.shape:
        raise UserError(f"{side} must have the shape (rows,) or (rows, columns), not {data.shape}.")
    return pd.DataFrame(data, copy=False)


def _refuse(column: pd.Series, bad: Any, problem: str, remedy: str) -> None:
    if bad.any():
        position = int(np.argmax(bad))
        raise UserError(f"{problem} in row {column.index[position]} ({column.iloc[position]}). {remedy}")


def _numbers_if_most(column: pd.Series, where: str, required: bool) -> pd.Series:
    """Text or Python objects as numbers, if that is `required` or is what most of them are."""
    if column.dtype == object and all(type(value) is int and abs(value) > 2**53 for value in column):
        return (column - column.min()).astype(float)  # they may not fit in 64 bits
    numbers = pd.to_numeric(column.astype(object), errors="coerce")
    if required or numbers.notna().mean() >= 0.5:
        _refuse(column, numbers.isna(), f"{where} holds numbers, but has text", "Mend it, or declare it labels.")
        return numbers
    return column


def _holds_labels(column: pd.Series, alone: bool) -> bool:
    if column.dtype.kind not in "iu":
        return column.dtype.kind not in "fcmM"
    if not alone or column.min() < -1 or column.max() > MAX_CLASSES:
        return False
    count = column.nunique()
    return (_gapless(column) or count <= _FEW_CLASSES) and len(column) >= _ROWS_A_CLASS * count


def _gapless(column: pd.Series) -> bool:
    return bool(-1 <= column.min() <= 1 and int(column.max()) - int(column.min()) + 1 == column.nunique())


def _floats(column: pd.Series, where: str) -> np.ndarray:
    if column.dtype.kind == "c":
        raise UserError(f"{where} is complex. Give its real and imaginary parts as two columns.")
    if column.dtype.kind in "mM":
        column = column.astype("int64")
    values = column.to_numpy()
    if values.dtype.kind in "iu":  # the offset goes first, in exact arithmetic: a float would lose the last digits
        values = values.astype(np.uint64) - values.min().astype(np.uint64)
    values = values.astype(np.float64)
    _refuse(column, ~np.isfinite(values), f"{where} is not finite", "Drop or mend such rows.")
    return values


def _standardized(values: np.ndarray) -> np.ndarray:
    """Along the first axis, in float64."""
    values = np.multiply(values, 0.5, dtype=np.float64)  # differences of halves can't overflow
    values -= values[0].copy()
    largest = np.abs(values).max(axis=0)
    values /= np.where(largest > 0, largest, 1)
    values -= values.mean(axis=0)
    return values / np.where(largest > 0, np.sqrt(np.square(values).mean(axis=0)), 1)
