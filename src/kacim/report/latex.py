"""The report's tables for a paper."""

import re
from collections.abc import Sequence

from kacim.analysis.summary import Summary
from kacim.plumbing.progress import printable
from kacim.report.audit_grids import finding_grids, subgroup_grid
from kacim.report.grids import Grid, classes_grid, main_grids

_ESCAPES = str.maketrans(
    {
        "&": r"\&",
        "%": r"\%",
        "$": r"\$",
        "#": r"\#",
        "_": r"\_",
        "{": r"\{",
        "}": r"\}",
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "\n": " ",
        # After a row's `\\`, a bare `[` or `*` would be read as its argument.
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        # The report's own symbols.
        "±": r"$\pm$",
        "−": "$-$",
        "–": "--",
        "κ": r"$\kappa$",
    }
)


def escape(text: str) -> str:
    """Return the LaTeX that prints `text` as it is."""
    # LaTeX would join the two hyphens of a flag into a dash, so an empty group goes between them.
    pieces = re.split("(?<=-)(?=-)", printable(text))
    return "{}".join(piece.translate(_ESCAPES) for piece in pieces)


def latex_tables(summary: Summary) -> str:
    """Return the content of tables.tex."""
    grids = main_grids(summary)
    if summary.arms:
        grids.append(classes_grid(summary))
    grids += finding_grids(summary.audit)
    grids += [subgroup_grid(summary.audit, attribute) for attribute in summary.audit.columns]

    # A table may be copied into a paper alone, so each caption says what was studied.
    data_name = "Generated demo images" if summary.study.data.demo else summary.study.data.name
    caption_start = f"{data_name}, {summary.study.split_kind}. "
    tables = [_table(grid, caption_start) for grid in grids]
    return "% Needs \\usepackage{booktabs}.\n" + "\n".join(tables)


def _table(grid: Grid, caption_start: str) -> str:
    number_columns = len(grid.header) - grid.text_columns
    alignment = "l" * grid.text_columns + "r" * number_columns
    lines = [
        r"\begin{table}",
        r"\centering\footnotesize\setlength{\tabcolsep}{3pt}",
        rf"\caption{{{escape(caption_start + grid.caption)}}}",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        _row(grid.header),
        r"\midrule",
        *(_row(row) for row in grid.rows),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _row(cells: Sequence[str]) -> str:
    return " & ".join(escape(cell) for cell in cells) + r" \\"
