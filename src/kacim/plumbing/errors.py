"""The error for a user's mistake, and the phrases that its messages share."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """A mistake that the user can mend. The message names the cause and the remedy."""


def short_list(items: Iterable[object], most: int = 12, separator: str = ", ") -> str:
    """The first `most` items, then a count of the rest."""
    names = [str(item) for item in items]
    rest = [f"and {len(names) - most} more"] if len(names) > most else []
    return separator.join(names[:most] + rest)


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known names nearest to `name`, or lists them where none is near."""
    known = list(known)
    near = get_close_matches(name, known)
    if near:
        return f"Did you mean {' or '.join(map(repr, near))}?"
    return f"Choose from {short_list(map(repr, known), most=20)}."
