"""`kacim data`: say what a source of images holds."""

import json
from argparse import ArgumentParser, Namespace

from kacim.cli.arguments import add_config_flag, add_settings, settings_from
from kacim.config.settings import SPECS
from kacim.plumbing.errors import UserError
from kacim.plumbing.progress import printable

SUMMARY = "show what a source holds, decoding every image"
_ONLY_FOR_SPLITS = {"test_image_root", "separate_groups"}


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.add_argument("source", nargs="?", metavar="SOURCE", help="as --data")
    add_config_flag(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_settings(parser, ("data",), SPECS.keys() - _ONLY_FOR_SPLITS)


def run(args: Namespace) -> int:
    """Print the overview of the source, and return the exit code."""
    if args.source and args.data:
        raise UserError("Give the source once: as SOURCE or as --data.")
    args.data = args.source or args.data
    settings = settings_from(args)
    from kacim.api.data import DataOverview

    overview = DataOverview.of(settings)
    if args.json:
        print(json.dumps(overview.as_json(), indent=2))
    else:
        print(printable("\n".join(overview.lines())))
    return 0
