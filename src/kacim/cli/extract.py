"""`kacim extract`: compare feature extractors on tables."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from kacim.cli.arguments import COLUMNS, TABLE_FORMATS, add_table_flags
from kacim.config.fields import with_home
from kacim.plumbing.progress import printable
from kacim.results.outputs import EXTRACTION, OutputFolder

SUMMARY = "compare feature extractors on tables, by the accuracy of logistic regression"
USAGE = "TABLE [TABLE ...]"
EXAMPLES = {
    "Compare three extractors at five features, on ten splits": (
        "kacim extract cells.csv --methods KacIM-many PCA NCA --dimensions 5 --runs 10"
    ),
}


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.add_argument(
        "tables", nargs="+", metavar="TABLE", help=f"a table ({TABLE_FORMATS}), or the name of a data set on OpenML"
    )
    parser.add_argument("--target", metavar="COLUMN", help="the column of classes (default: the last)")
    parser.add_argument("--ignore", default=[], help="columns to leave out, such as ids", **COLUMNS)
    parser.add_argument("--runs", type=int, default=25, metavar="N", help="the number of random splits (default: 25)")
    parser.add_argument("--seed", type=int, default=0, help="the first split's seed (default: 0)")
    parser.add_argument(
        "--dimensions",
        type=int,
        nargs="+",
        metavar="N",
        help="the numbers of features to choose from (default: from 10 up, in steps of a tenth of the columns)",
    )
    parser.add_argument(
        "--methods",
        nargs="+",
        metavar="NAME",
        help="the extractors to compare, among RAW, KacIM, KacIM-many, MI, HSIC, NCA, PCA and LDA (default: all)",
    )
    parser.add_argument(
        "--pairwise-batch",
        type=int,
        default=1024,
        metavar="N",
        help="the number of rows in a step of HSIC and MI (default: 1024)",
    )
    parser.add_argument(
        "--out",
        type=with_home,
        default="results/extract",
        metavar="DIR",
        help="the folder for the tables and the figure (default: results/extract)",
    )
    add_table_flags(parser)


def run(args: Namespace) -> int:
    """Make the fits that the output folder lacks, write the report, and return the exit code."""
    # These load torch and scikit-learn, which `kacim --help` does without.
    from kacim.extraction.comparison import Protocol, compare
    from kacim.extraction.datasets import load_datasets
    from kacim.extraction.report import print_ranking, write_report

    protocol = Protocol.checked(args.methods, args.dimensions, args.seed, args.runs, args.pairwise_batch)
    datasets = load_datasets(args.tables, args.target, args.ignore, args.labels, args.decimal, args.numbers)

    folder = OutputFolder(Path(args.out), EXTRACTION, inputs=args.tables)
    ranking = write_report(compare(datasets, protocol, folder.path), protocol, folder)
    print_ranking(ranking)
    print(printable(f"Tables and figure: {args.out}"))
    return 0
