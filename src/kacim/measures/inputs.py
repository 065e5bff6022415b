"""From users' arrays and frames to what the estimators take, with the errors and warnings about their rows."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import torch

from kacim.measures.cautions import ApproximateTestWarning, LoneRowsWarning, TooFewGroupsWarning
from kacim.measures.independence.conditioning import Design
from kacim.measures.independence.test import Side
from kacim.plumbing.errors import UserError
from kacim.tables.encoding import Columns, as_frame, classes_and_numbers, group_indices

MIN_ROWS = 8
_MOST_GIVEN_NUMBERS = 2
_LEAST_FOR_AN_APPROXIMATION = 50  # groups; and as many rows again for each given number
_LEAST_GROUPS = 6  # fewer have too few orders to reach a small p


def aligned(missing: str, **inputs: Any) -> dict[str, pd.DataFrame]:
    """Those `inputs` that are not None, as frames of equal length. With "drop", without rows that lack a value."""
    if missing not in ("error", "drop"):
        raise UserError(f"missing must be 'error' or 'drop', not {missing!r}.")
    frames = {name: as_frame(data, name) for name, data in inputs.items() if data is not None}
    (first, rows), *others = ((name, len(frame)) for name, frame in frames.items())
    for name, count in others:
        if count != rows:
            raise UserError(f"{first} has {rows} rows and {name} has {count}. Each row needs its row of {name}.")
    if missing == "drop" and not (kept := complete_rows(*frames.values())).all():
        frames = {name: frame[kept] for name, frame in frames.items()}
    if (left := len(frames[first])) < MIN_ROWS:
        what = f"{rows} rows are" if left == rows else f"{left} of {rows} rows have no missing value, which is"
        raise UserError(f"{what} too few. At least {MIN_ROWS} are needed.")
    return frames


def complete_rows(*frames: pd.DataFrame) -> np.ndarray:
    return np.all([frame.notna().all(axis=1).to_numpy() for frame in frames], axis=0)


def design_of(rows: int, groups: pd.DataFrame | None, given: pd.DataFrame | None) -> Design:
    indices = np.arange(rows) if groups is None else group_indices(groups, "groups")
    count, given = int(indices.max()) + 1, pd.DataFrame(index=range(rows)) if given is None else given
    design = Design(indices, *classes_and_numbers(given, "given", count))
    numbers = design.numbers.shape[1]
    if count == 1:
        raise UserError("All rows are in a single group, and a test compares groups. Give more, or leave out groups.")
    strata = pd.Series(indices).groupby(design.classes).nunique().to_numpy()
    if strata.max() == 1:
        raise UserError(
            f"Each given class has only one {'group' if design.grouped else 'row'}, so there is nothing to compare "
            "within these strata. Give fewer or coarser classes, and give a measurement as floats."
        )
    if (alone := int((strata == 1)[design.classes].sum())) > rows / 2:
        _warn(
            f"{alone} of {rows} rows are alone in their given class, and add nothing. Give coarser classes.",
            LoneRowsWarning,
        )
    if count < _LEAST_GROUPS:
        _warn(f"{count} groups are too few to show a dependence, however many rows they have.", TooFewGroupsWarning)
    elif numbers > _MOST_GIVEN_NUMBERS:
        _warn(
            f"Given {numbers} columns of numbers, p may be too small: it is checked for {_MOST_GIVEN_NUMBERS}.",
            ApproximateTestWarning,
        )
    elif not design.exact and (
        count < _LEAST_FOR_AN_APPROXIMATION or rows < _LEAST_FOR_AN_APPROXIMATION * (1 + numbers) * len(strata)
    ):
        _warn(
            f"p is approximate here, and {rows} rows{f' in {count} groups' * design.grouped} are few to trust it.",
            ApproximateTestWarning,
        )
    return design


def _warn(message: str, category: type[UserWarning]) -> None:
    warnings.warn(message, category, stacklevel=4)


def side_of(columns: Columns, order: np.ndarray, device: torch.device) -> Side:
    """The varying columns, with the rows in `order`."""
    values = torch.from_numpy(columns.values[np.ix_(order, columns.varying)]).to(device)
    return Side(values, None if columns.ordered is None else torch.from_numpy(columns.ordered[order]).to(device))
