"""Progress bars and notices, on standard error. Users' text is shown as it is, never read as markup."""

import codecs
import io
import logging
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    ProgressColumn,
    TaskProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)

_PLAIN_SPELLINGS = {"−": "-", "λ": "lambda", "κ": "kappa", "±": "+-", "×": "x", "–": "-", "·": "*", "…": "..."}
# Control characters apart from the newline, and the surrogates that stand for undecodable bytes in file names.
_UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class PlainConsole(Console):
    """A console that prints text as it is, with no markup, highlighting or emoji."""

    def __init__(self, stderr: bool = False, soft_wrap: bool = False) -> None:
        super().__init__(stderr=stderr, soft_wrap=soft_wrap, markup=False, highlight=False, emoji=False)

    def on_broken_pipe(self) -> None:
        """Stop printing once the reader has gone, as with `| head`, and let the work go on."""
        self.quiet = True
        discard(self.file)


console = PlainConsole(stderr=True, soft_wrap=True)


def discard(stream: IO[str]) -> None:
    """Send whatever is still written to `stream` to the null device."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def spell_out_unencodable() -> None:
    """Make the standard streams spell out what their encoding lacks, as λ in output redirected under cp1252."""

    def spell_out(error: Any) -> tuple[str, int]:
        characters = error.object[error.start : error.end]
        spellings = [_PLAIN_SPELLINGS.get(character, _escaped(character)) for character in characters]
        return "".join(spellings), error.end

    codecs.register_error("kacim", spell_out)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="kacim")


def printable(text: str) -> str:
    """Return `text` with its control characters spelt out, so that a file's name can't steer the terminal."""
    return _UNPRINTABLE.sub(lambda match: _escaped(match[0]), text)


def _escaped(character: str) -> str:
    """Return the character as Python writes it inside a string, such as `\\x1b`."""
    return ascii(character).strip("'")


def say(text: str, style: str | None = None) -> None:
    """Print a notice on standard error."""
    console.print(printable(text), style=style)


def bars(*extra: ProgressColumn) -> Progress:
    """Return a live display of progress bars with the time left. It shows nothing in a log file."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        *extra,
        TimeRemainingColumn(),
        TextColumn("left"),
        console=console,
        transient=True,
        disable=not console.is_terminal,
        refresh_per_second=4,
        speed_estimate_period=3600,
    )


@contextmanager
def bar(title: str | None, total: int | None) -> Iterator[Callable[[], None]]:
    """Yield a function that advances a bar by one. With no title nothing is shown, and with no total a count is."""
    if title is None:
        yield lambda: None
        return
    counter = [MofNCompleteColumn()] if total is None else []
    with bars(*counter) as display:
        task = display.add_task(title, total=total)
        yield lambda: display.advance(task)


class SayHandler(logging.Handler):
    """Prints log records as notices, above any progress bars."""

    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


class DownloadBar:
    """A bar of `display` with the methods that pooch calls. It appears with the first bytes."""

    def __init__(self, display: Progress, name: str) -> None:
        self.total = 0
        self._display = display
        self._task = display.add_task(name, visible=False)
        self._name = name

    def update(self, size: int) -> None:
        self._display.update(self._task, total=self.total or None, advance=size, visible=True)

    def reset(self) -> None:
        self._display.reset(self._task)

    def close(self) -> None:
        say(f"Downloaded {self._name}")
