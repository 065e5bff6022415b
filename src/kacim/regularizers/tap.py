"""Reading one layer's output from a model that does not return it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from kacim.plumbing.errors import suggestion
from kacim.regularizers.containers import describe, item_of
from kacim.regularizers.traces import forget, hide

# How to pick the features from what a layer returns: by index or key, by a function, or whole.
Output = int | str | Callable[[Any], Tensor] | None


def find_layer(model: nn.Module, name: str) -> nn.Module:
    """Return the submodule of that name, or raise an error that suggests a similar name."""
    try:
        return model.get_submodule(name)
    except AttributeError:
        # `torch.compile` puts a model inside a wrapper, as `_orig_mod`. The model itself has an empty name.
        names = [path.replace("_orig_mod.", "") for path, _ in model.named_modules() if path]
        raise ValueError(f"The module has no layer {name!r}. {suggestion(name, names)}") from None


class Tap:
    """A forward hook that keeps what the layer gives between `start` and `stop`."""

    def __init__(self, model: nn.Module, name: str, output: Output) -> None:
        self.name = name
        self.output = output
        self.calls: list[Tensor] = []
        self._recording = False
        self._layer = find_layer(model, name)
        self._handle = self._layer.register_forward_hook(self._hook)
        hide(self._layer, self._erase)
        torch.compiler.reset()  # code that was compiled before the hook was added would never call it

    def start(self) -> None:
        """Begin to keep the layer's outputs."""
        self.calls = []
        self._recording = True

    def stop(self) -> list[Tensor]:
        """Stop keeping outputs, and return the features of each call since `start`."""
        calls = self.calls
        self.calls = []
        self._recording = False
        return calls

    def remove(self) -> None:
        """Take the hook off the layer."""
        self.stop()
        self._handle.remove()
        forget(self._layer, self._erase)

    def _erase(self, state: dict[str, Any]) -> None:
        """Take the hook out of the attributes that a copy of the layer gets. The layer itself keeps it."""
        hooks = state["_forward_hooks"].copy()
        hooks.pop(self._handle.id, None)
        state["_forward_hooks"] = hooks

    def _hook(self, layer: nn.Module, inputs: Any, result: Any) -> None:
        # Activation checkpointing runs the layer again in the backward pass, and expects the same operations.
        if self._recording or torch.is_grad_enabled():
            features = self._pick(result).clone()  # a later layer may work in place
            if self._recording:
                self.calls.append(features)

    def _pick(self, result: Any) -> Tensor:
        """Return the tensor that `self.output` picks from what the layer returned."""
        if self.output is None:
            picked = result
        elif callable(self.output):
            picked = self.output(result)
        else:
            picked = item_of(result, self.output)
        if not isinstance(picked, Tensor):
            raise TypeError(
                f"Layer {self.name!r} gives {describe(result)}, and output={self.output!r} picks no tensor from it. "
                "Pass output= an index, a key or a function, or None for a bare tensor."
            )
        return picked
