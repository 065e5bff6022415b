"""From features and targets in the shapes that vision models have, to the rows of the estimate."""

import math
from typing import Literal, NamedTuple

import torch
from torch import Tensor

Layout = Literal["auto", "channels_first", "channels_last"]


class Rows(NamedTuple):
    x: Tensor  # (rows, feature width)
    y: Tensor  # (rows, target width)
    kept: Tensor  # (rows,): 1, or 0 for a row to ignore. Dropping rows would make a GPU wait for the host.
    one_hot: bool = False  # y was made from class indices


def require(holds: Tensor, values: Tensor, message: str) -> None:
    """Raise unless all of `holds` is true: on a GPU as a device-side assertion, which nothing waits for."""
    if torch.compiler.is_compiling() or holds.device.type not in ("cpu", "mps"):
        torch._assert_async(holds.all(), message)
    elif not holds.all():
        raise ValueError(f"{message}, but found {values[~holds].unique()[:5].tolist()}.")


def channels_first(features: Tensor, width: int, layout: Layout) -> Tensor:
    """`features` as (n, width, *positions)."""
    shape = tuple(features.shape)
    if features.ndim < 2 or not features.is_floating_point():
        raise ValueError(f"Features must be floats of shape (n, {width}, …), not {features.dtype} {shape}.")
    if layout == "auto" and features.ndim == 3 and shape[2] == width:
        if shape[1] == width:
            raise ValueError(
                f"Features of shape {shape} are ambiguous. Pass layout='channels_last' for tokens "
                "(n, t, d), or layout='channels_first' for maps (n, d, length)."
            )
        layout = "channels_last"
    if layout == "channels_last":
        features = features.movedim(-1, 1)
    if features.shape[1] != width:
        hint = " If the channels come last, pass layout='channels_last'." if shape[-1] == width else ""
        raise ValueError(f"Expected features of width {width}, but their shape is {shape}.{hint}")
    return features


def is_mask(features: Tensor, targets: Tensor) -> bool:
    return features.ndim > 3 and targets.ndim >= features.ndim - 1


def require_rows(features: Tensor, values: Tensor, what: str) -> None:
    if not isinstance(values, Tensor):
        raise TypeError(f"Expected the {what} as a tensor, not a {type(values).__name__}.")
    if values.shape[:1] != features.shape[:1]:
        raise ValueError(
            f"The features have {features.shape[0]} rows, but the shape of the {what} is {tuple(values.shape)}."
        )


def image_rows(
    features: Tensor,
    targets: Tensor,
    width: int,
    ignore_index: int | None,
    dtype: torch.dtype,
    padding: Tensor | None = None,
    what: str = "targets",
) -> Rows:
    """A row an image: maps and tokens are averaged over their positions, but for those where `padding` is 0."""
    y, known, one_hot = as_columns(targets, width, ignore_index, dtype, what)
    positions = tuple(range(2, features.ndim))
    if padding is None:
        x = features.mean(positions, dtype=dtype) if positions else features.to(dtype)
    else:
        real = _real_positions(features, padding)[..., None]
        counts = real.flatten(2).sum(2)
        x = torch.where(real, features[..., None], 0).flatten(2).sum(2, dtype=dtype) / counts.clamp(min=1)
        known = known & (counts[:, 0] > 0)
    return Rows(x, y, known.to(dtype), one_hot)


def as_columns(
    values: Tensor, width: int, ignore_index: int | None, dtype: torch.dtype, what: str
) -> tuple[Tensor, Tensor, bool]:
    """(rows, width), which of the rows are known, and whether `values` were class indices."""
    columns = values[:, None] if values.ndim == 1 else values
    if columns.ndim == 2 and columns.shape[1] == width:
        return *_known_values(columns, ignore_index, dtype), False
    if columns.ndim == 2 and columns.shape[1] == 1 and not values.is_floating_point():
        indices = columns[:, 0].long()
        check_indices(indices, width, ignore_index)
        return _one_hot(indices, width, dtype), indices != (-1 if ignore_index is None else ignore_index), True
    raise ValueError(
        f"Expected the {what} as integer class indices of shape (n,) or values of shape (n, {width}), "
        f"not {values.dtype} of shape {tuple(values.shape)}."
    )


def _known_values(columns: Tensor, ignore_index: int | None, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Several columns of floats may be a network's features, in which `ignore_index` is a value like any other."""
    values = columns.to(dtype)
    missing = values.isnan()
    if ignore_index is not None and (columns.shape[1] == 1 or not columns.is_floating_point()):
        missing = missing | (values == ignore_index)
    return values.masked_fill(missing, 0), ~missing.any(1)


def _real_positions(features: Tensor, padding: Tensor) -> Tensor:
    """(n, 1, *positions)."""
    require_rows(features, padding, "mask")
    shape = features.shape[0], 1, *features.shape[2:]
    if padding.shape[1:] not in (shape[1:], shape[2:]):
        raise ValueError(f"mask must have the shape {shape[:1] + shape[2:]}, not {tuple(padding.shape)}.")
    require((padding == 0) | (padding == 1), padding, "mask must be 1 at real positions and 0 at padding")
    return padding.reshape(shape).bool()


def pixel_rows(
    maps: Tensor,
    mask: Tensor,
    width: int,
    ignore_index: int,
    dtype: torch.dtype,
    max_pixels: int,
    step: Tensor,
    padding: Tensor | None = None,
) -> Rows:
    """A row a pixel, for at most `max_pixels` of each map, on a strided grid that shifts with `step`."""
    shape = tuple(mask.shape)
    if mask.ndim == maps.ndim - 1:
        mask = mask[:, None]
    if mask.ndim != maps.ndim or mask.shape[1] not in (1, width):
        raise ValueError(
            f"For maps of shape {tuple(maps.shape)}, a mask needs {maps.ndim - 2} spatial axes and no "
            f"channel axis, one channel or {width} channels, but its shape is {shape}."
        )
    holds_indices = mask.shape[1] != width
    if not mask.is_floating_point():
        mask = mask.long()
    if holds_indices:
        check_indices(mask, width, ignore_index)

    real = None if padding is None else _real_positions(maps, padding)
    sizes = maps.shape[2:]
    stride = 1
    while math.prod([-(-size // stride) for size in sizes]) > max_pixels:
        stride += 1
    inside = torch.ones((), dtype=torch.bool, device=maps.device)
    for axis, size in enumerate(sizes, 2):
        period = min(stride, size)
        # The offsets turn like an odometer, so every pixel has its turn.
        grid = torch.arange(0, size, period, device=maps.device) + step % period
        step = step // period
        inside = inside[..., None] & (grid < size)
        grid = grid.clamp(max=size - 1)
        maps = maps.index_select(axis, grid)
        real = None if real is None else real.index_select(axis, grid)
        mask = mask.index_select(axis, grid * mask.shape[axis] // size)  # nearest neighbour

    x = maps.movedim(1, -1).flatten(0, -2).to(dtype)
    values = mask.movedim(1, -1).flatten(0, -2)
    kept = inside.flatten().repeat(maps.shape[0])
    if real is not None:
        x, kept = torch.where(real.reshape(-1, 1), x, 0), kept & real.flatten()
    y, known = _known_values(values, ignore_index, dtype)
    y = _one_hot(values[:, 0], width, dtype) if holds_indices else y
    return Rows(x, y, (kept & known).to(dtype), holds_indices)


def check_indices(indices: Tensor, classes: int, ignore_index: int | None) -> None:
    valid = indices == indices.clamp(0, classes - 1)
    if indices.is_floating_point():
        valid = valid & (indices == indices.floor()) | indices.isnan()
    message = f"Class labels must be whole numbers from 0 to {classes - 1}"
    if ignore_index is not None:
        valid, message = valid | (indices == ignore_index), f"{message} or ignore_index={ignore_index}"
    require(valid, indices, message)


def _one_hot(indices: Tensor, classes: int, dtype: torch.dtype) -> Tensor:
    return (indices[:, None] == torch.arange(classes, device=indices.device)).to(dtype)
