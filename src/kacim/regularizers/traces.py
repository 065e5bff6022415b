"""Keeping what a callback attaches to a module out of the copies and pickles that are made of it meanwhile."""

from collections.abc import Callable
from typing import Any

from torch import nn

Eraser = Callable[[dict[str, Any]], None]


class _CleanState:
    """Stands in for a module's `__getstate__`, which `copy` and `pickle` look up on the instance."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self.erasers: list[Eraser] = []

    def __call__(self) -> dict[str, Any]:
        state = dict(type(self.module).__getstate__(self.module))
        state.pop("__getstate__", None)
        for erase in self.erasers:
            erase(state)
        return state


def hide(module: nn.Module, erase: Eraser) -> None:
    """Until `forget`, `erase` takes a trace out of the attributes that a copy gets."""
    vars(module).setdefault("__getstate__", _CleanState(module)).erasers.append(erase)


def forget(module: nn.Module, erase: Eraser) -> None:
    erasers = vars(module)["__getstate__"].erasers
    erasers.remove(erase)
    if not erasers:
        del vars(module)["__getstate__"]
