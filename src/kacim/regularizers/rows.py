"""From features and targets in the shapes that vision models have, to the rows of the estimate."""

import math
from typing import Literal, NamedTuple

import torch
from torch import Tensor

Layout = Literal["auto", "channels_first", "channels_last"]

_MOST_VALUES_SHOWN = 5


class Rows(NamedTuple):
    """Features and targets, with a row for each image or pixel."""

    x: Tensor  # (rows, feature width)
    y: Tensor  # (rows, target width)
    kept: Tensor  # (rows,): 1, or 0 for a row to ignore. Dropping rows would make a GPU wait for the host.
    one_hot: bool = False  # y was made from class indices


def channels_first(features: Tensor, width: int, layout: Layout) -> Tensor:
    """Return the features as (n, width, *positions)."""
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
        message = f"Expected features of width {width}, but their shape is {shape}."
        if shape[-1] == width:
            message += " If the channels come last, pass layout='channels_last'."
        raise ValueError(message)
    return features


def is_mask(features: Tensor, targets: Tensor) -> bool:
    """Return whether the features are maps in 2-D or more, and the targets have a value for each pixel."""
    return features.ndim > 3 and targets.ndim >= features.ndim - 1


def image_rows(
    features: Tensor,
    targets: Tensor,
    width: int,
    ignore_index: int | None,
    dtype: torch.dtype,
    padding: Tensor | None = None,
    what: str = "targets",
) -> Rows:
    """Return a row for each image of the features, (n, d, *positions), by averaging over the positions.

    Positions at which `padding` is 0 are left out. `width` is that of the targets, and errors call them `what`.
    """
    y, known, one_hot = as_columns(targets, width, ignore_index, dtype, what)
    if padding is not None:
        # An extra axis gives even features of shape (n, d) one position to sum over.
        is_real = _real_positions(features, padding)[..., None]
        real_counts = is_real.flatten(2).sum(2)  # (n, 1)
        sums = torch.where(is_real, features[..., None], 0).flatten(2).sum(2, dtype=dtype)
        x = sums / real_counts.clamp(min=1)
        known = known & (real_counts[:, 0] > 0)
    elif features.ndim > 2:
        position_axes = tuple(range(2, features.ndim))
        x = features.mean(position_axes, dtype=dtype)
    else:
        x = features.to(dtype)
    return Rows(x, y, known.to(dtype), one_hot)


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
    """Return a row for each pixel of a strided grid over the maps, (n, d, *spatial). The grid shifts with `step`.

    It has at most `max_pixels` of each map. `mask` is the target, at any resolution: either class indices, or `width`
    channels. Pixels at which `padding` is 0 are left out.
    """
    mask = _with_channel_axis(mask, maps, width)
    holds_indices = mask.shape[1] != width
    if not mask.is_floating_point():
        mask = mask.long()
    if holds_indices:
        check_indices(mask, width, ignore_index)
    is_real = None if padding is None else _real_positions(maps, padding)

    sizes = maps.shape[2:]
    grids, is_inside = _strided_grid(sizes, max_pixels, step, maps.device)
    for axis, (grid, size) in enumerate(zip(grids, sizes, strict=True), start=2):
        maps = maps.index_select(axis, grid)
        if is_real is not None:
            is_real = is_real.index_select(axis, grid)
        nearest_in_mask = grid * mask.shape[axis] // size
        mask = mask.index_select(axis, nearest_in_mask)

    x = _row_per_pixel(maps).to(dtype)
    mask_values = _row_per_pixel(mask)
    kept = is_inside.flatten().repeat(maps.shape[0])
    if is_real is not None:
        x = torch.where(is_real.reshape(-1, 1), x, 0)
        kept = kept & is_real.flatten()
    y, known = _known_values(mask_values, ignore_index, dtype)
    if holds_indices:
        y = _one_hot(mask_values[:, 0], width, dtype)
    return Rows(x, y, (kept & known).to(dtype), holds_indices)


def _with_channel_axis(mask: Tensor, maps: Tensor, width: int) -> Tensor:
    """Return the mask as (n, 1 or width, *spatial)."""
    shape = tuple(mask.shape)
    if mask.ndim == maps.ndim - 1:
        mask = mask[:, None]
    if mask.ndim != maps.ndim or mask.shape[1] not in (1, width):
        raise ValueError(
            f"For maps of shape {tuple(maps.shape)}, a mask needs {maps.ndim - 2} spatial axes and no "
            f"channel axis, one channel or {width} channels, but its shape is {shape}."
        )
    return mask


def _strided_grid(
    sizes: torch.Size, max_pixels: int, step: Tensor, device: torch.device
) -> tuple[list[Tensor], Tensor]:
    """Return a grid's indices along each spatial axis, and which of its points lie inside the map.

    The grid has one shape at every step. So where a shift pushes points past the edge, they are moved back onto
    it and marked as outside.
    """
    stride = 1
    while math.prod([(size + stride - 1) // stride for size in sizes]) > max_pixels:
        stride += 1

    grids = []
    is_inside = torch.ones((), dtype=torch.bool, device=device)
    for size in sizes:
        period = min(stride, size)
        # The offsets of the axes turn like an odometer, so every pixel has its turn.
        grid = torch.arange(0, size, period, device=device) + step % period
        step = step // period
        is_inside = is_inside[..., None] & (grid < size)
        grids.append(grid.clamp(max=size - 1))
    return grids, is_inside


def _row_per_pixel(maps: Tensor) -> Tensor:
    """Return maps, (n, channels, *spatial), as (pixels of all maps, channels)."""
    return maps.movedim(1, -1).flatten(0, -2)


def _real_positions(features: Tensor, padding: Tensor) -> Tensor:
    """Return booleans, (n, 1, *positions), that are false at the features' padding."""
    require_rows(features, padding, "mask")
    row_count = features.shape[0]
    positions = tuple(features.shape[2:])
    if padding.shape[1:] not in ((1, *positions), positions):
        raise ValueError(f"mask must have the shape {(row_count, *positions)}, not {tuple(padding.shape)}.")
    require((padding == 0) | (padding == 1), padding, "mask must be 1 at real positions and 0 at padding")
    return padding.reshape(row_count, 1, *positions).bool()


def as_columns(
    values: Tensor, width: int, ignore_index: int | None, dtype: torch.dtype, what: str
) -> tuple[Tensor, Tensor, bool]:
    """Return the values as (rows, width), which of the rows are known, and whether the values were class indices."""
    columns = values[:, None] if values.ndim == 1 else values
    if columns.ndim == 2 and columns.shape[1] == width:
        filled, known = _known_values(columns, ignore_index, dtype)
        return filled, known, False
    if columns.ndim == 2 and columns.shape[1] == 1 and not values.is_floating_point():
        indices = columns[:, 0].long()
        check_indices(indices, width, ignore_index)
        unknown_index = -1 if ignore_index is None else ignore_index  # no valid index is -1
        return _one_hot(indices, width, dtype), indices != unknown_index, True
    raise ValueError(
        f"Expected the {what} as integer class indices of shape (n,) or values of shape (n, {width}), "
        f"not {values.dtype} of shape {tuple(values.shape)}."
    )


def _known_values(columns: Tensor, ignore_index: int | None, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Return the columns with 0 in place of each missing value, and which rows have none missing."""
    values = columns.to(dtype)
    missing = values.isnan()
    # Several columns of floats may be a network's features, in which `ignore_index` is a value like any other.
    may_be_features = columns.shape[1] != 1 and columns.is_floating_point()
    if ignore_index is not None and not may_be_features:
        missing = missing | (values == ignore_index)
    return values.masked_fill(missing, 0), ~missing.any(1)


def _one_hot(indices: Tensor, classes: int, dtype: torch.dtype) -> Tensor:
    """Return (rows, classes). An index that is no class, such as `ignore_index`, gives a row of zeros."""
    return (indices[:, None] == torch.arange(classes, device=indices.device)).to(dtype)


def require_rows(features: Tensor, values: Tensor, what: str) -> None:
    """Raise unless `values` is a tensor with as many rows as the features. The error calls it `what`."""
    if not isinstance(values, Tensor):
        raise TypeError(f"Expected the {what} as a tensor, not a {type(values).__name__}.")
    if values.shape[:1] != features.shape[:1]:
        raise ValueError(
            f"The features have {features.shape[0]} rows, but the shape of the {what} is {tuple(values.shape)}."
        )


def check_indices(indices: Tensor, classes: int, ignore_index: int | None) -> None:
    """Raise unless every index is a class, `ignore_index` or NaN."""
    valid = indices == indices.clamp(0, classes - 1)
    if indices.is_floating_point():
        valid = valid & (indices == indices.floor())
        valid = valid | indices.isnan()
    message = f"Class labels must be whole numbers from 0 to {classes - 1}"
    if ignore_index is not None:
        valid = valid | (indices == ignore_index)
        message += f" or ignore_index={ignore_index}"
    require(valid, indices, message)


def require(holds: Tensor, values: Tensor, message: str) -> None:
    """Raise unless all of `holds` is true, and name some of the `values` at which it is false.

    On a GPU and under `torch.compile` this is a device-side assertion, which nothing waits for.
    """
    if torch.compiler.is_compiling() or holds.device.type not in ("cpu", "mps"):
        torch._assert_async(holds.all(), message)
    elif not holds.all():
        offenders = values[~holds].unique()[:_MOST_VALUES_SHOWN].tolist()
        raise ValueError(f"{message}, but found {offenders}.")
