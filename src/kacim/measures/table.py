"""`kacim.dependence_table`: the default measure and test for many pairs of columns."""

import functools
import itertools
import warnings
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.stats import false_discovery_control

from kacim.measures.cautions import FixedColumnWarning, rough_sides_warning
from kacim.measures.dependence import check_options, seeded
from kacim.measures.held_out import held_out
from kacim.measures.independence.conditioning import Design
from kacim.measures.independence.test import IndependenceTest, Side, SideWaves
from kacim.measures.inputs import MIN_ROWS, aligned, complete_rows, design_of, given_frame, shuffled_side
from kacim.measures.standardized import as_frame, holds_ids, standardized_columns
from kacim.plumbing.errors import UserError, short_list, suggestion
from kacim.plumbing.progress import bar
from kacim.tables.kinds import MAX_CLASSES
from kacim.tables.typed import require_few_pairs

_STEPS_FOR_NUMBERS = 8  # and for two classes: with so few columns, the search starts next to its end
_STEPS_FOR_CLASSES = 20
_ROWS_KEPT_AS_WAVES = 2**21  # of all columns together

Pair = tuple[Hashable, Hashable]  # the names of two columns


class _Measurement(NamedTuple):
    """What the table says of one pair. The value and the p-value are NaN where its rows are too few."""

    n: int
    value: float
    pvalue: float
    is_rough: bool = False  # whether both columns follow a given number roughly


def dependence_table(
    frame: Any,
    target: Hashable | None = None,
    *,
    groups: Any = None,
    given: Any = None,
    missing: str = "error",
    permutations: int = 999,
    seed: int = 0,
) -> pd.DataFrame:
    """Measure and test the dependence of every pair of columns, or of every column with a target.

    Args:
        frame: A frame or an array of shape (n, d).
        target: The name of the column to test the others against.
        groups: A column's name, a list of names, or (n,) ids. Rows that share any id form one group.
        given: A column's name, a list of names, or values of shape (n,) or (n, q).
        missing: "drop" leaves out, pair by pair, each row that lacks a value.
        permutations: The number of draws. A p-value beyond all of them comes from a fitted tail.
        seed: The seed that fixes the result.

    Returns:
        A row a pair, the smallest p-value first: `x`, `y`, `n`, `value`, `pvalue`, and `adjusted`, which is Benjamini
        and Hochberg's. Columns that are empty, constant or ids get a warning, and `.attrs["skipped"]` lists them.
    """
    frame = as_frame(frame, "The table")
    _check_arguments(frame, permutations)
    groups, group_names = _values_and_names(frame, groups)
    given, given_names = _values_and_names(frame, given)
    pairs, skipped = _pairs_to_test(frame, target, apart=[*group_names, *given_names])

    # Rows are dropped pair by pair, so none must be dropped here.
    frames = aligned("error" if missing == "drop" else missing, table=frame, groups=groups, given=given_frame(given))
    table = _Table(frame, frames.get("groups"), frames.get("given"))
    if missing == "drop":
        table = table.at(table.rows_with_a_design())
    design_of(len(table.columns), table.groups, table.given)  # its errors and warnings come once, for all rows

    measurements: dict[Pair, _Measurement] = {}
    fixed: list[Hashable] = []
    with torch.no_grad(), bar("Pairs", len(pairs)) as advance:
        for rows, pairs_on_rows in _pairs_by_rows(table.columns, pairs, missing):
            names = list(dict.fromkeys(itertools.chain(*pairs_on_rows)))
            shared_work = _SharedWork(table.at(rows, names), permutations, seed)
            fixed += shared_work.fixed
            for pair in pairs_on_rows:
                measurements[pair] = shared_work.measure(*pair)
                advance()

    result = _ranked(pairs, measurements)
    result.attrs["skipped"] = skipped
    for caution in _cautions(measurements, skipped, fixed):
        warnings.warn(caution, stacklevel=2)
    return result


def _cautions(
    measurements: dict[Pair, _Measurement], skipped: dict[Hashable, str], fixed: list[Hashable]
) -> Iterator[UserWarning]:
    """Yield one warning for each kind of column or pair that was not tested in the usual way."""
    if skipped:
        yield UserWarning(_skipped_sentence(skipped))
    untested = [pair for pair, measurement in measurements.items() if np.isnan(measurement.value)]
    if untested:
        yield UserWarning(f"Pairs with too few complete rows to test: {len(untested)}.")
    if fixed:
        names = short_list(dict.fromkeys(fixed))
        yield FixedColumnWarning(f"The given values fix these columns, so nothing is left of them to test: {names}.")
    rough = {f"{x} and {y}": found.pvalue for (x, y), found in measurements.items() if found.is_rough}
    for _, alike in pd.Series(rough, dtype=float).groupby(lambda pair: np.isnan(rough[pair])):
        names = short_list(alike.index, separator="; ")
        yield rough_sides_warning(f"in {len(alike)} of the pairs ({names}), the columns", alike.iloc[0])


def _check_arguments(frame: pd.DataFrame, permutations: int) -> None:
    """Refuse columns that can't be told apart, and a number of permutations that gives no p-value."""
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()][0]
        raise UserError(f"Several columns are called {repeated!r}. Rename them.")
    check_options(held_out, "held-out", {"permutations": permutations})
    if permutations == 0:
        raise UserError("A table is ranked by its p-values, so permutations must be at least 1.")


def _require_columns(frame: pd.DataFrame, names: list[Any]) -> None:
    for name in names:
        if not isinstance(name, Hashable):
            raise UserError(f"Expected the name of a column, not a {type(name).__name__}.")
        if name not in frame.columns:
            raise UserError(f"The table has no column {name!r}. {suggestion(str(name), map(str, frame.columns))}")


def _values_and_names(frame: pd.DataFrame, argument: Any) -> tuple[Any, list[Hashable]]:
    """Return the values that `groups` or `given` stands for, and the columns that it names, if it names any."""
    if isinstance(argument, str | int):
        argument = [argument]
    if not isinstance(argument, list | tuple):
        return argument, []
    holds_values = len(argument) == len(frame) or len(argument) > frame.shape[1]
    if holds_values:
        return argument, []
    names = list(argument)
    if not names:
        return None, []
    _require_columns(frame, names)
    return frame[names], names


def _pairs_to_test(
    frame: pd.DataFrame, target: Hashable | None, apart: list[Hashable]
) -> tuple[list[Pair], dict[Hashable, str]]:
    """Return the pairs of the columns that are not `apart`, and the reason for each column that is skipped."""
    targets = [] if target is None else [target]
    _require_columns(frame, targets)
    names = [name for name in frame.columns if name not in apart and name not in targets]
    require_few_pairs(len(names), target is not None)

    skipped = {}
    for name in [*names, *targets]:
        reason = _why_unusable(frame[name])
        if reason is not None:
            skipped[name] = reason
    usable = [name for name in names if name not in skipped]
    pairs = list(itertools.combinations(usable, 2) if target is None else itertools.product(usable, targets))
    if target in skipped or not pairs:
        message = "No pair of columns is left to test."
        if skipped:
            message += f" {_skipped_sentence(skipped)}"
        raise UserError(message)
    return pairs, skipped


def _why_unusable(column: pd.Series) -> str | None:
    """Return why a column can't be tested, or None if it can."""
    distinct = column.nunique()
    if distinct == 0:
        return "empty"
    if distinct == 1:
        return "constant"
    if holds_ids(column.dropna()):
        return f"ids, or over {MAX_CLASSES} labels"
    return None


def _skipped_sentence(skipped: dict[Hashable, str]) -> str:
    entries = [f"{name} ({reason})" for name, reason in skipped.items()]
    return f"Skipped: {short_list(entries)}."


def _pairs_by_rows(frame: pd.DataFrame, pairs: list[Pair], missing: str) -> Iterator[tuple[np.ndarray, list[Pair]]]:
    """Yield each mask of rows that some pairs are tested on, with those pairs."""
    if missing == "error":  # a missing value is refused later, when its column is encoded
        yield np.ones(len(frame), dtype=bool), pairs
        return
    filled = {name: column.notna().to_numpy() for name, column in frame.items()}
    pairs_by_mask: dict[bytes, list[Pair]] = {}
    for x, y in pairs:
        packed_mask = np.packbits(filled[x] & filled[y]).tobytes()
        pairs_by_mask.setdefault(packed_mask, []).append((x, y))
    for pairs_on_rows in pairs_by_mask.values():
        x, y = pairs_on_rows[0]
        yield filled[x] & filled[y], pairs_on_rows


def _ranked(pairs: list[Pair], measurements: dict[Pair, _Measurement]) -> pd.DataFrame:
    """Return a row for each pair, with its adjusted p-value, from the smallest p-value to the largest."""
    records = []
    for pair in pairs:
        measurement = measurements[pair]
        records.append((*pair, measurement.n, measurement.value, measurement.pvalue))
    result = pd.DataFrame(records, columns=["x", "y", "n", "value", "pvalue"])
    pvalues = result.pvalue.dropna()
    result["adjusted"] = pd.Series(false_discovery_control(pvalues), pvalues.index, dtype=float)
    return result.sort_values(["pvalue", "value"], ascending=[True, False], ignore_index=True)


class _Table(NamedTuple):
    """The columns to test, beside the groups and the given values of the same rows."""

    columns: pd.DataFrame
    groups: pd.DataFrame | None
    given: pd.DataFrame | None

    def at(self, rows: np.ndarray, names: list[Hashable] | None = None) -> "_Table":
        """Return the rows of a mask, with all the columns or only those `names`."""
        columns = self.columns[rows] if names is None else self.columns.loc[rows, names]
        groups = None if self.groups is None else self.groups[rows]
        given = None if self.given is None else self.given[rows]
        return _Table(columns, groups, given)

    def rows_with_a_design(self) -> np.ndarray:
        """Return the mask of the rows that lack neither their group nor a given value."""
        frames = [frame for frame in (self.groups, self.given) if frame is not None]
        return complete_rows(*frames) if frames else np.ones(len(self.columns), dtype=bool)

    def design(self) -> Design | None:
        """Return the design, or None if these rows are too few for a test. It gives no warning."""
        if len(self.columns) < MIN_ROWS:
            return None
        try:
            with warnings.catch_warnings(action="ignore"):
                return design_of(len(self.columns), self.groups, self.given)
        except UserError:
            return None


class _SharedWork:
    """What pairs on the same rows share: each column's encoding and waves, and the permutations."""

    def __init__(self, table: _Table, permutations: int, seed: int) -> None:
        self._rows = len(table.columns)
        self._seed = seed
        self.fixed: list[Hashable] = []  # the columns that the given values fix on these rows
        self._design = table.design()
        if self._design is None:
            return
        generator = seeded(seed)
        order = torch.randperm(self._rows, generator=generator).numpy()
        self._design = self._design[order]

        self._sides: dict[Hashable, Side] = {}
        for name, column in table.columns.items():
            if column.hasnans or _why_unusable(column) is None:  # encoding refuses a missing value, by its row
                encoded = standardized_columns(column, "The table")
                shuffled = shuffled_side(encoded, order, self._design, torch.device("cpu"))
                if shuffled.fixed and shuffled.side.width == 0:
                    self.fixed.append(name)
                else:
                    self._sides[name] = shuffled.side.adjusted(self._design)
        if len(self._sides) > 1:
            self._test = IndependenceTest(self._design, list(self._sides.values()), permutations, generator)
        columns_kept = max(2, _ROWS_KEPT_AS_WAVES // self._rows)
        self._waves = functools.lru_cache(columns_kept)(self._compute_waves)

    def measure(self, x: Hashable, y: Hashable) -> _Measurement:
        """Return the value and the p-value of the two named columns."""
        if self._design is None:
            return _Measurement(self._rows, np.nan, np.nan)
        if x not in self._sides or y not in self._sides:  # one is constant or fixed on these rows
            return _Measurement(self._rows, 0.0, 1.0)
        x_side = self._sides[x]
        y_side = self._sides[y]
        steps = _STEPS_FOR_CLASSES if max(x_side.width, y_side.width) > 2 else _STEPS_FOR_NUMBERS
        estimate = held_out(x_side, y_side, self._design, seeded(self._seed), permutations=0, steps=steps)
        return _Measurement(self._rows, estimate.value, *self._test.outcome(self._waves(x), self._waves(y)))

    def _compute_waves(self, name: Hashable) -> SideWaves:
        return self._test.waves(self._sides[name])
