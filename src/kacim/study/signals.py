"""Ending promptly, and with a true exit code, when told to stop."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

# SLURM warns of a time limit with the signal that the job asks for, by custom one of the last two.
_STOPS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2") if hasattr(signal, name)]
_GRACE_SECONDS = 15


class Stopped(BaseException):
    """A signal ended the work. Lightning would turn KeyboardInterrupt into exit code 1 and SIGTERM into 0."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.exit_code = 130 if number == signal.SIGINT else 143


@contextmanager
def stop_on_signals() -> Iterator[None]:
    timers: list[threading.Timer] = []
    stops: list[Stopped] = []

    owner = os.getpid()

    def stop(number: int, frame: FrameType | None) -> None:
        if os.getpid() != owner:  # a forked loader worker, which Ctrl-C reaches too; its parent ends it
            return
        stops.append(Stopped(number))
        # The exception is lost if it lands in a finaliser, and clean-up may wait for a rank that is gone.
        timers.append(threading.Timer(_GRACE_SECONDS, os._exit, [stops[0].exit_code]))
        timers[-1].start()
        raise stops[0]

    numbers = _STOPS if threading.current_thread() is threading.main_thread() else []
    before = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        for timer in timers:
            timer.cancel()
        if stops:  # also where a library turned it into an error of its own
            raise stops[0]
