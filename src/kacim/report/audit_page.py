"""The audit of a table of scores as a page, with its files."""

from kacim.audit.conclusions import Audit
from kacim.plumbing.notes import Notes
from kacim.report.figures.audit import audit_figures
from kacim.report.page import page_html, write_page
from kacim.report.sheets import audit_sheets, comparisons_sheet
from kacim.results.outputs import OutputFolder


def write_audit(folder: OutputFolder, audit: Audit, table_name: str, notes: Notes) -> None:
    """Write the page, its figures and the CSV files. `notes` say how the table was read."""
    sheets = audit_sheets(audit) | {"comparisons.csv": comparisons_sheet(audit.comparisons)}
    write_page(folder, "audit.html", audit_figures(audit), sheets, audit=audit, table_name=table_name, notes=notes)


def audit_html(audit: Audit, table_name: str, notes: Notes) -> str:
    """Return the page, and write nothing."""
    return page_html("audit.html", audit_figures(audit), audit=audit, table_name=table_name, notes=notes)
