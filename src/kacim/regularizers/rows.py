"""From features and targets in the shapes that vision models have, to the rows of the estimate."""

import math
from typing import Literal, NamedTuple

import torch
from torch import Tensor

Layout = Literal["auto", "channels_first", "channels_last"]

_MOST_VALUES_SHOWN = 5


class Columns(NamedTuple):
    """Targets, a nuisance or what is given, as a matrix."""

    values: Tensor  # (rows, width), with 0 in place of a missing value
    is_known: Tensor  # (rows, width), or for class indices (rows, 1)
    one_hot: bool = False  # the values were made from class indices
    are_numbers: bool = False  # they have a sign and a unit, as class indices and integer rows of labels have not

    def has_any(self) -> Tensor:
        """Return whether each row has a value that is not missing, as (rows,)."""
        return self.is_known[:, 0] if self.one_hot else self.is_known.any(1)


class Rows(NamedTuple):
    """Features and targets, with a row for each image or pixel."""

    x: Tensor  # (rows, feature width)
    y: Columns
    kept: Tensor  # (rows,): 1, or 0 for a row to ignore. Dropping rows would make a GPU wait for the host.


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


def dtype_for(usual: torch.dtype, values: Tensor | None, width: int) -> torch.dtype:
    """Return float64 for numbers that the `usual` type may round away, as it does a time in seconds, and else that."""
    if values is None or values.device.type == "mps":  # which has no float64
        return usual
    are_whole_numbers = width == 1 and values.dtype in (torch.int32, torch.int64)
    return torch.float64 if are_whole_numbers or values.dtype == torch.float64 else usual


def is_mask(features: Tensor, targets: Tensor, width: int) -> bool:
    """Return whether the features are maps in 2-D or more, and targets of this width have a value a pixel."""
    are_tokens = targets.ndim == 3 and targets.is_floating_point() and targets.shape[2] == width > 1
    return features.ndim > 3 and targets.ndim >= features.ndim - 1 and not are_tokens


def image_rows(
    features: Tensor,
    targets: Tensor,
    width: int,
    ignore_index: int | None,
    dtype: torch.dtype,
    padding: Tensor | None = None,
    what: str = "targets",
    layout: Layout = "auto",
) -> Rows:
    """Return a row for each image of the features, (n, d, *positions), by averaging over the positions.

    Positions at which `padding` is 0 are left out. `width` is that of the targets, and errors call them `what`.
    """
    is_real = None if padding is None else _real_positions(features, padding)
    if targets.ndim > 2 and targets.is_floating_point() and width in (targets.shape[1], targets.shape[-1]):
        y = _pooled_targets(targets, width, layout, ignore_index, dtype, is_real)
    else:
        y = as_columns(targets, width, ignore_index, dtype, what)

    kept = y.has_any()
    if is_real is not None:
        x, has_positions = _mean_where(is_real, features, dtype)
        kept = kept & has_positions[:, 0]
    elif features.ndim > 2:
        position_axes = tuple(range(2, features.ndim))
        x = features.mean(position_axes, dtype=dtype)
    else:
        x = features.to(dtype)
    return Rows(x, y, kept.to(dtype))


def _pooled_targets(
    targets: Tensor, width: int, layout: Layout, ignore_index: int | None, dtype: torch.dtype, is_real: Tensor | None
) -> Columns:
    """Return another network's tokens or maps, averaged over their positions.

    `layout` decides only where both ends have the width. The features' padding holds too, if the positions are theirs.
    """
    if targets.shape[1] != targets.shape[-1]:
        layout = "channels_first" if targets.shape[1] == width else "channels_last"
    targets = channels_first(targets, width, layout)
    is_known = _is_known(targets, ignore_index)
    if is_real is not None and is_real.shape[2:] == targets.shape[2:]:
        is_known = is_known & is_real
    means, has_positions = _mean_where(is_known, targets, dtype)
    return Columns(means, has_positions, are_numbers=True)


def _mean_where(is_used: Tensor, values: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Return the mean of values, (n, d, *positions), over the positions that are used, and whether there were any."""
    # An extra axis gives even values of shape (n, d) one position to sum over.
    is_used = is_used[..., None]
    counts = is_used.flatten(2).sum(2)
    sums = torch.where(is_used, values[..., None], 0).flatten(2).sum(2, dtype=dtype)
    return sums / counts.clamp(min=1), counts > 0


def pixel_rows(
    maps: Tensor,
    mask: Tensor,
    width: int,
    ignore_index: int | None,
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
    if holds_indices:
        y = Columns(_one_hot(mask_values[:, 0], width, dtype), _is_known(mask_values, ignore_index), one_hot=True)
    else:
        y = _filled(mask_values, ignore_index, dtype)
    return Rows(x, y, (kept & y.has_any()).to(dtype))


def _with_channel_axis(mask: Tensor, maps: Tensor, width: int) -> Tensor:
    """Return the mask as (n, 1 or width, *spatial)."""
    shape = tuple(mask.shape)
    if mask.ndim == maps.ndim - 1:
        mask = mask[:, None]
    elif mask.shape[1] not in (1, width) and mask.shape[-1] == width:
        mask = mask.movedim(-1, 1)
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


def as_columns(values: Tensor, width: int, ignore_index: int | None, dtype: torch.dtype, what: str) -> Columns:
    """Return class indices, (rows,), or values, (rows, width), as columns. Errors call them `what`."""
    columns = values[:, None] if values.ndim == 1 else values
    if columns.ndim == 2 and columns.shape[1] == width:
        return _filled(columns, ignore_index, dtype)
    if columns.ndim == 2 and columns.shape[1] == 1 and not values.is_floating_point():
        indices = columns.long()
        check_indices(indices, width, ignore_index)
        return Columns(_one_hot(indices[:, 0], width, dtype), _is_known(indices, ignore_index), one_hot=True)
    raise ValueError(
        f"Expected the {what} as integer class indices of shape (n,) or values of shape (n, {width}), "
        f"not {values.dtype} of shape {tuple(values.shape)}."
    )


def _filled(columns: Tensor, ignore_index: int | None, dtype: torch.dtype) -> Columns:
    """Return columns of values, with 0 in place of each that is missing."""
    if columns.shape[1] > 1 and ignore_index in (0, 1):
        raise ValueError(f"ignore_index={ignore_index} would leave out cells of one-hot rows. Give class indices.")
    values = columns.to(dtype)
    is_known = _is_known(values, ignore_index)
    are_numbers = columns.is_floating_point() or columns.shape[1] == 1
    return Columns(torch.where(is_known, values, 0), is_known, are_numbers=are_numbers)


def _is_known(values: Tensor, ignore_index: int | None) -> Tensor:
    """Return whether each value is neither NaN nor `ignore_index`."""
    if ignore_index is None:
        return ~values.isnan()
    if not values.is_floating_point():
        return values != ignore_index
    return (values != ignore_index) & ~values.isnan()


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
