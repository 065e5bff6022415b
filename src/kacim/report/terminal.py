"""Reports in a terminal, in the same order as on their pages."""

from collections.abc import Iterable

from rich import box
from rich.table import Table

from kacim.analysis.comparison import FolderComparison
from kacim.analysis.summary import Summary
from kacim.audit.conclusions import Audit
from kacim.audit.sentences import COPIES_LIMITS, LIMITS, RIM_LIMITS, verdicts, warnings_on_balance
from kacim.config.named_sources import DEMO_NOTICE
from kacim.plumbing.notes import Notes
from kacim.plumbing.progress import PlainConsole, printable
from kacim.report import audit_grids, grids
from kacim.report.opening import Opening

_LOG_WIDTH = 200  # A log file has no width to fit.


def print_summary(summary: Summary) -> None:
    """Print a study's answer, then its warnings, then its tables, and last the facts about its data."""
    opening = Opening.of(summary)
    print_opening(summary, opening)
    print_grids(grids.main_grids(summary))
    if summary.audit.parts:
        _print_audit_details(summary.audit, opening.other_verdicts)
    if summary.leak:
        print_lines([f"copies.csv lists the copies. {COPIES_LIMITS}"])
    print_lines(summary.notes)


def print_opening(summary: Summary, opening: Opening) -> None:
    """Print a study's answer and its warnings."""
    print_lines([""])
    if summary.study.data.demo:
        print_lines([DEMO_NOTICE], "yellow")
    for text, is_warning, _ in opening.sentences:
        print_lines([f"Warning: {text}" if is_warning else text], "bold yellow" if is_warning else "bold")
    _print_warnings(opening.other_warnings)


def print_audit(audit: Audit, notes: Notes) -> None:
    """Print how a table of scores was read, then the largest finding, and then the details."""
    largest, *others = verdicts(audit)
    print_lines(notes.facts)
    _print_warnings(notes.warnings)
    print_lines(["", largest], "bold")
    _print_audit_details(audit, others)
    print_grids(audit_grids.comparison_grids(audit))


def print_comparison(comparison: FolderComparison) -> None:
    """Print the verdicts, then the warnings, and then the tables."""
    if comparison.study.data.demo:
        print_lines([DEMO_NOTICE], "yellow")
    print_lines([arm_comparison.verdict.sentence for arm_comparison in comparison.comparisons], "bold")
    _print_warnings(comparison.warnings)
    if comparison.settings:
        print_grids([grids.settings_grid(comparison)])
    else:
        print_lines(["The folders differ in no setting."])
    print_grids([grids.metrics_grid(comparison), *grids.comparison_grids(comparison)])


def _print_audit_details(audit: Audit, other_verdicts: Iterable[str]) -> None:
    """Print the audit's tables, the verdicts that the report has not opened with, and the audit's limits."""
    if not audit.is_one_quiet_line:
        print_grids(audit_grids.finding_grids(audit))
    print_lines(["", *other_verdicts])
    _print_warnings(warnings_on_balance(audit))
    if audit.columns:
        print_lines([LIMITS])
    if audit.rim and audit.rim.is_a_concern:
        print_lines([RIM_LIMITS])


def print_grids(tables: Iterable[grids.Grid]) -> None:
    """Print each table under an empty line and its caption."""
    for grid in tables:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for position, title in enumerate(grid.header):
            holds_text = position < grid.text_columns
            table.add_column(printable(title), justify="left" if holds_text else "right", overflow="fold")
        for row in grid.rows:
            table.add_row(*map(printable, row))
        print_lines(["", grid.caption])
        _console().print(table)


def _print_warnings(warnings: Iterable[str]) -> None:
    print_lines([f"Warning: {warning}" for warning in warnings], "yellow")


def print_lines(lines: Iterable[str], style: str | None = None) -> None:
    """Print text that may hold users' names. In a log each line stays whole, so that it can be searched for."""
    console = _console()
    for line in lines:
        console.print(printable(line), style=style, soft_wrap=not console.is_terminal)


def _console() -> PlainConsole:
    """Return a console on standard output."""
    console = PlainConsole()
    if not console.is_terminal:
        console.width = _LOG_WIDTH
    return console
