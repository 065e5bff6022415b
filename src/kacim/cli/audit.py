"""`kacim audit`: audit any model's table of predictions."""

import warnings
from argparse import ArgumentParser, Namespace
from pathlib import Path

from kacim.cli.arguments import COLUMNS, add_cache_flag, add_table_flags
from kacim.config.fields import with_home
from kacim.plumbing.progress import printable

SUMMARY = "ask whether any model's scores lean on attributes such as the site"


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.add_argument("table", metavar="TABLE", help="CSV, TSV, xlsx or Parquet, with a row for each prediction")
    parser.add_argument("--truth", required=True, metavar="COL", help="the true class")
    parser.add_argument(
        "--score",
        required=True,
        help="the positive class's score, with a column for each model; or a column for each class, as 'p_*'",
        **COLUMNS,
    )
    parser.add_argument("--attributes", help="columns of classes or numbers, such as the site", **COLUMNS)
    parser.add_argument(
        "--image-root", type=with_home, metavar="ROOT", help="the images' folder or archive; it adds their rims"
    )
    add_cache_flag(parser)
    parser.add_argument(
        "--groups",
        action="append",
        metavar="COL",
        help="ids of lesions or patients; repeat it for several, or give none (default: columns known by their names)",
    )
    parser.add_argument("--positive", nargs="+", action="extend", metavar="CLASS", help="where the names do not tell")
    parser.add_argument(
        "--threshold",
        type=float,
        help="above it a score is positive: on a single column's scale, and else a probability (default: 0.5)",
    )
    parser.add_argument(
        "--score-kind",
        metavar="KIND",
        help="where the columns do not tell: models, or one model's probabilities, percentages or logits",
    )
    parser.add_argument(
        "--metadata", type=with_home, metavar="FILE", help="a second table, with each image's truth, attributes or ids"
    )
    parser.add_argument(
        "--path-column", metavar="COL", help="the column that names the images (default: one known by its name)"
    )
    parser.add_argument("--skip-bad", action="store_true", help="leave out rows that lack a truth or a score")
    add_table_flags(parser)
    parser.add_argument("--out", type=with_home, metavar="DIR", help="default: results/TABLE-audit")


def run(args: Namespace) -> int:
    """Write the audit's page and print its findings."""
    from kacim.api.audit import ReadingWarning, run_audit
    from kacim.audit.folder import default_folder

    out = Path(args.out) if args.out else default_folder(Path(args.table))
    with warnings.catch_warnings(action="ignore", category=ReadingWarning):  # they are printed with the findings
        results = run_audit(
            args.table,
            truth=args.truth,
            score=args.score,
            attributes=args.attributes,
            groups=args.groups,
            positive=args.positive,
            threshold=args.threshold,
            score_kind=args.score_kind,
            labels=args.labels,
            metadata=args.metadata,
            path_column=args.path_column,
            skip_bad=args.skip_bad,
            decimal=args.decimal,
            image_root=args.image_root,
            cache_dir=args.cache_dir,
            out=out,
        )
    results.page.print()
    print(printable(f"Report: {out / 'report.html'}"))
    return 0
