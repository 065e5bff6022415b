"""Reading the tuples and dicts in which users' models and loaders hand over their tensors."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from kacim.plumbing.errors import short_list


def item_of(container: Any, key: int | str) -> Any:
    """Return `container[key]`, or None if there is no such item. The rows of a tensor do not count as items."""
    if isinstance(container, Tensor):
        return None
    try:
        return container[key]
    except (TypeError, LookupError):
        return None


def describe(value: Any) -> str:
    """Return a few words on a value for an error message, such as "a tuple of (Tensor, list)"."""
    kind = f"a {type(value).__name__}"
    if isinstance(value, Mapping):
        return f"{kind} with " + short_list(f"{key!r}: {type(item).__name__}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return f"{kind} of ({short_list(type(item).__name__ for item in value)})"
    return kind
