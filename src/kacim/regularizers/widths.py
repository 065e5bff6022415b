"""The widths that the callback reads from its first batch. A shape that has two readings is refused."""

import torch
from torch import Tensor, nn

from kacim.regularizers.rows import Layout

_CONVOLUTIONS = (nn.Conv2d, nn.Conv3d, nn.ConvTranspose2d, nn.ConvTranspose3d)


def feature_width(model: nn.Module, layer: str, features: Tensor, layout: Layout) -> int:
    """Return the width of a layer's output. With no `layout`, three axes are tokens, and more are maps."""
    shape = tuple(features.shape)
    if features.ndim < 2:
        raise ValueError(f"Layer {layer!r} must give features (n, d, …), not {shape}.")
    if layout != "auto":
        return shape[-1] if layout == "channels_last" else shape[1]

    if features.ndim == 3:
        is_ambiguous = any(isinstance(part, nn.Conv1d) for part in model.modules())
    else:
        is_ambiguous = features.ndim > 3 and _may_have_channels_last(model, layer, shape)
    if is_ambiguous:
        raise ValueError(
            f"The shape {shape} from layer {layer!r} is ambiguous. Pass layout='channels_last' for (n, …, d), as "
            "tokens and Swin's maps are, or layout='channels_first' for (n, d, …)."
        )
    return shape[-1] if features.ndim == 3 else shape[1]


def _may_have_channels_last(model: nn.Module, layer: str, shape: tuple[int, ...]) -> bool:
    """Return whether the shape of some maps, or the parts that made them, suggest that the last axis is the width."""
    if shape[1] != shape[-2] == shape[-1]:  # square maps, behind their channels
        return False
    maker = model.get_submodule(layer)
    if not list(maker.parameters()):
        maker = model
    parts = list(maker.modules())
    last_widths = {part.out_features for part in parts if isinstance(part, nn.Linear)}
    last_widths |= {part.normalized_shape[-1] for part in parts if isinstance(part, nn.LayerNorm)}
    first_widths = {part.out_channels for part in parts if isinstance(part, _CONVOLUTIONS)}
    first_widths |= {part.num_features for part in parts if isinstance(part, nn.BatchNorm2d)}
    seems_permuted = shape[1] not in first_widths and (shape[-1] in first_widths or _is_square_in_front(shape))
    return shape[-1] in last_widths or seems_permuted


def _is_square_in_front(shape: tuple[int, ...]) -> bool:
    return shape[-3] == shape[-2] != shape[-1]


def input_width(features: Tensor, values: Tensor, layout: Layout, name: str, option: str) -> int:
    """Return the number of columns of the targets or the nuisance. Errors call them `name`, and ask for `option`."""
    shape = tuple(values.shape)
    map_sizes = features.shape[1:-1] if layout == "channels_last" else features.shape[2:]
    may_be_mask = features.ndim > 3 and values.ndim == features.ndim - 1
    if may_be_mask:
        width = 1
        is_ambiguous = values.ndim == 3 and _orientation(shape[1:]) != _orientation(map_sizes)  # as tokens would be
    elif values.ndim == 3:
        width = shape[1] if layout == "channels_first" and features.ndim == 3 else shape[2]
        is_ambiguous = False
    else:
        width = shape[1] if values.ndim > 1 else 1
        is_like_features = layout == "channels_last" and shape[1:-1] == map_sizes
        is_ambiguous = values.ndim > 3 and (_is_square_in_front(shape) or is_like_features)

    holds_integers = not values.is_floating_point() and values.dtype != torch.bool
    if width == 1 and holds_integers:
        raise ValueError(f"Found class indices as the {name}: pass {option}. For numbers, give floats.")
    if is_ambiguous and values.is_floating_point():
        raise ValueError(
            f"The shape {shape} of the {name} is ambiguous. Pass their width: {option}={shape[-1]} if it comes last, "
            f"as with tokens, or else {option}={width}."
        )
    return width


def _orientation(sizes: tuple[int, ...]) -> int:
    """Return 1 for a height and width that are upright, 0 for a square, and else −1."""
    height, width = sizes
    return (height > width) - (height < width)


def is_second_view(images: object, values: Tensor, class_count: int | None) -> bool:
    """Return whether `values` look like more images of the same kind, and have too many levels for a mask."""
    if not isinstance(images, Tensor) or images.ndim < 3:
        return False
    is_alike = (values.ndim, values.dtype) == (images.ndim, images.dtype) and values.shape[1] == images.shape[1]
    most_levels = 1 + max(2, class_count or 0) if values.shape[1:2] == (1,) else 3  # one more for what is ignored
    return is_alike and len(values.nan_to_num().unique()) > most_levels
