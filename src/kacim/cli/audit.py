"""`kacim audit`: audit any model's table of predictions."""

import inspect
import warnings
from argparse import ArgumentParser, Namespace
from pathlib import Path

from kacim.cli.arguments import COLUMNS, TABLE_FORMATS, add_setting, add_table_flags
from kacim.config.fields import with_home
from kacim.plumbing.progress import printable

SUMMARY = "ask whether any model's scores lean on attributes such as the site"
USAGE = "TABLE --truth COLUMN --score COLUMN"
EXAMPLES = {
    "Ask whether the scores in the column p lean on the site or the age": (
        "kacim audit predictions.csv --truth dx --score p --attributes site age"
    ),
    "Compare two models, and check the rims of the images": (
        "kacim audit predictions.csv --truth dx --score p_old p_new --image-root images"
    ),
}


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.add_argument("table", metavar="TABLE", help=f"a table with a row for each prediction: {TABLE_FORMATS}")
    parser.add_argument("--truth", required=True, metavar="COLUMN", help="the column of true classes")
    parser.add_argument(
        "--score",
        required=True,
        help="the column of the positive class's score, or one such column for each model, or one model's columns "
        "for all its classes, such as 'p_*'",
        **COLUMNS,
    )
    parser.add_argument(
        "--attributes",
        help="columns of classes or numbers that the score might lean on, such as the site or the age",
        **COLUMNS,
    )
    parser.add_argument(
        "--image-root",
        type=with_home,
        metavar="ROOT",
        help="the folder or archive that holds the images, to check whether their outer edges predict the label",
    )
    add_setting(parser, "bit_depth")
    add_setting(parser, "cache_dir")
    parser.add_argument(
        "--groups",
        action="append",
        metavar="COLUMN",
        help="a column of patients, whose rows are not independent, or none. Repeat the flag for several "
        "(default: found by their names)",
    )
    parser.add_argument(
        "--positive",
        nargs="+",
        action="extend",
        metavar="CLASS",
        help="the classes that count as positive (default: found by a name such as malignant)",
    )
    add_setting(parser, "keep_labels")
    parser.add_argument(
        "--threshold",
        type=float,
        metavar="SCORE",
        help="a score above it is a positive prediction. It is on the column's own scale, or a probability if the "
        "model has several columns (default: 0.5)",
    )
    parser.add_argument(
        "--score-kind",
        metavar="KIND",
        help="what the --score columns are, if that is unclear: models, or one model's probabilities, percentages or "
        "logits",
    )
    parser.add_argument(
        "--metadata", type=with_home, metavar="TABLE", help="a second table, with each image's truth, attributes or ids"
    )
    parser.add_argument(
        "--path-column", metavar="COLUMN", help="the column that names the images (default: found by its name)"
    )
    parser.add_argument("--skip-bad", action="store_true", help="leave out rows that lack a clear truth or a score")
    add_table_flags(parser)
    parser.add_argument(
        "--out",
        type=with_home,
        metavar="DIR",
        help="the folder for the page and its CSV files (default: results/TABLE-audit)",
    )


def run(args: Namespace) -> int:
    """Write the audit's page and print its findings."""
    from kacim.api.audit import ReadingWarning, default_folder, run_audit
    from kacim.report.terminal import print_audit

    args.out = Path(args.out or default_folder(Path(args.table)))
    with warnings.catch_warnings(action="ignore", category=ReadingWarning):  # they are printed with the findings
        results = run_audit(**{name: getattr(args, name) for name in inspect.signature(run_audit).parameters})
    print_audit(results.audit, results.notes)
    print(printable(f"Report: {args.out / 'report.html'}"))
    return 0
