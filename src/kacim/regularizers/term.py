"""What `KacIMLoss` and `InvarianceLoss` share: frequencies that live in buffers and take their own AdamW steps."""

import math
from collections.abc import Callable
from typing import Self, get_args

import torch
from torch import Tensor, nn
from torch.utils.module_tracker import ModuleTracker

from kacim.measures.adamw import adamw_ascent, is_adamw_state
from kacim.measures.distributed import ChosenRanks, Group, of_first_rank
from kacim.regularizers.rows import Layout

_MOST_PLAUSIBLE_STEPS = 2**31  # a larger count is raw memory


class FrequencyTerm(nn.Module):
    """A loss that keeps learned frequencies α and β, and their AdamW state, in buffers.

    A subclass says in `_start` how the frequencies begin, and calls `reset_parameters` at the end of its constructor.

    Args:
        pairs: The leading shape of the learned frequencies: () for one pair, or (count,) for several.
        widths: The width of α, and that of β.
    """

    alpha: Tensor  # (*pairs, feature width)
    beta: Tensor  # (*pairs, the other side's width)
    moments: Tensor  # (2, *pairs, both widths)
    steps: Tensor  # a scalar: how many steps were taken

    # A module that was saved whole before it had these attributes gets them from the class.
    _made_on_meta = False
    _stepped_in_forward = False
    _ranks = ChosenRanks()

    def __init__(
        self,
        pairs: tuple[int, ...],
        widths: tuple[int, int],
        *,
        lr: float,
        weight_decay: float,
        seed: int,
        layout: Layout,
        ignore_index: int | None,
        synchronize: bool,
        process_group: Group,
    ) -> None:
        super().__init__()
        if not (lr >= 0 and weight_decay >= 0):
            raise ValueError(f"lr and weight_decay must be 0 or more, not {lr} and {weight_decay}.")
        if layout not in get_args(Layout):
            raise ValueError(f"layout must be one of {get_args(Layout)}, not {layout!r}.")
        if process_group is not None and not synchronize:
            raise ValueError("synchronize=False would ignore process_group. Give one of them.")
        alpha_width, beta_width = widths
        self.feature_width = alpha_width
        self.lr = lr
        self.weight_decay = weight_decay
        self.seed = seed
        self.layout = layout
        self.ignore_index = ignore_index
        self.synchronize = synchronize
        self._ranks = ChosenRanks(process_group)
        self.register_buffer("alpha", torch.empty(*pairs, alpha_width, dtype=torch.float32))
        self.register_buffer("beta", torch.empty(*pairs, beta_width, dtype=torch.float32))
        self.register_buffer("moments", torch.empty(2, *pairs, alpha_width + beta_width, dtype=torch.float32))
        self.register_buffer("steps", torch.empty((), dtype=torch.int64))
        self._made_on_meta = self.steps.is_meta

    def reset_parameters(self) -> None:
        """Go back to the start that `self.seed` gives."""
        generator = torch.Generator().manual_seed(self.seed)
        self._store(self._start(generator))
        self.moments.zero_()
        self.steps.zero_()

    def _start(self, generator: torch.Generator) -> Tensor:
        """Return the starting frequencies, as (*pairs, both widths)."""
        raise NotImplementedError

    def train(self, mode: bool = True) -> Self:
        self._start_if_empty()
        return super().train(mode)

    def _start_if_empty(self) -> None:
        """Start afresh if the module has left the meta device and no state was loaded into it.

        A loader such as `from_pretrained` makes a model on the meta device. Where its file lacks a buffer, it
        leaves raw memory, and tells the module nothing.
        """
        if not self._made_on_meta or self.steps.is_meta:
            return
        self._made_on_meta = False
        self._widen_buffers()
        if not self._was_loaded():
            self.reset_parameters()

    def _widen_buffers(self) -> None:
        """Put the buffers back into float32 after a cast that did not go through `.to()`, as FSDP's does not."""
        for name, buffer in list(self.named_buffers()):
            if buffer.is_floating_point() and buffer.dtype.itemsize < torch.float32.itemsize:
                setattr(self, name, buffer.float())

    def _dtype(self, features: Tensor) -> torch.dtype:
        """Return the type of the loss: float32, unless the features or the frequencies are wider."""
        return torch.promote_types(features.dtype, self.alpha.dtype)

    def _group(self) -> Group:
        """Return the ranks whose rows make up the batch, or None if it is this process's alone."""
        return self._ranks.group() if self.synchronize else None

    def _was_loaded(self) -> bool:
        """Return whether the buffers hold a state that training can have left, and not raw memory."""
        if not 0 < int(self.steps) < _MOST_PLAUSIBLE_STEPS:
            return False
        return is_adamw_state(self.moments) and bool(self.alpha.isfinite().all())

    def _begin_call(self) -> bool:
        """Prepare for a call of `forward`, and return whether that call is to step the frequencies."""
        self._start_if_empty()
        self._widen_buffers()
        will_step = self.training and torch.is_grad_enabled()
        if torch.compiler.is_compiling():
            return will_step

        # Only activation checkpointing calls a module during the backward pass.
        in_backward_pass = ModuleTracker().is_bw
        if not in_backward_pass:
            self._stepped_in_forward = will_step
        elif self._stepped_in_forward:
            raise RuntimeError(
                f"{type(self).__name__} can't run inside torch.utils.checkpoint: its frequencies have moved since "
                "the forward pass. Return the features from the checkpointed function, and call the loss outside."
            )
        return will_step

    @torch.no_grad()
    def _ascend(
        self,
        frequencies: Tensor,
        gradient: Tensor,
        group: Group,
        restore_fixed: Callable[[Tensor, Tensor], None] | None = None,
    ) -> Tensor:
        """Take one AdamW step, unless it is not finite, and return the new frequencies, (*pairs, both widths).

        They are a new tensor, so that a second call does not change what this call's backward pass needs.
        `restore_fixed(stepped, frequencies)` may undo a part of the step, in place.
        """
        gradient = gradient.to(frequencies.dtype)
        stepped = adamw_ascent(frequencies, self.moments, gradient, self.steps + 1, self.lr, self.weight_decay)
        if restore_fixed is not None:
            restore_fixed(stepped, frequencies)

        # The choice is made on the device, since an `if` would make a GPU wait for the host.
        is_finite = stepped.abs().amax() < math.inf
        unchanged = torch.cat([frequencies[None], self.moments])
        state = torch.where(is_finite, stepped, unchanged)  # the frequencies, and then the two moments
        state = of_first_rank(state, group)  # ranks may have started from different seeds, or round differently

        new_frequencies = state[0]
        self._store(new_frequencies)
        self.moments.copy_(state[1:])
        self.steps.add_(is_finite)  # a step that was refused is not counted
        return new_frequencies

    def _store(self, frequencies: Tensor) -> None:
        """Copy frequencies, (*pairs, both widths), into the buffers of α and β."""
        alpha, beta = frequencies.split((self.feature_width, self.beta.shape[-1]), dim=-1)
        self.alpha.copy_(alpha)
        self.beta.copy_(beta)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Follow `.to()` to any device, but to no type narrower than float32."""

        def move(buffer: Tensor) -> Tensor:
            moved = fn(buffer)
            is_wide_float = buffer.is_floating_point() and moved.dtype in (torch.float32, torch.float64)
            if is_wide_float or moved.dtype == buffer.dtype:
                return moved
            return buffer.to(moved.device)

        return super()._apply(move, recurse)


def without_autocast(features: Tensor) -> torch.autocast:
    """Return a context that turns autocast off on the features' device."""
    if not isinstance(features, Tensor):
        raise TypeError(f"Expected the features as a tensor, not a {type(features).__name__}.")
    device_type = "cpu" if features.is_meta else features.device.type
    return torch.autocast(device_type, enabled=False)
