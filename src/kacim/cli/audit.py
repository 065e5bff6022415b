"""`kacim audit`: audit any model's table of predictions."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from kacim.cli.arguments import COLUMNS, add_decimal_flag
from kacim.config.fields import with_home
from kacim.plumbing.errors import UserError
from kacim.plumbing.own_files import OwnFiles
from kacim.plumbing.progress import printable

SUMMARY = "ask whether any model's scores lean on attributes such as the site"


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.add_argument("table", metavar="TABLE", help="CSV, TSV or xlsx, with a row a prediction")
    parser.add_argument("--truth", required=True, metavar="COL", help="the true class")
    parser.add_argument(
        "--score",
        required=True,
        help="the positive class's score, a column a model; or one a class, as 'p_*'",
        **COLUMNS,
    )
    parser.add_argument("--attributes", required=True, help="classes or numbers", **COLUMNS)
    parser.add_argument("--groups", metavar="COL", help="lesions or patients (default: a column known by its name)")
    parser.add_argument("--positive", nargs="+", default=[], metavar="CLASS", help="where the names do not tell")
    parser.add_argument(
        "--threshold", type=float, help="above it a score is positive (default: 0.5, for probabilities)"
    )
    parser.add_argument("--out", type=with_home, metavar="DIR", help="default: results/TABLE-audit")
    add_decimal_flag(parser)


def run(args: Namespace) -> int:
    """Write the audit's page and print its findings."""
    from kacim.audit.reading import read_predictions
    from kacim.report.audit_page import AuditPage

    path = Path(args.table)
    out = Path(args.out or f"results/{path.stem}-audit")
    if (out / "study.json").exists():
        raise UserError(f"{out} holds a study, whose report would be lost. Give another --out.")
    table = read_predictions(
        path, args.truth, args.score, args.attributes, args.groups, args.positive, args.threshold, args.decimal
    )
    own_files = OwnFiles(out, AuditPage.FILES, is_ours=False)
    page = AuditPage(table)
    page.write(own_files)
    page.print()
    print(printable(f"Report: {out / 'report.html'}"))
    return 0
