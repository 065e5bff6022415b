"""From users' arrays and frames to what the estimators take, with the errors and warnings about their rows."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from kacim.measures.cautions import ApproximateTestWarning, LoneRowsWarning, TooFewGroupsWarning
from kacim.measures.independence.conditioning import Design
from kacim.measures.independence.fixed import fixed_columns
from kacim.measures.independence.test import Side
from kacim.measures.standardized import Columns, as_frame, classes_and_numbers, group_indices, whole_numbers_restored
from kacim.plumbing.errors import Untestable, UserError

MIN_ROWS = 8
_LEAST_GROUPS = 6  # fewer have too few orders to reach a small p
_MOST_GIVEN_NUMBERS = 2  # the test's level was measured for so many

# An approximate test wants so many groups. In each class it wants as many rows, and as many again for each number.
_LEAST_FOR_AN_APPROXIMATION = 50


def given_frame(given: Any) -> pd.DataFrame | None:
    """Return the given values as a frame, or None if there is no column of them."""
    if given is None:
        return None
    if isinstance(given, list | tuple):
        given = np.array(given, dtype=object)  # or one text would turn every number into text
        if given.size == 0:
            return None
    shape: tuple[int, ...] = getattr(given, "shape", ())
    if len(shape) == 2 and shape[1] == 0:
        return None
    return whole_numbers_restored(as_frame(given, "given"))


def aligned(missing: str, **inputs: Any) -> dict[str, pd.DataFrame]:
    """Return those `inputs` that are not None, as frames of equal length under the same names.

    If `missing` is "drop", each row that lacks a value in any of them is left out of all.
    """
    if missing not in ("error", "drop"):
        raise UserError(f"missing must be 'error' or 'drop', not {missing!r}.")
    frames = {name: as_frame(data, name) for name, data in inputs.items() if data is not None}
    first = next(iter(frames))
    rows = len(frames[first])
    for name, frame in frames.items():
        if len(frame) != rows:
            raise UserError(f"{first} has {rows} rows and {name} has {len(frame)}. Each row needs its row of {name}.")

    if missing == "drop":
        complete = complete_rows(*frames.values())
        if not complete.all():
            frames = {name: frame[complete] for name, frame in frames.items()}

    kept = len(frames[first])
    if kept < MIN_ROWS:
        problem = f"{rows} rows are too few"
        if kept < rows:
            problem = f"{kept} of {rows} rows have no missing value, which is too few"
        raise Untestable(problem, f"At least {MIN_ROWS} are needed.")
    return frames


def complete_rows(*frames: pd.DataFrame) -> np.ndarray:
    """Return, for each row, whether it has a value in every column of every frame."""
    return np.all([frame.notna().all(axis=1).to_numpy() for frame in frames], axis=0)


def design_of(rows: int, groups: pd.DataFrame | None, given: pd.DataFrame | None) -> Design:
    """Return the design of so many rows. Refuse one that leaves nothing to compare, and warn of one that is weak."""
    indices = np.arange(rows) if groups is None else group_indices(groups, "groups")
    if given is None:
        given = pd.DataFrame(index=range(rows))
    classes, numbers = classes_and_numbers(given, "given", groups=int(indices.max()) + 1)
    design = Design(indices, classes, numbers)

    groups_by_class = pd.Series(design.groups).groupby(design.classes).nunique().to_numpy()
    if design.group_count == 1:
        raise Untestable(
            "all rows are in a single group, and a test compares groups", "Give more, or leave out groups."
        )
    if groups_by_class.max() == 1:
        unit = "group" if design.grouped else "row"
        raise Untestable(
            f"each given class has only one {unit}, so there is nothing to compare within these strata",
            "Give fewer or coarser classes, and give a measurement as floats.",
        )
    for caution in _cautions(design, groups_by_class):
        warnings.warn(caution, stacklevel=3)  # at the line that called `dependence` or `dependence_table`
    return design


def _cautions(design: Design, groups_by_class: np.ndarray) -> list[UserWarning]:
    """Return the warnings that a test under this design deserves."""
    rows = len(design)
    cautions: list[UserWarning] = []
    lone_rows = np.count_nonzero(groups_by_class[design.classes] == 1)
    if lone_rows > rows / 2:
        message = f"{lone_rows} of {rows} rows are alone in their given class, and add nothing. Give coarser classes."
        cautions.append(LoneRowsWarning(message))

    numbers = design.numbers.shape[1]
    rows_wanted = _LEAST_FOR_AN_APPROXIMATION * (1 + numbers) * design.class_count
    is_small = design.group_count < _LEAST_FOR_AN_APPROXIMATION or rows < rows_wanted
    if design.group_count < _LEAST_GROUPS:
        message = f"{design.group_count} groups are too few to show a dependence, however many rows they have."
        cautions.append(TooFewGroupsWarning(message))
    elif numbers > _MOST_GIVEN_NUMBERS:
        message = f"Given {numbers} columns of numbers, p may be too small: it is checked for {_MOST_GIVEN_NUMBERS}."
        cautions.append(ApproximateTestWarning(message))
    elif is_small and not design.exact:
        sample = f"{rows} rows"
        if design.grouped:
            sample += f" in {design.group_count} groups"
        cautions.append(ApproximateTestWarning(f"p is approximate here, and {sample} are few to trust it."))
    return cautions


class ShuffledSide(NamedTuple):
    """What is left to measure of an input."""

    side: Side  # the columns that neither are constant nor are fixed by the given values
    measured: np.ndarray  # (the input's columns,): whether each is among those
    fixed: list[str]  # the names of the fixed ones


def shuffled_side(columns: Columns, order: np.ndarray, design: Design, device: torch.device) -> ShuffledSide:
    """Return the columns that are free to vary, on the device, with their rows in `order` as the design's are."""
    measured = columns.varying
    values = torch.from_numpy(columns.values[np.ix_(order, measured)])
    fixed_names = []
    if design.has_numbers and measured.any():
        is_fixed = fixed_columns(values, design)
        for index in np.flatnonzero(measured)[is_fixed]:
            measured[index] = False
            fixed_names.append(columns.names[index])
        values = values[:, ~is_fixed]
    ordered = None if columns.ordered is None else torch.from_numpy(columns.ordered[order]).to(device)
    return ShuffledSide(Side(values.to(device), ordered), measured, fixed_names)
