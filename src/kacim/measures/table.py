"""`kacim.dependence_table`: the default measure and test for many pairs of columns."""

import functools
import itertools
import warnings
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.stats import false_discovery_control

from kacim.measures.dependence import check_options, seeded
from kacim.measures.held_out import held_out, prepared
from kacim.measures.independence.conditioning import Design
from kacim.measures.independence.test import IndependenceTest, Side, Waves
from kacim.measures.inputs import MIN_ROWS, aligned, complete_rows, design_of, side_of
from kacim.plumbing.errors import UserError, short_list, suggestion
from kacim.plumbing.progress import bar
from kacim.tables.encoding import MAX_CLASSES, as_frame, holds_ids, standardized_columns
from kacim.tables.frames import require_few_pairs

_STEPS = 8, 20  # for numbers and two classes, whose search starts next to its end; and for more classes
_ROWS_KEPT_AS_WAVES = 2**21  # of all columns together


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
    """`dependence` for every pair of columns, or for every column against a target.

    Args:
        frame: A frame or an array of shape (n, d).
        target: A column's name.
        groups: A column's name, or (n,) ids.
        given: A column's name, a list of names, or values of shape (n,) or (n, q).
        missing: "drop" leaves out, pair by pair, each row that lacks a value.
        permutations: A p-value beyond all of them comes from a fitted tail.
        seed: Fixes the result.

    Returns:
        A row a pair, the smallest p-value first: `x`, `y`, `n`, `value`, `pvalue`, and `adjusted`, which is Benjamini
        and Hochberg's. Columns that are empty, constant or ids get a warning, and `.attrs["skipped"]` lists them.
    """
    frame = as_frame(frame, "The table")
    if frame.columns.has_duplicates:
        raise UserError(f"Several columns are called {frame.columns[frame.columns.duplicated()][0]!r}. Rename them.")
    check_options(held_out, "held-out", {"permutations": permutations})
    if not permutations:
        raise UserError("A table is ranked by its p-values, so permutations must be at least 1.")
    (groups, of_groups), (given, of_given) = (_by_name(frame, each) for each in (groups, given))
    target_name = [] if target is None else _named(frame, [target])
    names = [name for name in frame.columns if name not in (*of_groups, *of_given, *target_name)]
    require_few_pairs(len(names), target is not None)
    frames = aligned("error" if missing == "drop" else missing, table=frame, groups=groups, given=given)
    skipped = {name: why for name in (*names, *target_name) if (why := _unusable(frame[name]))}
    names = [name for name in names if name not in skipped]
    pairs = list(itertools.combinations(names, 2) if target is None else itertools.product(names, target_name))
    if target in skipped or not pairs:
        raise UserError(f"No pair of columns is left to test. {_listed(skipped)}".strip())

    design = [frames.get("groups"), frames.get("given")]
    known = np.ones(len(frame), bool) if missing == "error" else complete_rows(frame[[]], *_present(design))
    filled = {name: known & (frame[name].notna().to_numpy() | (missing == "error")) for name in (*names, *target_name)}
    by_rows: dict[bytes, list[tuple[Any, Any]]] = {}
    for x, y in pairs:
        by_rows.setdefault(np.packbits(filled[x] & filled[y]).tobytes(), []).append((x, y))
    design_of(int(known.sum()), *(None if each is None else each[known] for each in design))  # errors and warnings
    found = {}
    with torch.no_grad(), bar("Pairs", len(pairs)) as advance:
        for alike in by_rows.values():
            kept = filled[alike[0][0]] & filled[alike[0][1]]
            used = list(dict.fromkeys(itertools.chain(*alike)))
            own = _design_of_rows(kept, design)
            shared = None if own is None else _SharedWork(frame.loc[kept, used], own, permutations, seed)
            for pair in alike:
                found[pair] = (int(kept.sum()), *(shared.measure(*pair) if shared else (np.nan, np.nan)))
                advance()
    table = pd.DataFrame([(*pair, *found[pair]) for pair in pairs], columns=["x", "y", "n", "value", "pvalue"])
    tested = table.pvalue.notna()
    table["adjusted"] = pd.Series(false_discovery_control(table.pvalue[tested]), table.index[tested], dtype=float)
    table = table.sort_values(["pvalue", "value"], ascending=[True, False], ignore_index=True)
    table.attrs["skipped"] = skipped
    if skipped:
        warnings.warn(_listed(skipped), stacklevel=2)
    if not tested.all():
        warnings.warn(f"Pairs with too few complete rows to test: {(~tested).sum()}.", stacklevel=2)
    return table


def _named(frame: pd.DataFrame, names: list[Any]) -> list[Any]:
    for name in names:
        if not isinstance(name, Hashable):
            raise UserError(f"Expected the name of a column, not a {type(name).__name__}.")
        if name not in frame.columns:
            raise UserError(f"The table has no column {name!r}. {suggestion(str(name), map(str, frame.columns))}")
    return names


def _by_name(frame: pd.DataFrame, wanted: Any) -> tuple[Any, list[Any]]:
    """The values that `wanted` stands for, and the columns that it names."""
    if isinstance(wanted, str | int):
        wanted = [wanted]
    if isinstance(wanted, list | tuple) and len(wanted) != len(frame) and len(wanted) <= frame.shape[1]:
        return (frame[_named(frame, list(wanted))], list(wanted)) if wanted else (None, [])
    return wanted, []


def _unusable(column: pd.Series) -> str | None:
    count = column.nunique()
    if count < 2:
        return "constant" if count else "empty"
    return f"ids, or over {MAX_CLASSES} labels" if holds_ids(column.dropna()) else None


def _listed(skipped: dict[Any, str]) -> str:
    return f"Skipped: {short_list(f'{name} ({why})' for name, why in skipped.items())}." if skipped else ""


def _present(frames: list[pd.DataFrame | None]) -> list[pd.DataFrame]:
    return [frame for frame in frames if frame is not None]


def _design_of_rows(kept: np.ndarray, frames: list[pd.DataFrame | None]) -> Design | None:
    """None where those rows are too few. All rows together have had their warnings."""
    if kept.sum() < MIN_ROWS:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return design_of(int(kept.sum()), *(None if frame is None else frame[kept] for frame in frames))
    except UserError:
        return None


class _SharedWork:
    """Pairs on the same rows share each column's encoding and waves, and the permutations."""

    def __init__(self, frame: pd.DataFrame, design: Design, permutations: int, seed: int) -> None:
        self._seed, generator = seed, seeded(seed)
        order = torch.randperm(len(frame), generator=generator).numpy()
        self._design = design[order]
        self._sides: dict[Any, Side] = {}
        for name, column in frame.items():
            if not _unusable(column) or column.hasnans:
                side = side_of(standardized_columns(column, "The table"), order, torch.device("cpu"))
                self._sides[name] = prepared(side, self._design)
        if len(self._sides) > 1:
            self._test = IndependenceTest(self._design, list(self._sides.values()), permutations, generator)
        self._waves = functools.lru_cache(max(2, _ROWS_KEPT_AS_WAVES // len(frame)))(self._waves_of)

    def measure(self, x: Any, y: Any) -> tuple[float, float]:
        if x not in self._sides or y not in self._sides:  # constant on these rows
            return 0.0, 1.0
        sides = self._sides[x], self._sides[y]
        steps = _STEPS[max(side.width for side in sides) > 2]
        value = held_out(*sides, self._design, seeded(self._seed), permutations=0, steps=steps).value
        return value, self._test.pvalue(self._waves(x), self._waves(y))

    def _waves_of(self, name: Any) -> list[Waves]:
        return self._test.waves(self._sides[name])
