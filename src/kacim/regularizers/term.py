"""What the two losses share: rows from features, and frequencies that live in buffers and step themselves."""

import math
from collections.abc import Callable
from typing import Self, get_args

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.utils.module_tracker import ModuleTracker

from kacim.measures.adamw import adamw_ascent, is_adamw_state
from kacim.regularizers.rows import Layout


class FrequencyTerm(nn.Module):
    """`pairs` is the shape of the learned frequencies, before their `widths`: that of α, then that of β."""

    alpha: Tensor
    beta: Tensor
    moments: Tensor  # (2, *pairs, both widths)
    steps: Tensor

    def __init__(
        self,
        pairs: tuple[int, ...],
        widths: tuple[int, int],
        *,
        lr: float,
        weight_decay: float,
        seed: int,
        layout: Layout,
        ignore_index: int,
        synchronize: bool,
    ) -> None:
        super().__init__()
        if not (lr >= 0 and weight_decay >= 0):
            raise ValueError(f"lr and weight_decay must be 0 or more, not {lr} and {weight_decay}.")
        if layout not in get_args(Layout):
            raise ValueError(f"layout must be one of {get_args(Layout)}, not {layout!r}.")
        self.feature_width = widths[0]
        self.lr = lr
        self.weight_decay = weight_decay
        self.seed = seed
        self.layout = layout
        self.ignore_index = ignore_index
        self.synchronize = synchronize
        self.register_buffer("alpha", torch.empty(*pairs, widths[0], dtype=torch.float32))
        self.register_buffer("beta", torch.empty(*pairs, widths[1], dtype=torch.float32))
        self.register_buffer("moments", torch.empty(2, *pairs, sum(widths), dtype=torch.float32))
        self.register_buffer("steps", torch.empty((), dtype=torch.int64))
        self._made_on_meta = self.steps.is_meta

    # Defaults for a module that was pickled whole before it had these.
    _made_on_meta = False
    _stepped_in_forward = False

    def reset_parameters(self) -> None:
        """Go back to the start that `self.seed` gives."""
        self._store(self._start(torch.Generator().manual_seed(self.seed)))
        self.moments.zero_()
        self.steps.zero_()

    def _start(self, generator: torch.Generator) -> Tensor:
        raise NotImplementedError

    def train(self, mode: bool = True) -> Self:
        self._start_if_empty()
        return super().train(mode)

    def _start_if_empty(self) -> None:
        """A loader such as `from_pretrained` makes a model on the meta device. Where its file lacks a buffer, it
        leaves raw memory, and tells the module nothing."""
        if self._made_on_meta and not self.steps.is_meta:
            self._made_on_meta = False
            self._apply(lambda buffer: buffer.float() if buffer.element_size() < 4 else buffer)
            if not self._was_loaded():
                self.reset_parameters()

    def _was_loaded(self) -> bool:
        return 0 < int(self.steps) < 2**31 and is_adamw_state(self.moments) and bool(self.alpha.isfinite().all())

    def _will_step(self) -> bool:
        """Each call starts with this."""
        self._start_if_empty()
        steps = self.training and torch.is_grad_enabled()
        if not torch.compiler.is_compiling():
            if not ModuleTracker().is_bw:
                self._stepped_in_forward = steps
            elif self._stepped_in_forward:
                raise RuntimeError(
                    f"{type(self).__name__} can't run inside torch.utils.checkpoint: its frequencies have moved since "
                    "the forward pass. Return the features from the checkpointed function, and call the loss outside."
                )
        return steps

    @torch.no_grad()
    def _ascend(
        self, frequencies: Tensor, gradient: Tensor, across_ranks: bool, mend: Callable[..., None] | None = None
    ) -> Tensor:
        """Take one AdamW step, unless it is not finite, and return the new (α, β).

        They are a new tensor, so that a second call does not change what this call's backward pass needs.
        """
        gradient = gradient.to(frequencies.dtype)
        stepped = adamw_ascent(frequencies, self.moments, gradient, self.steps + 1, self.lr, self.weight_decay)
        if mend:
            mend(stepped, frequencies)
        finite = stepped.abs().amax() < math.inf
        state = torch.where(finite, stepped, torch.cat([frequencies[None], self.moments]))
        if across_ranks:
            dist.broadcast(state, 0)  # ranks may have started from different seeds, or round differently
        self._store(frequencies := state[0])
        self.moments.copy_(state[1:])
        self.steps.add_(finite)
        return frequencies

    def _store(self, frequencies: Tensor) -> None:
        alpha, beta = frequencies.split((self.feature_width, self.beta.shape[-1]), dim=-1)
        self.alpha.copy_(alpha)
        self.beta.copy_(beta)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Follow `.to()` to any device, but to no type narrower than float32."""

        def move(buffer: Tensor) -> Tensor:
            moved = fn(buffer)
            wide = buffer.is_floating_point() and moved.dtype in (torch.float32, torch.float64)
            return moved if wide or moved.dtype == buffer.dtype else buffer.to(moved.device)

        return super()._apply(move, recurse)


def without_autocast(features: Tensor) -> torch.autocast:
    if not isinstance(features, Tensor):
        raise TypeError(f"Expected the features as a tensor, not a {type(features).__name__}.")
    return torch.autocast("cpu" if features.is_meta else features.device.type, enabled=False)


@torch.no_grad()
def magnitudes(columns: Tensor, kept: Tensor) -> Tensor:
    """Summed over the ranks and kept above 1, this shrinks only the columns whose absolute sum passes 2³².

    The squares of bf16's extremes would overflow float32.
    """
    return columns.abs().T @ (kept * 2.0**-32)
