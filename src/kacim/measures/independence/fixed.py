"""Finding columns that the given numbers fix, as Celsius fixes Fahrenheit and age fixes "over 65".

Given the numbers, such a column is a constant, and so independent of everything. A regression leaves only rounding or
its own misfit of it. Standardised, that would pass for data, and the remainders of two such columns often agree.
"""

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from kacim.measures.independence.conditioning import Design, Residuals
from kacim.measures.robust import bulk_spread

_COLUMNS_AT_ONCE = 32  # the checks make several copies of them
_ROUNDING = 1e-5  # in spreads of the column; float32, in which the columns are held, resolves about 1e-7
_LEAST_SHARE_REPEATED = 0.5  # of the rows, whose given values must repeat an earlier row's

_LEAST_SPIKES_BY_CHANCE = 10  # where random order gives fewer, having none is no evidence
_LEAST_SHARE_LEVEL = 0.1  # of successive rows that are equal, in a column of steps
_MOST_SHARE_LEVEL = 0.5  # and in a curve

_WINDOW = 5  # successive rows: four determine a cubic, and one more checks it
_LEAST_WINDOWS = 20
_TYPICAL_DISTANCE = 1e-4  # in spreads of the column; it allows for values that were saved with four decimals
_LARGEST_DISTANCE = 1e-2
_SHARE_OF_DENSE_WINDOWS = 0.9  # the others lie in the number's tails, where rows are too far apart for a cubic


def fixed_columns(columns: Tensor, design: Design) -> np.ndarray:
    """Return whether the given values fix each of the standardised `columns` (n, d), as (d,).

    The design must have given numbers. Given classes alone need no such check, as their test is exact.
    """
    residuals = Residuals(design, like=torch.empty(0, dtype=torch.float64))
    chunks = columns.cpu().split(_COLUMNS_AT_ONCE, dim=1)
    return np.concatenate([_fixed_among(chunk.double(), design, residuals) for chunk in chunks])


def _fixed_among(columns: Tensor, design: Design, residuals: Residuals) -> np.ndarray:
    """Return whether each of a few columns in float64 shows any of the signs of being fixed."""
    spreads = bulk_spread(columns).numpy()
    remainders = residuals(columns).square().mean(0).sqrt().numpy()
    only_rounding_is_left = remainders < _ROUNDING * spreads  # as after a change of units

    # Rows of a group may be copies of each other, which would look like a function of the numbers that they share.
    rows = design.rows_with_numbers_of_their_own()
    values = columns.numpy()[rows]
    classes = design.classes[rows]
    is_function = _equal_where_given_values_are(values, design[rows])
    for number in design.numbers[rows].T:
        is_function |= _follows_in_steps(values, classes, number)
        is_function |= _follows_as_a_curve(values, classes, number, spreads)
    if len(rows) < len(design):  # the other rows of a group have the same numbers, so they must have the same value
        for index in np.flatnonzero(is_function):
            is_function[index] = design.constant_in_groups(columns[:, index].numpy())
    return np.asarray(only_rounding_is_left | is_function)


def _equal_where_given_values_are(columns: np.ndarray, design: Design) -> np.ndarray:
    """Return whether most rows repeat another's given values, and each column then always repeats too."""
    given = np.column_stack([design.classes, design.numbers])
    _, first_rows, combinations = np.unique(given, axis=0, return_index=True, return_inverse=True)
    if len(design) - len(first_rows) < _LEAST_SHARE_REPEATED * len(design):
        return np.zeros(columns.shape[1], dtype=bool)
    return np.asarray((columns == columns[first_rows[combinations.ravel()]]).all(0))


def _follows_in_steps(columns: np.ndarray, classes: np.ndarray, number: np.ndarray) -> np.ndarray:
    """Return whether each column is a step function of the number, as a flag or a rounded copy of it is.

    Sorted by the number, such a column is often level and has no spike, although it has many in random order.
    """
    rises = _rises(columns, classes, number)
    rises_by_chance = _rises(columns, classes, np.arange(len(number)))
    often_level = (rises == 0).mean(0) >= _LEAST_SHARE_LEVEL
    return np.asarray(often_level & (_spikes(rises) == 0) & (_spikes(rises_by_chance) >= _LEAST_SPIKES_BY_CHANCE))


def _rises(columns: np.ndarray, classes: np.ndarray, key: np.ndarray) -> np.ndarray:
    """Return the differences of successive rows, (n − 1, d), with each class sorted by `key`. NaN parts the classes."""
    order = np.lexsort((key, classes))
    rises = np.diff(columns[order], axis=0)
    rises[np.diff(classes[order]) != 0] = np.nan
    return rises


def _spikes(rises: np.ndarray) -> np.ndarray:
    """Return each column's number of rows that lie above both their neighbours, or below both."""
    return np.asarray((rises[:-1] * rises[1:] < 0).sum(0))


def _follows_as_a_curve(
    columns: np.ndarray, classes: np.ndarray, number: np.ndarray, spreads: np.ndarray
) -> np.ndarray:
    """Return whether each column is a curve of the number with no noise about it, however often that curve bends.

    Any five neighbours on such a curve lie on a cubic, or very nearly so.
    """
    # This sorts the rows by class and then by the number, and keeps one row for each value.
    _, order = np.unique(np.column_stack([classes, number]), axis=0, return_index=True)
    if len(order) < _LEAST_WINDOWS + _WINDOW:
        return np.zeros(columns.shape[1], dtype=bool)
    windows = sliding_window_view(order, _WINDOW)  # (windows, 5) rows
    windows = windows[classes[windows[:, 0]] == classes[windows[:, -1]]]
    if len(windows) < _LEAST_WINDOWS:
        return np.zeros(columns.shape[1], dtype=bool)

    distances = _distances_from_cubics(columns, number, windows) / spreads
    widths = number[windows[:, -1]] - number[windows[:, 0]]
    is_dense = widths <= np.quantile(widths, _SHARE_OF_DENSE_WINDOWS)
    typically_on_it = np.median(distances, axis=0) < _TYPICAL_DISTANCE
    never_far_off = distances[is_dense].max(0) < _LARGEST_DISTANCE
    # A column that is mostly level, such as a rare flag, is typically on a cubic whatever its other rows do.
    mostly_level = (np.diff(columns[order], axis=0) == 0).mean(0) > _MOST_SHARE_LEVEL
    return np.asarray(typically_on_it & never_far_off & ~mostly_level)


def _distances_from_cubics(columns: np.ndarray, number: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """Return how far each window's five values lie from the nearest cubic in the number, as (windows, d).

    The fourth divided difference, Σᵢ valueᵢ / Πⱼ (numberᵢ − numberⱼ) over j ≠ i, is 0 for every cubic. With its weights
    scaled to unit length it is that distance, which for a noisy curve is about the noise's deviation.
    """
    places = number[windows]
    # The identity puts a 1 in the place of each value's difference from itself.
    weights = 1 / (places[:, :, None] - places[:, None] + np.eye(_WINDOW)).prod(2)
    weights /= np.linalg.norm(weights, axis=1, keepdims=True)
    differences = sum(weights[:, [position]] * columns[windows[:, position]] for position in range(_WINDOW))
    return np.abs(differences)
