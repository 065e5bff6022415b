"""What training and prediction share: the head, and test-time views. No Lightning here."""

from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor, nn

from kacim.plumbing.errors import UserError


def seeded_linear(inputs: int, outputs: int, generator: torch.Generator | None) -> nn.Module:
    layer = nn.utils.skip_init(nn.Linear, inputs, outputs)
    for values in layer.parameters():  # nn.Linear's own bounds
        nn.init.uniform_(values, -(inputs**-0.5), inputs**-0.5, generator)
    return layer


def make_head(kind: str, feature_width: int, classes: int, generator: torch.Generator | None = None) -> nn.Sequential:
    linear = partial(seeded_linear, generator=generator)
    if kind == "linear":
        return nn.Sequential(linear(feature_width, classes))
    return nn.Sequential(
        *(linear(feature_width, 128), nn.ReLU(), nn.BatchNorm1d(128)),
        *(linear(128, 32), nn.ReLU(), nn.BatchNorm1d(32)),
        linear(32, classes),
    )


def pooled(features: Tensor) -> Tensor:
    """(n, d), from that or from maps (n, d, height, width) or tokens (n, t, d)."""
    if not (isinstance(features, Tensor) and 2 <= features.ndim <= 4):
        raise UserError("The encoder must return one tensor: (n, d), maps (n, d, h, w) or tokens (n, t, d).")
    return features if features.ndim == 2 else features.mean(1 if features.ndim == 3 else (2, 3))


def _network_pass(encoder: nn.Module, head: nn.Module, images: Tensor) -> tuple[Tensor, Tensor]:
    bottleneck = pooled(encoder(images))
    return bottleneck, head(bottleneck)


@cache
def network_pass(compile_mode: str | None) -> Callable[[nn.Module, nn.Module, Tensor], tuple[Tensor, Tensor]]:
    """(encoder, head, images) → (bottleneck, logits). Weights are arguments, so one compilation serves every run."""
    if compile_mode is None:
        return _network_pass
    compiled = torch.compile(_network_pass, mode=compile_mode, dynamic=False)

    def step(encoder: nn.Module, head: nn.Module, images: Tensor) -> tuple[Tensor, Tensor]:
        torch.compiler.cudagraph_mark_step_begin()  # the last step's outputs may be overwritten
        return compiled(encoder, head, images)

    return step


def view_logits(network: Callable[[Tensor], Tensor], images: Tensor, test_flips: bool) -> Tensor:
    """(views, n, classes): of the image, and with `test_flips` of its three mirror images too."""
    views = ([], [3], [2], [2, 3]) if test_flips else ([],)
    return torch.stack([network(images.flip(axes) if axes else images).float() for axes in views])


def autocast(device: torch.device, precision: str) -> torch.autocast:
    """What Lightning's `precision` does to a forward pass."""
    narrow = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}.get(precision)
    return torch.autocast(device.type, narrow, enabled=narrow is not None)


def probabilities(logits: Tensor) -> Tensor:
    """(n, classes), the mean over `view_logits`."""
    return logits.softmax(2).mean(0)
