"""The parser of the whole command line.

A command is a module with a `SUMMARY`, an `add_arguments(parser)` and a `run(args)` that returns the exit code. It
imports what is slow inside `run`, so that `--help` is quick and `report` loads no torch.
"""

from argparse import ArgumentParser
from importlib import import_module
from typing import Any, NoReturn

import kacim
from kacim.plumbing.errors import UserError

COMMANDS = (
    "train",
    "data",
    "report",
    "compare",
    "audit",
    "predict",
    "calibrate",
    "export",
    "measure",
    "extract",
    "fetch",
)


class _Parser(ArgumentParser):
    """A parser whose mistakes end like every other mistake of the user's."""

    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a later flag shares its start.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


def build_parser() -> ArgumentParser:
    """Return the parser. What it parses has the chosen command's function as `run`."""
    parser = _Parser(prog="kacim", description="Study the KacIM regulariser, and measure dependence with KacIM.")
    parser.add_argument("--version", action="version", version=f"kacim {kacim.__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in COMMANDS:
        command = import_module(f"kacim.cli.{name}")
        sentence = f"{command.SUMMARY[0].upper()}{command.SUMMARY[1:]}."
        subparser = subparsers.add_parser(name, help=command.SUMMARY, description=sentence)
        subparser.set_defaults(run=command.run)
        command.add_arguments(subparser)
    return parser
