"""`kacim measure`: test one pair of sides, or a table of pairs."""

import json
import math
import warnings
from argparse import ArgumentParser, Namespace
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from kacim.cli.arguments import COLUMNS, TABLE_FORMATS, add_table_flags
from kacim.config.fields import with_home
from kacim.plumbing import atomic
from kacim.plumbing.errors import UserError
from kacim.plumbing.progress import printable, say
from kacim.results.outputs import PAIRS, OutputFolder

if TYPE_CHECKING:
    import pandas as pd

    from kacim.tables.reading import Table

SUMMARY = "measure and test the dependence between columns of a table"
USAGE = "TABLE (--x COLUMN --y COLUMN | --pairs)"
EXAMPLES = {
    "Test whether the size depends on the age, beyond the diagnosis": (
        "kacim measure lesions.csv --x age --y size --given diagnosis"
    ),
    "Test every pair of columns": "kacim measure lesions.csv --pairs",
}

_PAIRS_SHOWN = 15
_FALSE_DISCOVERY_RATE = 0.05


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.add_argument("table", metavar="TABLE", help=f"the table: {TABLE_FORMATS}")
    parser.add_argument(
        "--x", default=[], help="the columns of one side, by name or as a pattern such as 'V*'", **COLUMNS
    )
    parser.add_argument("--y", default=[], help="the columns of the other side", **COLUMNS)
    parser.add_argument(
        "--pairs",
        action="store_true",
        help="test every pair of the --x columns, or each of them against one --y column. Without --x, all columns "
        "are taken",
    )
    parser.add_argument(
        "--out",
        type=with_home,
        metavar="DIR",
        help="the folder for the CSV file and the heat map of --pairs (default: results/TABLE-pairs)",
    )
    parser.add_argument(
        "--groups",
        default=[],
        help="columns of patients, whose rows are not independent. Rows that share any id form one group. "
        "Or none (default: found by their names)",
        **COLUMNS,
    )
    parser.add_argument(
        "--given",
        default=[],
        help="measure only the dependence that these columns of classes or numbers do not explain",
        **COLUMNS,
    )
    parser.add_argument(
        "--missing",
        default="error",
        choices=["error", "drop"],
        metavar="ACTION",
        type=str.lower,
        help="what to do with a row that lacks a value: error or drop (default: error)",
    )
    parser.add_argument(
        "--method",
        default="held-out",
        metavar="NAME",
        type=str.lower,
        help="an estimator of KacIM, which is held-out, algorithm1, direct or smoothed, or another measure: hsic, "
        "dcor or mi (default: held-out)",
    )
    parser.add_argument(
        "--permutations",
        type=int,
        metavar="N",
        help="the number of permutations for the p-value (default: 999, but none for hsic, dcor and mi)",
    )
    parser.add_argument("--seed", type=int, default=0, help="the seed that fixes the result (default: 0)")
    parser.add_argument("--device", metavar="DEVICE", help="where to compute, such as cuda (default: cpu)")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    add_table_flags(parser)


class _Roles(NamedTuple):
    """The names of the table's columns in each role."""

    x: list[str]
    y: list[str]
    groups: list[str]
    given: list[str]


def run(args: Namespace) -> int:
    """Read the table, print the result, and return the exit code."""
    from kacim.tables.cells import ROWS_SAMPLED
    from kacim.tables.reading import read_table
    from kacim.tables.roles import listed_names, select_columns
    from kacim.tables.typed import read_typed

    _check_flags(args)
    expected = listed_names([*args.x, *args.y, *args.groups, *args.given])
    top = read_table(Path(args.table), expected, ROWS_SAMPLED)
    roles = _roles(top, args, _groups(top, args, expected))
    names = list(dict.fromkeys(roles.x + roles.y + roles.groups + roles.given))
    labels = select_columns(top, args.labels) + roles.groups
    # With --pairs, an empty column is skipped and not refused, so it must be read.
    gaps = [] if args.groups else roles.groups  # ids that nobody asked for may be missing
    if args.pairs or args.missing == "drop":
        gaps = names
    frame = read_typed(top.path, names, expected, labels, args.decimal, gaps, select_columns(top, args.numbers))
    options = _options(frame, roles, args)

    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        if args.pairs:
            _measure_pairs(frame, roles, options, args)
        else:
            _measure_sides(frame, roles, options, args)
    return 0


def _check_flags(args: Namespace) -> None:
    """Refuse flags that don't go together."""
    if args.pairs and (args.method != "held-out" or args.device):
        raise UserError("--pairs uses the default method on the CPU. Leave out --method and --device.")
    if not args.pairs and not (args.x and args.y):
        raise UserError("Give --x and --y, or --pairs for every pair of columns.")
    if not args.pairs and args.out:
        raise UserError("--out is for --pairs. To keep one result, redirect --json to a file.")


def _groups(table: "Table", args: Namespace, named_columns: list[str]) -> list[str]:
    """Return the columns of ids: those of --groups, or else those that are found by their names."""
    from kacim.tables.roles import doubt_on_ids, group_columns, select_columns
    from kacim.tables.typed import read_typed

    ids = select_columns(table, group_columns(table, args.groups, taken=named_columns))
    if args.groups or not ids:
        return ids
    if args.method != "held-out":
        say(f"--method {args.method} takes no groups, so {' and '.join(ids)} is not used.")
        return []
    cells = read_typed(table.path, ids, named_columns, labels=ids, gaps=ids)  # the table's top may have only a few
    doubts = {name: doubt_on_ids(name, cells[name].cat.categories) for name in ids}
    for name in filter(doubts.get, ids):
        say(f"The column {name} {doubts[name]}, so it is not taken for patients. If it is, name it with --groups.")
    return [name for name in ids if not doubts[name]]


def _roles(table: "Table", args: Namespace, groups: list[str]) -> _Roles:
    """Return the columns that the flags name. Too many pairs are refused here, before the whole table is read."""
    from kacim.tables.roles import select_columns
    from kacim.tables.typed import require_few_pairs

    given = select_columns(table, args.given)
    x = [name for name in select_columns(table, args.x or ["*"]) if name not in groups + given]
    y = [name for name in select_columns(table, args.y) if name not in groups + given]
    # A column that is on both sides stays with the narrower one, so that `--x '*' --y Class` works.
    if len(x) > len(y):
        x = [name for name in x if name not in y]
    elif len(y) > len(x):
        y = [name for name in y if name not in x]
    if not x or (args.y and not y):
        raise UserError("--groups and --given leave no column for --x or --y. A column can have only one role.")
    if args.pairs:
        if len(y) > 1:
            raise UserError(f"With --pairs, --y is the one column to test the others against, not {len(y)}.")
        require_few_pairs(len(x), bool(y))
    return _Roles(x, y, groups, given)


def _options(frame: "pd.DataFrame", roles: _Roles, args: Namespace) -> dict[str, Any]:
    """Return the keywords that `dependence` and `dependence_table` share."""
    from kacim.tables.groups import linked_rows
    from kacim.tables.spelling import group_key

    options = {"missing": args.missing, "seed": args.seed}
    if roles.groups:
        # Spellings of one id become equal, and an id such as "unknown" becomes a missing value.
        ids = frame[roles.groups].astype(object).map(group_key, na_action="ignore")
        options["groups"] = ids
        if not args.groups:  # nobody asked for these, so a row with no id is simply a group of its own
            groups = linked_rows((ids[name] for name in ids), len(ids))
            options["groups"] = groups
            say(
                f"The rows form {len(set(groups))} groups: those that share a {' or a '.join(ids)} are one. "
                "To take each row as independent, give --groups none."
            )
    if roles.given:
        options["given"] = frame[roles.given]
    if args.permutations is not None:
        options["permutations"] = args.permutations
    return options


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    """Show a warning without the line of source code that Python would add."""
    say(f"Warning: {message}", "yellow")


def _measure_sides(frame: "pd.DataFrame", roles: _Roles, options: dict[str, Any], args: Namespace) -> None:
    """Measure all of --x against all of --y, and print the result."""
    from kacim.measures.dependence import dependence

    result = dependence(frame[roles.x], frame[roles.y], method=args.method, device=args.device, **options)
    if result.n < len(frame):
        say(f"Left out for a missing value: {len(frame) - result.n} of {len(frame)} rows.")
    if args.json:
        has_no_valid_test = result.pvalue is not None and math.isnan(result.pvalue)  # JSON has no NaN
        print(json.dumps(asdict(replace(result, pvalue=None) if has_no_valid_test else result), indent=2))
    else:
        print(printable(str(result)))


def _measure_pairs(frame: "pd.DataFrame", roles: _Roles, options: dict[str, Any], args: Namespace) -> None:
    """Measure the columns pair by pair, write the table and its heat map, and print the strongest pairs."""
    from kacim.measures.table import dependence_table
    from kacim.report.figures.pairs import pairs_png
    from kacim.tables.writing import csv_text

    folder = OutputFolder(Path(args.out or f"results/{Path(args.table).stem}-pairs"), PAIRS, inputs=[args.table])
    names = list(dict.fromkeys(roles.x + roles.y))
    target = roles.y[0] if roles.y else None
    pairs = dependence_table(frame[names], target, **options)
    cells = pairs.astype(object).where(pairs.notna(), None)  # None is an empty cell in CSV, and null in JSON
    folder.write("pairs.csv", csv_text(cells.columns, cells.to_numpy()))
    atomic.write_bytes(folder.claim("pairs.png"), pairs_png(pairs, names, target))

    if args.json:
        print(json.dumps(cells.to_dict("records"), indent=2))
    else:
        print(printable(pairs.head(_PAIRS_SHOWN).to_string(index=False, float_format="{:.3g}".format)))
        dependent = (pairs.adjusted <= _FALSE_DISCOVERY_RATE).sum()
        rate = f"{_FALSE_DISCOVERY_RATE:.0%}"
        print(f"{dependent} of {pairs.pvalue.count()} pairs are dependent, at a false discovery rate of {rate}.")
    say(f"All pairs: {folder.path / 'pairs.csv'}. Heat map: {folder.path / 'pairs.png'}")
