"""A comparison of results folders as a page, with its files."""

from kacim.analysis.comparison import FolderComparison
from kacim.report.figures.gains import difference_figures
from kacim.report.page import write_page
from kacim.report.sheets import comparisons_sheet
from kacim.results.outputs import OutputFolder


def write_comparison(folder: OutputFolder, comparison: FolderComparison) -> None:
    """Write the page, comparisons.csv and the figure of gains."""
    sheets = {"comparisons.csv": comparisons_sheet(comparison.rows())}
    write_page(folder, "comparison.html", difference_figures(comparison), sheets, comparison=comparison)
