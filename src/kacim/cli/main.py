"""The entry point: runs a command and turns what ends it into an exit code."""

import errno
import logging
import signal
from collections.abc import Sequence

from kacim.cli import commands
from kacim.cli.parser import build_parser
from kacim.errors import UserError
from kacim.progress import SayHandler, say
from kacim.study.signals import Stopped, stop_on_signals


def main(arguments: Sequence[str] | None = None) -> int:
    log = logging.getLogger("kacim")
    log.handlers, log.propagate = [SayHandler()], False
    log.setLevel(logging.INFO)
    try:
        with stop_on_signals():
            args = build_parser().parse_args(arguments)
            return int(getattr(commands, args.command)(args))
    except UserError as error:
        say(f"error: {error}", "red")
        return 2
    except ChildProcessError as error:
        say(f"error: {error}. Repeat the command, with fewer --devices if need be: finished runs are kept.", "red")
        return 1
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Free some space" if full else "Check the path and its permissions"
        say(f"error: {error}. {remedy}, then repeat the command: finished runs are kept.", "red")
        return 1 if full else 2
    except Stopped as stop:
        say(f"Stopped by {signal.Signals(stop.number).name}. Finished work is kept: the same command goes on.")
        return stop.exit_code
