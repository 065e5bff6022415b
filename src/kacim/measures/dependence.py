"""`kacim.dependence`: from users' data to an estimator, and back to named columns."""

import inspect
import math
import numbers
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from kacim.measures import estimators, peers
from kacim.measures.cautions import FixedColumnWarning
from kacim.measures.estimators import Estimate
from kacim.measures.held_out import held_out
from kacim.measures.independence.test import Side
from kacim.measures.inputs import MIN_ROWS, aligned, design_of, given_frame, shuffled_side
from kacim.measures.standardized import Columns, standardized_columns
from kacim.plumbing.errors import UserError, short_cause, short_list, suggestion

MAX_COLUMNS = 10_000
MAX_COUNT = 10**6  # of steps or permutations
KACIM_METHODS: dict[str, Callable[..., Estimate]] = {
    "held-out": held_out,
    "algorithm1": estimators.algorithm1,
    "direct": estimators.direct,
    "smoothed": estimators.smoothed,
}
METHODS = KACIM_METHODS | {"hsic": peers.hsic, "dcor": peers.dcor, "mi": peers.mutual_information}

_LEAST_OF_OPTION = {"permutations": 0, "batch_size": MIN_ROWS}  # any other whole number must be at least 1
_LEVEL = 0.05  # at which a printed result says that nothing was detected
_FREQUENCIES_SHOWN = 5


@dataclass(frozen=True)
class Dependence:
    """What `dependence` found.

    Attributes:
        value: κ, in [0, 1], or a peer's own statistic.
        pvalue: The p-value of the hypothesis of independence, None where no test was made, or NaN where none is valid.
        n: The number of rows that were used.
        method: The method's name, as it was asked for.
        alpha, beta: The fitted frequency of each column of x and of y, per standard deviation. The large ones show
            where the dependence lies. Both are empty for peers.
        trace: The objective at each step, on the fitted rows.
    """

    value: float
    pvalue: float | None
    n: int
    method: str
    alpha: dict[str, float] = field(default_factory=dict, repr=False)
    beta: dict[str, float] = field(default_factory=dict, repr=False)
    trace: list[float] = field(default_factory=list, repr=False)

    def __str__(self) -> str:
        name = f"KacIM, {self.method}" if self.method in KACIM_METHODS else self.method
        test = "" if self.pvalue is None else f", p = {self.pvalue:.3g}"
        headline = f"{name}: {self.value:.3f}{test}, {self.n} rows"
        if self.pvalue is not None and math.isnan(self.pvalue):
            return f"{headline}\nNo test is valid given these numbers, so nothing is shown either way."
        if self.pvalue is not None and self.pvalue > _LEVEL:
            return f"{headline}\nNo dependence is detectable at level {_LEVEL}. That does not prove independence."

        lines = [headline]
        for side, frequencies in (("x", self.alpha), ("y", self.beta)):
            if len(frequencies) > 1:
                largest = sorted(frequencies, key=lambda column: -abs(frequencies[column]))[:_FREQUENCIES_SHOWN]
                listed = ", ".join(f"{column} {frequencies[column]:+.2f}" for column in largest)
                lines.append(f"Largest frequencies of {side}: {listed}")
        return "\n".join(lines)


def dependence(
    x: Any,
    y: Any = None,
    *,
    groups: Any = None,
    given: Any = None,
    missing: str = "error",
    method: str = "held-out",
    seed: int = 0,
    x_labels: bool | None = None,
    y_labels: bool | None = None,
    device: str | torch.device | None = None,
    **options: Any,
) -> Dependence:
    """Measure how much x and y depend on each other. Rows are paired by position, and every column is standardised.

    Args:
        x: An array, tensor, frame or list of shape (n,) or (n, d). With no y: an iterable of (x, y) batches of
            numbers, for `method="algorithm1"`.
        y: An array, tensor, frame or list of shape (n,) or (n, e).
        groups: (n,) ids, where rows repeat a lesion or a patient. Only the groups need be independent draws.
            With several columns of ids, rows that share any id form one group.
        given: (n,) or (n, q) classes or numbers. The value and the test are then of the dependence beyond these.
        missing: "drop" leaves out each row that lacks a value. The result's `n` counts the rest.
        method: "held-out", "algorithm1", "direct" or "smoothed" for KacIM; or "hsic", "dcor" or "mi".
        seed: The seed that fixes the result. The global generators are left alone.
        x_labels: Whether x holds labels. By default text, booleans, categoricals and class indices do.
        y_labels: Whether y holds labels, with the same default.
        device: Where to compute. By default that is where the tensors are, or else the CPU.
        **options: The method's own, such as `permutations` or `steps`. docs/reference/dependence.md lists them.

    Example:
        >>> angle = np.random.default_rng(0).uniform(0, 2 * np.pi, 400)
        >>> result = dependence(np.cos(angle), np.sin(angle))  # uncorrelated, but on a circle
        >>> result.value > 0.2, result.pvalue < 0.01
        (True, True)
    """
    given = given_frame(given)
    _check_method(method, has_y=y is not None, has_design=groups is not None or given is not None)
    estimator: Callable[..., Estimate] = estimators.algorithm1_on_stream if y is None else METHODS[method]
    check_options(estimator, method, options)
    generator = seeded(seed)
    device = _device(device, x, y)
    if device.type == "mps" and (method not in KACIM_METHODS or given is not None):  # MPS lacks their number types
        device = torch.device("cpu")

    with torch.no_grad(), torch.autocast(device.type, enabled=False):
        if y is None:
            return _on_stream(x, missing, generator, device, options)

        frames = aligned(missing, x=x, y=y, groups=groups, given=given)
        dtype = np.float32 if method in KACIM_METHODS else np.float64
        x_columns, y_columns = _encoded(frames, x_labels, y_labels, dtype)
        rows = len(x_columns.values)
        # Everything below takes the first rows for a random sample, so they are shuffled once, here.
        order = torch.randperm(rows, generator=generator).numpy()
        design = design_of(rows, frames.get("groups"), frames.get("given"))[order]
        x_side, x_measured, x_fixed = shuffled_side(x_columns, order, design, device)
        y_side, y_measured, y_fixed = shuffled_side(y_columns, order, design, device)
        _warn_of_fixed_columns("x", x_side, x_fixed)
        _warn_of_fixed_columns("y", y_side, y_fixed)
        x_names = x_columns.names
        y_names = y_columns.names
        if method not in KACIM_METHODS:
            x_side = _for_peers(x_side, x_columns)
            y_side = _for_peers(y_side, y_columns)
        del x_columns, y_columns  # 100,000 rows of 1000 classes take 400 MB for each copy

        if x_side.width == 0 or y_side.width == 0:  # a constant is independent of everything
            estimate = Estimate(0.0, torch.empty(0), torch.empty(0), 1.0)
        elif estimator is held_out:
            x_side = x_side.adjusted(design)
            y_side = y_side.adjusted(design)
            estimate = held_out(x_side, y_side, design, generator, **options)
        else:
            estimate = estimator(x_side.columns, y_side.columns, generator, **options)
    return _result(estimate, rows, method, x_names, y_names, np.concatenate([x_measured, y_measured]))


def seeded(seed: int) -> torch.Generator:
    """Return a new generator for any whole number, however large or negative."""
    return torch.Generator().manual_seed(int(seed) % 2**64)


def _check_method(method: str, has_y: bool, has_design: bool) -> None:
    """Refuse a method that does not exist, or that can't take these inputs."""
    if method not in METHODS:
        raise UserError(f"There is no method {method!r}. {suggestion(method, METHODS)}")
    if not has_y and method != "algorithm1":
        raise UserError("y is missing. Only method='algorithm1' takes a stream of (x, y) batches in place of both.")
    if has_design and method != "held-out":
        raise UserError(f"Only the default method takes groups and given, not {method!r}.")


def check_options(estimator: Callable[..., Estimate], method: str, options: dict[str, Any]) -> None:
    """Refuse an option that is no keyword of the estimator, or whose value does not suit the type of its default."""
    defaults = inspect.getfullargspec(estimator).kwonlydefaults or {}
    for name, value in options.items():
        if name not in defaults:
            raise UserError(f"The method {method} has no option {name!r}. It takes {short_list(defaults)}.")
        if type(defaults[name]) is int:
            least = _LEAST_OF_OPTION.get(name, 1)
            is_valid = isinstance(value, numbers.Integral) and least <= int(value) <= MAX_COUNT
            if not is_valid:
                raise UserError(f"{name} must be a whole number from {least} to {MAX_COUNT:,}, not {value!r}.")
        elif type(defaults[name]) is float:
            is_valid = isinstance(value, numbers.Real) and 0 < float(value) < math.inf
            if not is_valid:
                raise UserError(f"{name} must be a number above 0, not {value!r}.")


def _device(wanted: str | torch.device | None, *inputs: Any) -> torch.device:
    """Return the device that was asked for, or else the first accelerator that holds an input, or else the CPU."""
    accelerators = [data.device for data in inputs if isinstance(data, Tensor) and data.device.type != "cpu"]
    default = accelerators[0] if accelerators else "cpu"
    try:
        return torch.empty(0, device=wanted or default).device
    except (RuntimeError, AssertionError) as error:
        raise UserError(f"The device {wanted} can't be used: {short_cause(error)}") from None


def _encoded(
    frames: dict[str, pd.DataFrame], x_labels: bool | None, y_labels: bool | None, dtype: type
) -> tuple[Columns, Columns]:
    """Return the standardised columns of x and of y, and refuse too many."""
    x = standardized_columns(frames["x"], "x", x_labels, dtype)
    y = standardized_columns(frames["y"], "y", y_labels, dtype)
    width = max(len(x.names), len(y.names))
    if width > MAX_COLUMNS:
        raise UserError(f"{width:,} columns are past the limit of {MAX_COLUMNS:,} a side. Reduce them first.")
    return x, y


def _warn_of_fixed_columns(name: str, side: Side, fixed: list[str]) -> None:
    """Say which columns the given values fix. `side` has the others."""
    if not fixed:
        return
    if side.width == 0:
        message = f"The given values fix {name}, so nothing is left of it that could depend on anything."
    else:
        message = f"The given values fix these columns of {name}, which are left out: {short_list(fixed)}."
    warnings.warn(message, FixedColumnWarning, stacklevel=3)


def _for_peers(side: Side, columns: Columns) -> Side:
    """Return the side for a measure that works on distances. Labels are 0 and 1, so equally far apart."""
    if columns.classes is None:
        return side
    return Side((side.columns > 0).to(side.columns.dtype))


def _on_stream(
    batches: Iterable[Any], missing: str, generator: torch.Generator, device: torch.device, options: dict[str, Any]
) -> Dependence:
    """Run Algorithm 1 on users' (x, y) batches, each of which is checked and standardised as it comes."""
    rows = 0
    x_names: list[str] = []
    y_names: list[str] = []

    def tensors() -> Iterator[tuple[Tensor, Tensor]]:
        nonlocal rows, x_names, y_names
        for batch in batches:
            if not (isinstance(batch, list | tuple) and len(batch) == 2):
                raise UserError(f"With no y, x must yield (x, y) batches, not a {type(batch).__name__}.")
            if rows > 0 and len(batch[0]) < MIN_ROWS:  # what a loader had left over
                continue
            frames = aligned(missing, x=batch[0], y=batch[1])
            x, y = _encoded(frames, x_labels=False, y_labels=False, dtype=np.float32)
            rows += len(x.values)
            x_names = x.names
            y_names = y.names
            yield torch.from_numpy(x.values).to(device), torch.from_numpy(y.values).to(device)

    estimate = estimators.algorithm1_on_stream(tensors(), generator, **options)
    measured = np.ones(len(x_names) + len(y_names), dtype=bool)
    return _result(estimate, rows, "algorithm1", x_names, y_names, measured)


def _result(
    estimate: Estimate, rows: int, method: str, x_names: list[str], y_names: list[str], measured: np.ndarray
) -> Dependence:
    """Return the estimate with its frequencies under their columns' names.

    `measured` tells which of x's columns, and then of y's, the estimator saw. The others get a frequency of 0.
    """
    if method not in KACIM_METHODS:
        return Dependence(estimate.value, estimate.pvalue, rows, method)
    frequencies = np.zeros(len(measured))
    if len(estimate.frequencies) > 0:
        frequencies[measured] = estimate.frequencies.cpu().numpy()
    alpha = dict(zip(x_names, frequencies[: len(x_names)].tolist(), strict=True))
    beta = dict(zip(y_names, frequencies[len(x_names) :].tolist(), strict=True))
    return Dependence(estimate.value, estimate.pvalue, rows, method, alpha, beta, estimate.trace.tolist())
