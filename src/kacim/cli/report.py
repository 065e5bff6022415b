"""`kacim report`: build the report of a results folder again."""

import gc
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from kacim.cli.arguments import COLUMNS, add_setting
from kacim.config.fields import with_home
from kacim.plumbing.errors import UserError, short_list
from kacim.plumbing.progress import printable
from kacim.tables import NO_COLUMN

if TYPE_CHECKING:
    from kacim.results.folder import ResultsFolder

SUMMARY = "write a study's report again, whether or not all its runs have finished"
USAGE = "RESULTS"
EXAMPLES = {
    "Write the report again, and delete your images from its folder": "kacim report results/first --no-gallery",
    "Ask whether the score leans on the site, without training again": (
        "kacim report results/first --attributes site --metadata sites.csv"
    ),
}
# At Python's own threshold, a tenth of a report's time goes to the garbage collector's scans of modules and figures.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.add_argument("folder", metavar="RESULTS", help="the results folder that kacim train wrote")
    parser.add_argument(
        "--no-gallery", action="store_true", help="delete images.html, and all other pictures of your images"
    )
    parser.add_argument(
        "--attributes",
        default=[],
        help="columns to audit, such as the site, in place of the earlier ones; or none",
        **COLUMNS,
    )
    parser.add_argument(
        "--metadata", type=with_home, metavar="TABLE", help="a table that has those columns, with a row for each image"
    )
    parser.add_argument(
        "--labels",
        default=[],
        help="attributes whose numbers are names and not amounts, such as the codes of sites; or none",
        **COLUMNS,
    )
    add_setting(parser, "numbers")
    parser.add_argument(
        "--rim",
        action=BooleanOptionalAction,
        help="add the check of the images' outer edges, which reads the images again, or remove it (default: leave "
        "it as it is)",
    )
    add_setting(parser, "cache_dir")


def run(args: Namespace) -> int:
    """Write the report, and then refuse if a part of the folder is damaged."""
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    from kacim.analysis.attributes import choose_attributes
    from kacim.analysis.controls import remove_rim
    from kacim.analysis.gallery import delete_gallery, save_gallery
    from kacim.analysis.source import add_rim_to_study
    from kacim.results.folder import ResultsFolder

    results = ResultsFolder.open(args.folder)
    if args.attributes or args.metadata or args.labels or args.numbers:
        choose_attributes(results, args.attributes, args.metadata, args.labels, args.numbers)
    if args.rim:
        catalog = add_rim_to_study(results, Path(args.cache_dir))
        save_gallery(results, catalog, unless_turned_off=True)
    elif args.rim is False or args.attributes == [NO_COLUMN]:
        remove_rim(results)
    if args.no_gallery:
        delete_gallery(results)
    show_report(results)
    if results.damage:
        damage = short_list(sorted(results.damage.values()), most=3, separator="; ")
        raise UserError(
            f"The report lacks what is damaged: {damage}. Repeat `kacim train` to make it again, or delete it."
        )
    return 0


def show_report(results: "ResultsFolder") -> None:
    """Write the folder's report, and print its summary and its path."""
    from kacim.report.build import build_report
    from kacim.report.terminal import print_summary

    print_summary(build_report(results))
    print(printable(f"Report: {results.path / 'report.html'}"))
