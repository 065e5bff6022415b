"""Users' arrays and frames as standardised columns, with labels as one-hot columns.

Every error names the row and the column. `side` is always the input's name in such errors, such as "x" or "given".
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from kacim.plumbing.errors import Untestable, UserError
from kacim.tables.groups import linked_rows
from kacim.tables.kinds import MAX_CLASSES, are_codes, content_of, count_up
from kacim.tables.numbers import LARGEST_EXACT_INTEGER, whole_if_possible

# Holding a number fixed is exact, where a regression on it is not. So up to this many given values are held fixed.
_MOST_VALUES_HELD_FIXED = 20
_LEAST_ROWS_A_CLASS = 4  # on average; numbers that repeat less are taken for a measurement
_VALUES_AT_ONCE = 2**17  # this bounds the temporary arrays in float64

# These are kinds of NumPy's and pandas' types.
_INTEGERS = "iu"
_TIMES = "mM"
_QUANTITIES = "fc" + _TIMES  # floats, complex numbers and times, which are never the names of classes
_OBJECTS = "O"  # text, categoricals and Python's own objects


@dataclass(frozen=True)
class Columns:
    """An input as a matrix of numbers."""

    values: np.ndarray  # (rows, names), with mean 0 and variance 1; a constant column is 0
    names: list[str]  # a class's column is called column=class
    classes: np.ndarray | None  # (rows,) indices, if the input was one column of labels
    ordered: np.ndarray | None = None  # (rows, 1), standardised, if those labels have an order, as a score's do

    @property
    def varying(self) -> np.ndarray:
        """Whether each column has more than one value, as (names,)."""
        return np.asarray(self.values.any(axis=0))


def as_frame(data: Any, side: str) -> pd.DataFrame:
    """Return a tensor, array, series, frame or list of shape (rows,) or (rows, columns) as a frame."""
    if hasattr(data, "detach"):  # a tensor, which is recognised without importing torch
        data = data.detach().cpu()
        if data.is_floating_point() and data.element_size() < 4:  # NumPy has no bfloat16
            data = data.float()
        data = data.numpy()
    if not isinstance(data, pd.DataFrame | pd.Series | pd.Categorical | np.ndarray):
        data = np.array(data, dtype=object)  # or one text would turn every number into text
    if data.ndim not in (1, 2) or 0 in data.shape:
        raise UserError(f"{side} must have the shape (rows,) or (rows, columns), not {data.shape}.")
    return pd.DataFrame(data, copy=False)


def standardized_columns(data: Any, side: str, labels: bool | None = None, dtype: type = np.float32) -> Columns:
    """Return `data`, which is (rows,) or (rows, columns), as standardised columns of that `dtype`.

    `labels` says whether all columns hold labels, or none. By default text, booleans and categoricals do, and so does
    a lone column of class indices.
    """
    frame = as_frame(data, side)
    if not labels and _holds_finite_floats(frame):
        return _standardized_floats(frame, dtype)

    alone = frame.shape[1] == 1
    encoded = []
    for name, column in frame.items():
        where = f"{side}, column {name!r}"
        _refuse_missing(column, where)
        if labels is False and column.dtype.kind == _OBJECTS:
            column = _as_numbers_if_most_are(column, where, required=True)
        elif labels is None and _may_spell_numbers(column):
            column = _as_numbers_if_most_are(column, where, required=False)

        holds_labels = _holds_labels(column, alone) if labels is None else labels
        if holds_labels:
            encoded.append(_one_hot(column, where, dtype, keep_order=alone and labels is None))
        else:
            values: np.ndarray = _standardized(_floats(column, where)).astype(dtype)
            encoded.append(Columns(values[:, None], [str(name)], None))

    if alone:
        return encoded[0]
    names = [name for columns in encoded for name in columns.names]
    return Columns(np.concatenate([columns.values for columns in encoded], axis=1), names, None)


def _holds_finite_floats(frame: pd.DataFrame) -> bool:
    all_floats = all(isinstance(dtype, np.dtype) and dtype.kind == "f" for dtype in set(frame.dtypes))
    return all_floats and bool(np.isfinite(frame.to_numpy()).all())


def _standardized_floats(frame: pd.DataFrame, dtype: type) -> Columns:
    """Return a frame that has nothing to encode or refuse. This takes many columns at a time, which is faster."""
    values = frame.to_numpy()
    block_count = min(values.shape[1], 1 + values.size // _VALUES_AT_ONCE)
    blocks: list[np.ndarray] = []
    for block in np.array_split(values, block_count, axis=1):
        blocks.append(_standardized(block).astype(dtype))
    return Columns(np.concatenate(blocks, axis=1), [str(name) for name in frame.columns], None)


def _one_hot(column: pd.Series, where: str, dtype: type, keep_order: bool) -> Columns:
    """Return a standardised column for each class, and with `keep_order` the classes' order, if they have one."""
    classes, labels = pd.factorize(column)  # in order of appearance, so that the classes' names change nothing
    if _too_many_labels(len(labels), len(column)):
        raise Untestable(
            f"{where} has {len(labels)} different labels in {len(column)} rows, such as {labels[0]!r}",
            f"Labels must repeat, and the limit is {MAX_CLASSES}. Leave out ids, and give numbers as numbers.",
        )
    # A class's column has two values. Only those are kept, so that the matrix is never held twice.
    inside: np.ndarray = np.empty(len(labels), dtype)
    outside: np.ndarray = np.empty(len(labels), dtype)
    for index in range(len(labels)):
        is_member = classes == index
        indicator = _standardized(is_member)
        inside[index] = indicator[is_member.argmax()]
        outside[index] = indicator[is_member.argmin()]
    values = np.tile(outside, (len(column), 1))
    values[np.arange(len(column)), classes] = inside[classes]

    names = [f"{column.name}={label}" for label in labels]
    ordered = None
    if keep_order and len(labels) > 2:  # the order of two classes says nothing more
        ordered = _ordered_values(column, where, dtype)
    return Columns(values, names, classes, ordered)


def _ordered_values(column: pd.Series, where: str, dtype: type) -> np.ndarray | None:
    """Return whole numbers or an ordered categorical's codes as one standardised column, and otherwise None."""
    if isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered:
        column = column.cat.codes
    if column.dtype.kind not in _INTEGERS:
        return None
    return _standardized(_floats(column, where))[:, None].astype(dtype)


def _too_many_labels(count: int, rows: int) -> bool:
    """Return whether so many labels are past the limit, or are ids because none repeats."""
    none_repeats = count == rows and rows > 2
    return count > MAX_CLASSES or none_repeats


def holds_ids(column: pd.Series) -> bool:
    """Return whether `standardized_columns` would take the column for labels, and refuse them as too many."""
    if column.dtype.kind != _OBJECTS or not _too_many_labels(column.nunique(), len(column)):
        return False
    return column.dtype == "category" or not content_of(column).holds_numbers


def _holds_labels(column: pd.Series, alone: bool) -> bool:
    """Return whether a column holds labels by default. Codes do only if they repeat, and are `alone` on their side."""
    if column.dtype.kind not in _INTEGERS:
        return column.dtype.kind not in _QUANTITIES
    return alone and are_codes(column) and len(column) >= _LEAST_ROWS_A_CLASS * column.nunique()


def classes_and_numbers(frame: pd.DataFrame, side: str, groups: int) -> tuple[np.ndarray, np.ndarray]:
    """Split given values into classes and numbers, for rows that come in so many `groups`.

    Returns:
        An index for each row's combination of classes, (rows,), and the other columns, standardised, (rows, q).
    """
    class_columns = []
    numbers = [np.empty((len(frame), 0))]
    for name, column in frame.items():
        where = f"{side}, column {name!r}"
        _refuse_missing(column, where)
        if _may_spell_numbers(column):
            column = _as_numbers_if_most_are(column, where, required=False)
        if _is_given_as_classes(column, groups):
            class_columns.append(column)
        else:
            numbers.append(_standardized(_floats(column, where))[:, None])
    return _combinations(class_columns, len(frame)), np.concatenate(numbers, axis=1)


def whole_numbers_restored(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the frame with integers again in each column that a missing value has turned into floats.

    Floats with no missing value were given as floats, and stay so.
    """
    restored = frame.infer_objects()  # a list arrives as Python's objects
    for position, (_, column) in enumerate(restored.items()):
        if column.hasnans:
            restored.isetitem(position, whole_if_possible(column))
    return restored


def _is_given_as_classes(column: pd.Series, groups: int) -> bool:
    """Return whether a given column is classes: labels, numbers with few values for the `groups`, or codes."""
    if column.dtype.kind not in _INTEGERS + _QUANTITIES:
        return True
    if column.nunique() <= min(_MOST_VALUES_HELD_FIXED, groups / _LEAST_ROWS_A_CLASS):
        return True
    return column.dtype.kind in _INTEGERS and count_up(column)


def group_indices(frame: pd.DataFrame, side: str) -> np.ndarray:
    """Return each row's group, numbered from 0 in order of appearance. Rows that share any id form one group."""
    for name, column in frame.items():
        _refuse_missing(column, f"{side}, column {name!r}")
    indices, _ = pd.factorize(linked_rows((column for _, column in frame.items()), len(frame)))
    return np.asarray(indices)


def _combinations(columns: list[pd.Series], rows: int) -> np.ndarray:
    """Return an index for each row's combination of values, numbered from 0 in order of appearance."""
    indices = np.zeros(rows, dtype=np.int64)
    for column in columns:
        codes, distinct = pd.factorize(column)
        indices, _ = pd.factorize(indices * len(distinct) + codes)
    return indices


def _refuse_missing(column: pd.Series, where: str) -> None:
    remedy = "Fill such rows, or drop them: a measure does that with missing='drop', or --missing drop."
    _refuse_first(column, column.isna(), f"{where} has no value", remedy)


def _refuse_first(column: pd.Series, is_bad: Any, problem: str, remedy: str) -> None:
    """Raise an error that names the first row of the mask `is_bad`, if it has one."""
    if is_bad.any():
        position = int(np.argmax(is_bad))
        raise UserError(f"{problem} in row {column.index[position]} ({column.iloc[position]}). {remedy}")


def _may_spell_numbers(column: pd.Series) -> bool:
    """Return whether the column holds text or Python's objects. A categorical has been declared to be labels."""
    return bool(column.dtype.kind == _OBJECTS and column.dtype != "category")


def _as_numbers_if_most_are(column: pd.Series, where: str, required: bool) -> pd.Series:
    """Return text or Python's objects as numbers, if that is `required` or is what most of them are."""
    if column.dtype == object and all(type(value) is int and abs(value) > LARGEST_EXACT_INTEGER for value in column):
        return (column - column.min()).astype(float)  # they may not fit in 64 bits
    column = column.infer_objects()
    if column.dtype.kind != _OBJECTS:
        return column
    content = content_of(column)
    if not required and not content.holds_numbers:
        return column
    remedy = "Mend it, or declare it labels."
    _refuse_first(column, content.numbers.isna(), f"{where} holds numbers, but has text", remedy)
    return content.numbers


def _floats(column: pd.Series, where: str) -> np.ndarray:
    """Return a column of numbers or times as finite float64, up to an offset."""
    if column.dtype.kind == "c":
        raise UserError(f"{where} is complex. Give its real and imaginary parts as two columns.")
    if column.dtype.kind in _TIMES:
        column = column.astype("int64")
    values = column.to_numpy()
    if values.dtype.kind in _INTEGERS:
        # The offset goes first, in exact arithmetic, because a float would lose the last digits.
        values = values.astype(np.uint64) - values.min().astype(np.uint64)
    values = values.astype(np.float64)
    _refuse_first(column, ~np.isfinite(values), f"{where} is not finite", "Drop or mend such rows.")
    return values


def _standardized(values: np.ndarray) -> np.ndarray:
    """Return the values in float64, with mean 0 and variance 1 along the first axis. A constant becomes exactly 0."""
    values = np.multiply(values, 0.5, dtype=np.float64)  # differences of halves can't overflow
    values -= values[0].copy()
    largest = np.abs(values).max(axis=0)
    varies = largest > 0
    values /= np.where(varies, largest, 1)  # now squares can neither overflow nor vanish
    values -= values.mean(axis=0)
    deviation = np.sqrt(np.square(values).mean(axis=0))
    return values / np.where(varies, deviation, 1)
