"""The parts of the network that training and prediction share: pooling, the head, and test-time views.

Nothing here imports Lightning, so that prediction starts quickly.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from kacim.measures.distributed import several_ranks
from kacim.plumbing.errors import UserError

NetworkPass = Callable[[nn.Module, nn.Module, Tensor], tuple[Tensor, Tensor]]

_HEIGHT_AXIS = 2
_WIDTH_AXIS = 3
_MIRRORED_AXES = ([_WIDTH_AXIS], [_HEIGHT_AXIS], [_HEIGHT_AXIS, _WIDTH_AXIS])
_AUTOCAST_TYPES = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


def seeded_linear(inputs: int, outputs: int, generator: torch.Generator | None) -> nn.Module:
    """Return a linear layer that starts as `nn.Linear` does, but draws from `generator`."""
    layer = nn.utils.skip_init(nn.Linear, inputs, outputs)
    bound = inputs**-0.5
    for values in layer.parameters():
        nn.init.uniform_(values, -bound, bound, generator)
    return layer


def make_head(kind: str, feature_width: int, classes: int, generator: torch.Generator | None = None) -> nn.Sequential:
    """Return the "linear" or the "paper" head, which maps features (n, feature_width) to logits (n, classes)."""
    if kind == "linear":
        return nn.Sequential(seeded_linear(feature_width, classes, generator))
    return nn.Sequential(
        seeded_linear(feature_width, 128, generator),
        nn.ReLU(),
        nn.BatchNorm1d(128),
        seeded_linear(128, 32, generator),
        nn.ReLU(),
        nn.BatchNorm1d(32),
        seeded_linear(32, classes, generator),
    )


def has_channels_last(encoder: nn.Module) -> bool:
    """Return whether the encoder says that its maps are (n, height, width, d), as timm's Swin does."""
    return getattr(encoder, "output_fmt", None) == "NHWC"


def pooled(features: Tensor, channels_last: bool = False) -> Tensor:
    """Return an encoder's output as (n, d), averaging tokens (n, t, d) and maps.

    Maps are (n, d, height, width), or with `channels_last` (n, height, width, d).
    """
    if not isinstance(features, Tensor) or features.ndim not in (2, 3, 4):
        raise UserError("The encoder must return one tensor: (n, d), maps (n, d, h, w) or tokens (n, t, d).")
    if features.ndim == 3:
        return features.mean(1)
    if features.ndim == 4:
        return features.mean((1, 2) if channels_last else (2, 3))
    return features


class Pooling(nn.Module):
    """`pooled` as a layer, for a network that is a sequence of them."""

    def __init__(self, channels_last: bool) -> None:
        super().__init__()
        self.channels_last = channels_last

    def forward(self, features: Tensor) -> Tensor:
        return pooled(features, self.channels_last)


def contiguous_on_mps(values: Tensor) -> Tensor:
    """Return images or a convolution's weights in the contiguous layout if they are on one of Apple's GPUs.

    With the channels last, convolutions are far slower there, and before torch 2.14 BatchNorm's gradient is wrong.
    """
    if values.device.type == "mps" and values.ndim == 4:
        return values.to(memory_format=torch.contiguous_format)
    return values


class ContiguousOnMps(nn.Module):
    """A base for networks whose weights have their channels last, which they give up on moving to an Apple GPU."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        return super()._apply(lambda values: contiguous_on_mps(fn(values)), recurse)


def bottleneck_of(encoder: nn.Module, images: Tensor) -> Tensor:
    """Return the encoder's pooled features (n, d) of images (n, 3, size, size)."""
    return pooled(encoder(contiguous_on_mps(images)), has_channels_last(encoder))


def training_pass(
    encoder: nn.Module, head: nn.Module, images: Tensor, compile_mode: str | None
) -> tuple[Tensor, Tensor]:
    """Return the bottleneck (n, d) and the logits (n, classes) of a training batch."""
    if len(images) == 1:  # as a user's own loader may leave at the end of an epoch
        with _running_statistics_for_lone_values(encoder, head):
            return _bottleneck_and_logits(encoder, head, images)
    return network_pass(compile_mode)(encoder, head, images)


@contextmanager
def _running_statistics_for_lone_values(*networks: nn.Module) -> Iterator[None]:
    """Let a BatchNorm layer use its running statistics if it gets one value a channel, which has no variance."""

    def switch_if_lone(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        values = inputs[0]
        sees_other_ranks = isinstance(layer, nn.SyncBatchNorm) and several_ranks()
        if values.numel() == values.shape[1] and not sees_other_ranks:
            layer.training = False

    modules = [module for network in networks for module in network.modules()]
    layers = [module for module in modules if isinstance(module, _BatchNorm) and module.training]
    hooks = [layer.register_forward_pre_hook(switch_if_lone) for layer in layers]
    try:
        yield
    finally:
        for layer, hook in zip(layers, hooks, strict=True):
            hook.remove()
            layer.training = True


def _bottleneck_and_logits(encoder: nn.Module, head: nn.Module, images: Tensor) -> tuple[Tensor, Tensor]:
    bottleneck = bottleneck_of(encoder, images)
    return bottleneck, head(bottleneck)


@cache
def network_pass(compile_mode: str | None) -> NetworkPass:
    """Return the function from (encoder, head, images) to the bottleneck (n, d) and the logits (n, classes).

    With a mode of `torch.compile` it is compiled. The weights are its arguments, so one compilation serves every run.
    """
    if compile_mode is None:
        return _bottleneck_and_logits
    compiled = torch.compile(_bottleneck_and_logits, mode=compile_mode, dynamic=False)

    def compiled_step(encoder: nn.Module, head: nn.Module, images: Tensor) -> tuple[Tensor, Tensor]:
        torch.compiler.cudagraph_mark_step_begin()  # the last step's outputs may be overwritten
        return compiled(encoder, head, images)

    return compiled_step


def view_logits(network: Callable[[Tensor], Tensor], images: Tensor, test_flips: bool) -> Tensor:
    """Return the logits (views, n, classes) of the images, and with `test_flips` of their three mirror images too."""
    logits = [network(images).float()]
    if test_flips:
        logits += [network(images.flip(axes)).float() for axes in _MIRRORED_AXES]
    return torch.stack(logits)


def probabilities(logits: Tensor) -> Tensor:
    """Return the probabilities (n, classes), averaged over the views of `view_logits`."""
    return logits.softmax(2).mean(0)


def autocast(device: torch.device, precision: str) -> torch.autocast:
    """Return the context that Lightning puts around a forward pass for this `precision`."""
    narrow_type = _AUTOCAST_TYPES.get(precision)
    return torch.autocast(device.type, narrow_type, enabled=narrow_type is not None)
