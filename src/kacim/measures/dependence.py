"""`kacim.dependence`: from users' data to an estimator, and back to named columns."""

import inspect
import math
import numbers
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from kacim.measures import estimators, peers
from kacim.measures.estimators import Estimate
from kacim.measures.held_out import held_out, prepared
from kacim.measures.inputs import MIN_ROWS, aligned, design_of, side_of
from kacim.plumbing.errors import UserError, short_list, suggestion
from kacim.tables.encoding import Columns, standardized_columns

MAX_COLUMNS = 10_000
MAX_COUNT = 10**6  # of steps or permutations
KACIM_METHODS: dict[str, Callable[..., Estimate]] = {
    "held-out": held_out,
    "algorithm1": estimators.algorithm1,
    "direct": estimators.direct,
    "smoothed": estimators.smoothed,
}
METHODS = KACIM_METHODS | {"hsic": peers.hsic, "dcor": peers.dcor, "mi": peers.mutual_information}


@dataclass(frozen=True)
class Dependence:
    """What `dependence` found.

    Attributes:
        value: κ, in [0, 1], or a peer's own statistic.
        pvalue: Of independence. None where no test was made.
        n: The rows used.
        method: As it was asked for.
        alpha, beta: Each column of x and of y → its frequency, per standard deviation. The large ones show where
            the dependence lies. Empty for peers.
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
        test = "" if self.pvalue is None else f", p = {self.pvalue:.3g}"
        lines = [f"{'KacIM, ' * (self.method in KACIM_METHODS)}{self.method}: {self.value:.3f}{test}, {self.n} rows"]
        if self.pvalue is not None and self.pvalue > 0.05:
            return f"{lines[0]}\nNo dependence is detectable at level 0.05. That does not prove independence."
        for side, frequencies in (("x", self.alpha), ("y", self.beta)):
            largest = sorted(frequencies.items(), key=lambda item: -abs(item[1]))[:5]
            if len(largest) > 1:
                lines.append(f"Largest frequencies of {side}: " + ", ".join(f"{n} {f:+.2f}" for n, f in largest))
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
    """How much x and y depend on each other. Rows are paired by position, and every column is standardised.

    Args:
        x: An array, tensor, frame or list of shape (n,) or (n, d). With no y: an iterable of (x, y) batches of
            numbers, for `method="algorithm1"`.
        y: Likewise, with n rows.
        groups: (n,) ids, where rows repeat a lesion or a patient. Only the groups need be independent draws.
        given: (n,) or (n, q) classes or numbers. The value and the test are then of the dependence beyond these.
        missing: "drop" leaves out each row that lacks a value. The result's `n` counts the rest.
        method: "held-out", "algorithm1", "direct" or "smoothed" for KacIM; or "hsic", "dcor" or "mi".
        seed: Fixes the result. The global generators are left alone.
        x_labels: Whether x holds labels. By default text, booleans, categoricals and class indices do.
        y_labels: Likewise.
        device: Where to compute. Default: where the tensors are, else the CPU.
        **options: The method's own, such as `permutations` or `steps`. docs/measure.md lists them.

    Example:
        >>> angle = np.random.default_rng(0).uniform(0, 2 * np.pi, 400)
        >>> result = dependence(np.cos(angle), np.sin(angle))  # uncorrelated, but on a circle
        >>> result.value > 0.2, result.pvalue < 0.01
        (True, True)
    """
    if method not in METHODS:
        raise UserError(f"There is no method {method!r}. {suggestion(method, METHODS)}")
    if y is None and method != "algorithm1":
        raise UserError("y is missing. Only method='algorithm1' takes a stream of (x, y) batches in place of both.")
    if method != "held-out" and not (groups is None and given is None):
        raise UserError(f"Only the default method takes groups and given, not {method!r}.")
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
        sides = _encoded(frames, x_labels, y_labels, np.float32 if method in KACIM_METHODS else np.float64)
        n, varying = len(sides[0].values), [side.varying for side in sides]
        order = torch.randperm(n, generator=generator).numpy()
        design = design_of(n, frames.get("groups"), frames.get("given"))[order]
        frequencies = np.zeros(sum(len(side.names) for side in sides))
        if not all(map(np.any, varying)):
            found = Estimate(0.0, torch.empty(0), torch.empty(0), 1.0)
        elif estimator is held_out:
            first, second = (prepared(side_of(side, order, device), design) for side in sides)
            found = held_out(first, second, design, generator, **options)
        else:
            found = estimator(*(_tensor(side, order, method, device) for side in sides), generator, **options)
    if len(found.frequencies):
        frequencies[np.concatenate(varying)] = found.frequencies.cpu().numpy()
    return _result(found, n, method, sides, frequencies)


def seeded(seed: int) -> torch.Generator:
    return torch.Generator().manual_seed(int(seed) % 2**64)


def check_options(estimator: Callable[..., Estimate], method: str, options: dict[str, Any]) -> None:
    known = inspect.getfullargspec(estimator).kwonlydefaults or {}
    for name, value in options.items():
        if name not in known:
            raise UserError(f"The method {method} has no option {name!r}. It takes {short_list(known)}.")
        if type(known[name]) is int:
            least = {"permutations": 0, "batch_size": MIN_ROWS}.get(name, 1)
            if not (isinstance(value, numbers.Integral) and least <= int(value) <= MAX_COUNT):
                raise UserError(f"{name} must be a whole number from {least} to {MAX_COUNT:,}, not {value!r}.")
        elif type(known[name]) is float and not (isinstance(value, numbers.Real) and 0 < float(value) < math.inf):
            raise UserError(f"{name} must be a number above 0, not {value!r}.")


def _device(wanted: str | torch.device | None, *inputs: Any) -> torch.device:
    held = [data.device for data in inputs if isinstance(data, Tensor) and data.device.type != "cpu"]
    try:
        return torch.empty(0, device=wanted or next(iter(held), "cpu")).device
    except (RuntimeError, AssertionError) as error:
        raise UserError(f"The device {wanted} can't be used: {str(error).splitlines()[0]}") from None


def _encoded(
    frames: dict[str, pd.DataFrame], x_labels: bool | None, y_labels: bool | None, dtype: type
) -> tuple[Columns, Columns]:
    x, y = frames["x"], frames["y"]
    sides = standardized_columns(x, "x", x_labels, dtype), standardized_columns(y, "y", y_labels, dtype)
    if (width := max(len(side.names) for side in sides)) > MAX_COLUMNS:
        raise UserError(f"{width:,} columns are past the limit of {MAX_COLUMNS:,} a side. Reduce them first.")
    return sides


def _tensor(side: Columns, order: np.ndarray, method: str, device: torch.device) -> Tensor:
    values = side_of(side, order, device).columns
    if side.classes is not None and method not in KACIM_METHODS:
        return (values > 0).to(values.dtype)  # all classes equally far apart
    return values


def _on_stream(
    batches: Iterable[Any], missing: str, generator: torch.Generator, device: torch.device, options: Any
) -> Dependence:
    rows = 0
    last: list[Columns] = []

    def tensors() -> Iterator[tuple[Tensor, Tensor]]:
        nonlocal rows
        for batch in batches:
            if not (isinstance(batch, list | tuple) and len(batch) == 2):
                raise UserError(f"With no y, x must yield (x, y) batches, not a {type(batch).__name__}.")
            if rows and len(batch[0]) < MIN_ROWS:  # what a loader had left over
                continue
            last[:] = _encoded(aligned(missing, x=batch[0], y=batch[1]), False, False, np.float32)
            rows += len(last[0].values)
            yield torch.from_numpy(last[0].values).to(device), torch.from_numpy(last[1].values).to(device)

    found = estimators.algorithm1_on_stream(tensors(), generator, **options)
    return _result(found, rows, "algorithm1", (last[0], last[1]), found.frequencies.cpu().numpy())


def _result(found: Estimate, n: int, method: str, sides: tuple[Columns, Columns], frequencies: Any) -> Dependence:
    if method not in KACIM_METHODS:
        return Dependence(found.value, found.pvalue, n, method)
    parts = np.split(frequencies, [len(sides[0].names)])
    alpha, beta = (dict(zip(side.names, part.tolist(), strict=True)) for side, part in zip(sides, parts, strict=True))
    return Dependence(found.value, found.pvalue, n, method, alpha, beta, found.trace.tolist())
