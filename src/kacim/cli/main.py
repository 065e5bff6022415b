"""The entry point: runs a command and turns what ends it into an exit code."""

import errno
import logging
import signal
import sys
from collections.abc import Sequence

from kacim.cli.parser import build_parser
from kacim.plumbing.errors import UserError
from kacim.plumbing.progress import SayHandler, discard, say, spell_out_unencodable
from kacim.study.signals import Stopped, stop_on_signals


def main(arguments: Sequence[str] | None = None) -> int:
    log = logging.getLogger("kacim")
    log.handlers, log.propagate = [SayHandler()], False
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
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Free some space" if full else "Check the path and its permissions"
        say(f"error: {error}. {remedy}, then repeat the command: finished runs are kept.", "red")
        return 1 if full else 2
    except Stopped as stop:
        say(f"Stopped by {signal.Signals(stop.number).name}. Finished work is kept: the same command goes on.")
        return stop.exit_code


def _flush() -> None:
    """Or Python would, as it exits, and complain of a closed pipe."""
    try:
        sys.stdout.flush()
    except BrokenPipeError:
        discard(sys.stdout)
