"""The parser of the whole command line.

A command is a module with an `add_arguments(parser)` and a `run(args)` that returns the exit code. It imports what is
slow inside `run`, so that `--help` is quick and `report` loads no torch.

Its help is made from three constants. `SUMMARY` says what it does, `USAGE` has the arguments that it needs, and
`EXAMPLES` maps a sentence to the command line that it describes.
"""

import textwrap
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Mapping
from importlib import import_module
from typing import Any, NoReturn

import kacim
from kacim.plumbing.errors import UserError

COMMANDS = (
    "train",
    "fit",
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
EXAMPLES = {
    "Check a folder of images, with a folder inside it for each class": "kacim data photos",
    "Train on it with and without the regulariser, and write a report": "kacim train --data photos --config frozen",
    "Make one model from it, with its score and its card": "kacim fit photos --out model",
    "See a command's flags and examples": "kacim train --help",
}

_DESCRIPTION = (
    "Train image classifiers with and without the KacIM regulariser, ask whether their scores are real, "
    "and measure dependence in tables."
)
_TEXT_WIDTH = 78  # of what argparse does not wrap itself


class _Parser(ArgumentParser):
    """A parser whose mistakes end like every other mistake of the user's."""

    def __init__(self, **options: Any) -> None:
        super().__init__(
            allow_abbrev=False,  # an abbreviation that works today would break when a later flag shares its start
            formatter_class=RawDescriptionHelpFormatter,  # it leaves each example on one line, ready to be copied
            **options,
        )

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


def build_parser() -> ArgumentParser:
    """Return the parser. What it parses has the chosen command's function as `run`."""
    parser = _Parser(prog="kacim", description=textwrap.fill(_DESCRIPTION, _TEXT_WIDTH), epilog=_epilog(EXAMPLES))
    parser.add_argument("--version", action="version", version=f"kacim {kacim.__version__}")
    subparsers = parser.add_subparsers(title="commands", dest="command", required=True, metavar="COMMAND")
    for name in COMMANDS:
        command = import_module(f"kacim.cli.{name}")
        sentence = f"{command.SUMMARY[0].upper()}{command.SUMMARY[1:]}."
        subparser = subparsers.add_parser(
            name,
            help=command.SUMMARY,
            usage=f"%(prog)s {command.USAGE} [options]",
            description=textwrap.fill(sentence, _TEXT_WIDTH),
            epilog=_epilog(command.EXAMPLES),
        )
        subparser.set_defaults(run=command.run)
        command.add_arguments(subparser)
    return parser


def _epilog(examples: Mapping[str, str]) -> str:
    """Return the end of a command's help: each example under a comment that says what it does."""
    entries = [f"  # {purpose}.\n  {command_line}" for purpose, command_line in examples.items()]
    return "examples:\n" + "\n\n".join(entries)
