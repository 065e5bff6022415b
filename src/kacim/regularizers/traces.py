"""Keeping what a callback attaches to a module out of the copies and pickles that are made of it meanwhile."""

from collections.abc import Callable
from typing import Any

from torch import nn

# An eraser takes one attachment out of a dict of a module's attributes, in place.
Eraser = Callable[[dict[str, Any]], None]


class _CleanState:
    """Stands in for a module's `__getstate__`, which `copy` and `pickle` look up on the instance."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self.erasers: list[Eraser] = []

    def __call__(self) -> dict[str, Any]:
        """Return the module's attributes, without the attachments and without this stand-in."""
        real_getstate = type(self.module).__getstate__
        state = dict(real_getstate(self.module))
        state.pop("__getstate__", None)
        for erase in self.erasers:
            erase(state)
        return state


def hide(module: nn.Module, erase: Eraser) -> None:
    """Apply `erase` to the attributes that each copy of the module gets, until `forget` is called."""
    clean_state = vars(module).setdefault("__getstate__", _CleanState(module))
    clean_state.erasers.append(erase)


def forget(module: nn.Module, erase: Eraser) -> None:
    """Undo `hide`. When its last eraser goes, the module gets its usual `__getstate__` back."""
    erasers = vars(module)["__getstate__"].erasers
    erasers.remove(erase)
    if not erasers:
        del vars(module)["__getstate__"]
