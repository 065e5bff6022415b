"""`kacim measure`: test one pair of sides, or a table of pairs."""

import json
import warnings
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kacim.cli.arguments import COLUMNS, add_table_flags
from kacim.config.fields import with_home
from kacim.plumbing import atomic
from kacim.plumbing.errors import UserError
from kacim.plumbing.own_files import OwnFiles
from kacim.plumbing.progress import printable, say

if TYPE_CHECKING:
    import pandas as pd

_SHOWN = 15
SUMMARY = "measure the dependence between columns of a table"


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.add_argument("table", metavar="TABLE", help="CSV, TSV or xlsx")
    for side in ("--x", "--y"):
        parser.add_argument(side, default=[], help="column names, or patterns such as 'V*'", **COLUMNS)
    parser.add_argument(
        "--pairs", action="store_true", help="test every pair of the columns --x (default: all), or each against --y"
    )
    parser.add_argument(
        "--out", type=with_home, metavar="DIR", help="for --pairs' CSV and heat map (default: results/TABLE-pairs)"
    )
    parser.add_argument(
        "--groups", default=[], help="the ids of lesions or patients, where rows repeat them", **COLUMNS
    )
    parser.add_argument("--given", default=[], help="test the dependence beyond these classes or numbers", **COLUMNS)
    parser.add_argument(
        "--missing",
        default="error",
        choices=["error", "drop"],
        type=str.lower,
        help="of a row that lacks a value (default: error)",
    )
    parser.add_argument(
        "--method",
        default="held-out",
        type=str.lower,
        help="held-out (default), algorithm1, direct, smoothed, hsic, dcor or mi",
    )
    parser.add_argument("--permutations", type=int, metavar="N", help="for the p-value (default: 999; peers: none)")
    parser.add_argument("--seed", type=int, default=0, help="fixes the result (default: 0)")
    parser.add_argument("--device", help="such as cuda (default: cpu)")
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_table_flags(parser)


def run(args: Namespace) -> int:
    from kacim.tables.frames import TableColumns, require_few_pairs
    from kacim.tables.spelling import group_key

    _check_flags(args)
    table = TableColumns(Path(args.table), [*args.x, *args.y, *args.groups, *args.given], args.decimal)
    groups, given = table.select(args.groups), table.select(args.given)
    x, y = table.sides(args.x or ["*"], args.y, groups + given)
    if not x or (args.y and not y):
        raise UserError("--groups and --given leave no column for --x or --y. A column can have only one role.")
    if args.pairs:
        if len(y) > 1:
            raise UserError(f"With --pairs, --y is the one column to test the others against, not {len(y)}.")
        require_few_pairs(len(x), bool(y))
    names = list(dict.fromkeys(x + y + groups + given))
    frame = table.read(names, table.select(args.labels) + groups, gaps=args.pairs or args.missing == "drop")
    options = {
        "groups": frame[groups].astype(object).map(group_key, na_action="ignore") if groups else None,
        "given": frame[given] if given else None,
        "missing": args.missing,
        "seed": args.seed,
    } | ({} if args.permutations is None else {"permutations": args.permutations})
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}", "yellow")
        if args.pairs:
            _pairs(frame[list(dict.fromkeys(x + y))], y[0] if y else None, options, args)
            return 0
        from kacim.measures.dependence import dependence

        found = dependence(frame[x], frame[y], method=args.method, device=args.device, **options)
    if found.n < len(frame):
        say(f"Left out for a missing value: {len(frame) - found.n} of {len(frame)} rows.")
    print(json.dumps(asdict(found), indent=2) if args.json else printable(str(found)))
    return 0


def _check_flags(args: Namespace) -> None:
    if args.pairs and (args.method != "held-out" or args.device):
        raise UserError("--pairs uses the default method on the CPU. Leave out --method and --device.")
    if not args.pairs and not (args.x and args.y):
        raise UserError("Give --x and --y, or --pairs for every pair of columns.")
    if not args.pairs and args.out:
        raise UserError("--out is for --pairs. To keep one result, redirect --json to a file.")


def _pairs(frame: "pd.DataFrame", target: str | None, options: dict[str, Any], args: Namespace) -> None:
    from kacim.measures.table import dependence_table
    from kacim.report.figures.pairs import pairs_png
    from kacim.tables.writing import csv_text

    out = Path(args.out or f"results/{Path(args.table).stem}-pairs")
    out = out if out.suffix.lower() == ".csv" else out / "pairs.csv"
    names = out.name, out.with_suffix(".png").name
    own = OwnFiles(out.parent, names, is_ours=False)
    found = dependence_table(frame, target, **options)
    cells = found.astype(object).where(found.notna(), None)
    atomic.write_text(own.claim(names[0]), csv_text(cells.columns, cells.to_numpy()))
    atomic.write_bytes(own.claim(names[1]), pairs_png(found, list(frame.columns), target))
    if args.json:
        print(json.dumps(cells.to_dict("records"), indent=2))
    else:
        print(printable(found.head(_SHOWN).to_string(index=False, float_format="{:.3g}".format)))
        print(f"{(found.adjusted <= 0.05).sum()} of {len(found)} pairs are dependent, at a false discovery rate of 5%.")
    say(f"All pairs: {out}. Heat map: {out.with_suffix('.png')}")
