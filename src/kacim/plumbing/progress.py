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

_PLAIN = {"−": "-", "λ": "lambda", "κ": "kappa", "±": "+-", "×": "x", "–": "-", "·": "*", "…": "..."}


class PlainConsole(Console):
    def __init__(self, stderr: bool = False, soft_wrap: bool = False) -> None:
        super().__init__(stderr=stderr, soft_wrap=soft_wrap, markup=False, highlight=False, emoji=False)

    def on_broken_pipe(self) -> None:
        """The reader has gone, as with `| head`. The work goes on."""
        self.quiet = True
        discard(self.file)


console = PlainConsole(stderr=True, soft_wrap=True)


def discard(stream: IO[str]) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def spell_out_unencodable() -> None:
    """For output that is redirected under an encoding such as cp1252."""

    def spelt(error: Any) -> tuple[str, int]:
        return "".join(_PLAIN.get(each, ascii(each)[1:-1]) for each in error.object[error.start : error.end]), error.end

    codecs.register_error("kacim", spelt)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="kacim")


def printable(text: str) -> str:
    """`text` with control characters spelt out, so that a file's name can't steer the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], text)


def say(text: str, style: str | None = None) -> None:
    console.print(printable(text), style=style)


def bars(*extra: ProgressColumn) -> Progress:
    """A live display with the time left. It shows nothing in a log file."""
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
    """Yield a function that advances a bar by one. With no title there is no bar, and with no total, a count."""
    if title is None:
        yield lambda: None
        return
    with bars(*[MofNCompleteColumn()] * (total is None)) as display:
        task = display.add_task(title, total=total)
        yield lambda: display.advance(task)


class SayHandler(logging.Handler):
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
