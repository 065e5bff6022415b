"""The report in a terminal."""

from collections.abc import Iterable
from functools import partial

from rich import box
from rich.console import Console
from rich.table import Table

from kacim.config.named_sources import DEMO_NOTICE
from kacim.plumbing.progress import PlainConsole, printable
from kacim.report.audit import LIMITS, AuditReport
from kacim.report.grids import Grid, main_grids
from kacim.report.summary import Summary


def _line(console: Console, text: str, style: str | None = None) -> None:
    console.print(printable(text), style=style, soft_wrap=not console.is_terminal)


def print_grids(grids: Iterable[Grid]) -> Console:
    console = PlainConsole()
    if not console.is_terminal:
        console.width = 200  # a log has no width to fit
    for grid in grids:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for position, title in enumerate(grid.header):
            table.add_column(
                printable(title), justify="left" if position < grid.text_columns else "right", overflow="fold"
            )
        for row in grid.rows:
            table.add_row(*map(printable, row))
        _line(console, "\n" + grid.caption)
        console.print(table)
    console.print()
    return console


def print_audit(audit: AuditReport, before: Iterable[Grid] = ()) -> Console:
    console = print_grids([*before, *([audit.grid()] if audit.audits else [])])
    if audit.audits:
        for sentence in (*audit.verdicts(), LIMITS + "\n"):
            _line(console, sentence)
    return console


def print_summary(summary: Summary) -> None:
    audit = AuditReport(summary.audits, list(summary.data.classes))
    line = partial(_line, print_audit(audit, main_grids(summary)))
    for warning in summary.warnings:
        line(f"Warning: {warning}", "yellow")
    if summary.data.demo:
        line(DEMO_NOTICE, "yellow")
    for comparison in summary.comparisons:
        line(comparison.verdict.sentence, "bold")
