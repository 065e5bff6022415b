"""The error for a user's mistake, and the phrases that its messages share."""

import errno
from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module

_LONGEST_CAUSE = 300  # characters of a library's error that a message quotes


class UserError(ValueError):
    """A mistake that the user can mend. The message names the cause and the remedy."""


class Untestable(UserError):
    """Rows allow no test of independence. `reason` is a clause that says why."""

    def __init__(self, reason: str, remedy: str) -> None:
        super().__init__(reason, remedy)
        self.reason = reason

    def __str__(self) -> str:
        return ". ".join(self.args)


def short_list(items: Iterable[object], most: int = 12, separator: str = ", ") -> str:
    """Return the first `most` items as one text, followed by a count of the rest."""
    names = [str(item) for item in items]
    shown = names[:most]
    if len(names) > most:
        shown.append(f"and {len(names) - most} more")
    return separator.join(shown)


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the known names nearest to `name`, or lists them where none is near."""
    known = list(known)
    nearest = get_close_matches(name, known)
    if nearest:
        return f"Did you mean {' or '.join(map(repr, nearest))}?"
    return f"Choose from {short_list(map(repr, known), most=20)}."


def short_cause(error: object) -> str:
    """Return the start of a library's error, on one line and with no full stop, for a message to quote."""
    first_paragraph, _, _ = str(error).strip().partition("\n\n")
    return " ".join(first_paragraph.split())[:_LONGEST_CAUSE].rstrip(".") or type(error).__name__


def is_lack_of_room(error: Exception) -> bool:
    """Return whether an error comes from a full disk or a full quota."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def require_extra(extra: str, *modules: str) -> None:
    """Refuse, with the command that installs it, unless the `modules` of an optional extra can be imported."""
    for module in modules:
        try:
            import_module(module)
        except ImportError:
            raise UserError(f"This needs {module}, which is not installed. {install_command(extra)}") from None


def install_command(extra: str) -> str:
    """Return the sentence that says how an optional extra is installed."""
    return f"In kacim's folder, run `pip install -e '.[{extra}]'`."
