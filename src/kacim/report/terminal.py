"""Reports in a terminal, in the same order as on their pages."""

from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table

from kacim.audit.rim import COPIES_LIMITS, RIM_LIMITS
from kacim.audit.table import PredictionTable
from kacim.config.named_sources import DEMO_NOTICE
from kacim.plumbing.progress import PlainConsole, printable
from kacim.report.audit import LIMITS, AuditReport
from kacim.report.grids import Grid, main_grids
from kacim.report.opening import Opening
from kacim.report.summary import Summary

_LOG_WIDTH = 200  # A log file has no width to fit.


def print_summary(summary: Summary) -> None:
    """Print a study's answer, then its warnings, then its tables, and last the facts about its data."""
    console = _console()
    audit = AuditReport(summary.audits, list(summary.data.classes))
    opening = Opening.of(summary, audit)
    console.print()
    if summary.data.demo:
        _print_line(console, DEMO_NOTICE, "yellow")
    for sentence in (opening.score, *opening.comparisons):
        if sentence:
            _print_line(console, sentence, "bold")
    if opening.doubt in summary.warnings:
        _print_line(console, f"Warning: {opening.doubt}", "bold yellow")
    elif opening.doubt:
        _print_line(console, opening.doubt, "bold")
    _print_warnings(console, opening.other_warnings(summary))

    print_grids(main_grids(summary))
    if audit.audits:
        _print_audit_details(console, audit, opening.other_verdicts(summary, audit))
    if summary.leak:
        _print_line(console, f"copies.csv lists the copies. {COPIES_LIMITS}")
    for note in summary.notes:
        _print_line(console, note)


def print_table_audit(table: PredictionTable, audit: AuditReport, comparisons: Grid | None) -> None:
    """Print how a table of predictions was read, then the largest finding, and then the details."""
    console = _console()
    for sentence in table.reading:
        _print_line(console, sentence)
    _print_warnings(console, table.warnings)
    console.print()
    _print_line(console, audit.verdicts()[0], "bold")
    console.print()
    _print_audit_details(console, audit, audit.verdicts()[1:])
    if comparisons:
        _print_grid(console, comparisons)


def print_grids(grids: Iterable[Grid]) -> Console:
    """Print each table under its caption, and return the console that they were printed on."""
    console = _console()
    console.print()
    for grid in grids:
        _print_grid(console, grid)
    return console


def _print_audit_details(console: Console, audit: AuditReport, verdicts: Iterable[str]) -> None:
    """Print the audit's tables, those `verdicts` that the report has not opened with, and the audit's limits."""
    if not audit.is_one_quiet_line:
        for grid in audit.grids():
            _print_grid(console, grid)
    for verdict in verdicts:
        _print_line(console, verdict)
    _print_warnings(console, audit.warnings())
    if audit.columns:
        _print_line(console, LIMITS)
    if audit.rim and audit.rim.is_a_concern:
        _print_line(console, RIM_LIMITS)
    console.print()


def _console() -> Console:
    """Return a console on standard output."""
    console = PlainConsole()
    if not console.is_terminal:
        console.width = _LOG_WIDTH
    return console


def _print_grid(console: Console, grid: Grid) -> None:
    """Print a table's caption, the table and an empty line."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for position, title in enumerate(grid.header):
        holds_text = position < grid.text_columns
        table.add_column(printable(title), justify="left" if holds_text else "right", overflow="fold")
    for row in grid.rows:
        table.add_row(*map(printable, row))
    _print_line(console, grid.caption)
    console.print(table)
    console.print()


def _print_warnings(console: Console, warnings: Iterable[str]) -> None:
    """Print each warning on a line of its own."""
    for warning in warnings:
        _print_line(console, f"Warning: {warning}", "yellow")


def _print_line(console: Console, text: str, style: str | None = None) -> None:
    """Print text that may hold users' names. In a log it stays on one line, so that it can be searched for."""
    console.print(printable(text), style=style, soft_wrap=not console.is_terminal)
