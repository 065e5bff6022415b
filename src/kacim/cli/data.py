"""`kacim data`: say what a source of images holds."""

import json
from argparse import ArgumentParser, Namespace

from kacim.cli.arguments import add_config_flag, add_settings, settings_from
from kacim.config.settings import SPECS
from kacim.plumbing.errors import UserError
from kacim.plumbing.process import keep_freed_memory
from kacim.plumbing.progress import printable

SUMMARY = "check your images: their classes, groups, copies and shortcuts"
USAGE = "[SOURCE]"
EXAMPLES = {
    "Check a folder that has a folder for each class": "kacim data photos",
    "Check a table, and see whether the site alone predicts the label": (
        "kacim data labels.csv --image-root images --attributes site"
    ),
}
_ONLY_FOR_SPLITS = {"test_image_root", "separate_groups"}


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.add_argument(
        "source", nargs="?", metavar="SOURCE", help="the images: a folder, an archive or a table, as for --data"
    )
    add_config_flag(parser)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    add_settings(parser, ("data",), SPECS.keys() - _ONLY_FOR_SPLITS)


def run(args: Namespace) -> int:
    """Print the overview of the source, and return the exit code."""
    if args.source and args.data:
        raise UserError("Give the source once: as SOURCE or as --data.")
    args.data = args.source or args.data
    settings = settings_from(args)
    from kacim.analysis.overview import DataOverview
    from kacim.report.overview import overview_json, overview_lines

    keep_freed_memory()
    overview = DataOverview.of(settings)
    if args.json:
        print(json.dumps(overview_json(overview), indent=2))
    else:
        print(printable("\n".join(overview_lines(overview))))
    return 0
