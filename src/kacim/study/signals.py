"""Ending promptly, and with a true exit code, when told to stop."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

# SLURM warns of a time limit with the signal that the job asks for, by custom one of the last two. Windows lacks those.
_STOP_NAMES = ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2")
_STOP_SIGNALS = [getattr(signal, name) for name in _STOP_NAMES if hasattr(signal, name)]
_GRACE_SECONDS = 15
# What a shell reports for a process that SIGINT or SIGTERM has ended.
_EXIT_INTERRUPTED = 130
_EXIT_TERMINATED = 143


class Stopped(BaseException):
    """A signal ended the work. Lightning would turn KeyboardInterrupt into exit code 1 and SIGTERM into 0."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.exit_code = _EXIT_INTERRUPTED if number == signal.SIGINT else _EXIT_TERMINATED


@contextmanager
def stop_on_signals() -> Iterator[None]:
    """Raise `Stopped` inside the block when a signal says to stop. If the block then does not end, end the process."""
    if threading.current_thread() is not threading.main_thread():
        yield  # only the main thread may handle signals
        return

    handling_process = os.getpid()
    first_stop: Stopped | None = None
    timers: list[threading.Timer] = []

    def stop(number: int, frame: FrameType | None) -> None:
        nonlocal first_stop
        if os.getpid() != handling_process:  # a forked loader worker, which Ctrl-C reaches too; its parent ends it
            return
        if first_stop is None:
            first_stop = Stopped(number)
        # The exception is lost if it lands in a finaliser, and clean-up may wait for a rank that is gone.
        timer = threading.Timer(_GRACE_SECONDS, os._exit, [first_stop.exit_code])
        timers.append(timer)
        timer.start()
        raise first_stop

    earlier_handlers = {number: signal.signal(number, stop) for number in _STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in earlier_handlers.items():
            signal.signal(number, handler)
        for timer in timers:
            timer.cancel()
        if first_stop is not None:  # also where a library has turned it into an error of its own
            raise first_stop
