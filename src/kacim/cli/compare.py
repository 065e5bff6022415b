"""`kacim compare`: compare the studies in several results folders."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from kacim.config.fields import with_home
from kacim.plumbing.progress import printable

SUMMARY = "compare studies, such as of two encoders, on the test images that they share"
USAGE = "REFERENCE RESULTS [RESULTS ...]"
EXAMPLES = {
    "Ask whether ResNet50 beats ResNet18": "kacim compare results/resnet18 results/resnet50 --out results/encoders",
}


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.add_argument(
        "first", type=with_home, metavar="REFERENCE", help="the results folder whose baseline is to be beaten"
    )
    parser.add_argument(
        "others", type=with_home, nargs="+", metavar="RESULTS", help="the results folders to compare with it"
    )
    parser.add_argument(
        "--out",
        type=with_home,
        metavar="DIR",
        help="the folder for the page and its CSV file (default: results/compare-HASH)",
    )


def run(args: Namespace) -> int:
    """Write the comparison's page and print its verdicts."""
    from kacim.analysis.comparison import compare_folders
    from kacim.report.comparison_page import write_comparison
    from kacim.report.page import PAGE_FILE
    from kacim.report.terminal import print_comparison
    from kacim.results.outputs import COMPARISON, OutputFolder, require_writable
    from kacim.results.records import short_hash

    paths = [Path(folder) for folder in (args.first, *args.others)]
    default_name = f"compare-{short_hash([str(path.resolve()) for path in paths])}"
    out = Path(args.out) if args.out else Path("results", default_name)
    require_writable(out, COMPARISON)
    comparison = compare_folders(paths)
    write_comparison(OutputFolder(out, COMPARISON), comparison)
    print_comparison(comparison)
    print(printable(f"Report: {out / PAGE_FILE}"))
    return 0
