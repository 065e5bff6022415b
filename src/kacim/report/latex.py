"""The report's tables for a paper."""

import re

from kacim.plumbing.progress import printable
from kacim.report.audit import AuditReport
from kacim.report.grids import Grid, classes_grid, main_grids
from kacim.report.summary import Summary

_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    # After a row's `\\`, a bare `[` or `*` would be read as its argument.
    | {"[": "{[}", "]": "{]}", "*": "{*}", "\n": " "}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"±": r"$\pm$", "−": "$-$", "–": "--", "κ": r"$\kappa$"}
)


def escape(text: str) -> str:
    return re.sub("-(?=-)", "-\0", printable(text)).translate(_ESCAPES).replace("\0", "{}")


def latex_tables(summary: Summary, audit: AuditReport) -> str:
    about = f"{'Generated demo images' if summary.data.demo else summary.data.name}, {summary.split_kind}. "
    grids = main_grids(summary) + ([classes_grid(summary)] if summary.arms else [])
    grids += [audit.grid(), *map(audit.subgroup_grid, audit.attributes)] if audit.audits else []
    return "% Needs \\usepackage{booktabs}.\n" + "\n".join(_table(grid, about) for grid in grids)


def _table(grid: Grid, about: str) -> str:
    header, *rows = (" & ".join(map(escape, row)) + r" \\" for row in (grid.header, *grid.rows))
    columns = "l" * grid.text_columns + "r" * (len(grid.header) - grid.text_columns)
    lines = [
        r"\begin{table}",
        r"\centering\footnotesize\setlength{\tabcolsep}{3pt}",
        rf"\caption{{{escape(about + grid.caption)}}}",
        rf"\begin{{tabular}}{{{columns}}}",
        *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
