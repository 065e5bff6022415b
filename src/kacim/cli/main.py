"""The entry point: runs a command and turns what ends it into an exit code."""

import logging
import signal
import sys
from collections.abc import Sequence

from kacim.cli.parser import build_parser
from kacim.plumbing.errors import UserError, is_lack_of_room
from kacim.plumbing.progress import SayHandler, discard, say, spell_out_unencodable
from kacim.study.signals import Stopped, stop_on_signals


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments`, or else the process's own, and return its exit code.

    The code is 0 for success, 2 for a mistake that the user can mend, 1 for work that failed, and 130 or 143 for a
    command that a signal stopped.
    """
    log = logging.getLogger("kacim")
    log.handlers = [SayHandler()]
    log.propagate = False
    log.setLevel(logging.INFO)
    spell_out_unencodable()
    try:
        with stop_on_signals():
            try:
                args = build_parser().parse_args(arguments)
                return int(args.run(args))
            finally:
                _flush()
    except UserError as error:
        say(f"error: {error}", "red")
        return 2
    except ChildProcessError as error:
        say(f"error: {error}. Repeat the command, with fewer --devices if need be: finished runs are kept.", "red")
        return 1
    except BrokenPipeError:  # the reader has all that it wants
        discard(sys.stdout)
        return 0
    except OSError as error:
        disk_is_full = is_lack_of_room(error)
        remedy = "Free some space" if disk_is_full else "Check the path and its permissions"
        say(f"error: {error}. {remedy}, then repeat the command: finished runs are kept.", "red")
        return 1 if disk_is_full else 2
    except Stopped as stop:
        say(f"Stopped by {signal.Signals(stop.number).name}. Finished work is kept: the same command goes on.")
        return stop.exit_code


def _flush() -> None:
    """Flush standard output now. Left to do it at its exit, Python would complain of a closed pipe."""
    try:
        sys.stdout.flush()
    except BrokenPipeError:
        discard(sys.stdout)
