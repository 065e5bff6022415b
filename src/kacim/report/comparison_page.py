"""A comparison of results folders as a page, as comparisons.csv, and in the terminal."""

from collections.abc import Iterator
from pathlib import Path

from kacim.audit.comparisons import ModelComparison
from kacim.config.named_sources import DEMO_NOTICE
from kacim.plumbing import atomic
from kacim.plumbing.errors import UserError
from kacim.plumbing.own_files import OwnFiles
from kacim.plumbing.progress import printable
from kacim.report.audit_files import comparisons_sheet
from kacim.report.comparison import FolderComparison
from kacim.report.figures.gains import differences_figure
from kacim.report.figures.style import figure_style, save_figure
from kacim.report.grids import comparison_grids, metrics_grid
from kacim.report.page import render_page
from kacim.report.terminal import print_grids

PAGE_FILE = "report.html"
_TABLE_FILE = "comparisons.csv"
_FIGURE = "figures/differences"
_FIGURE_FILES = (f"{_FIGURE}.png", f"{_FIGURE}.pdf")


def require_free(out: Path) -> None:
    """Refuse the folder of a study or of an audit. Its page is kacim's own too, so no mark would protect it."""
    if (out / "study.json").exists() or any(out.glob("runs/*/run.json")):
        raise UserError(f"{out} holds a study, whose report would be lost. Give another --out.")
    if (out / "audit.csv").exists():
        raise UserError(f"{out} holds an audit, whose report would be lost. Give another --out.")


def write_comparison(comparison: FolderComparison, out: Path) -> None:
    """Write the page, comparisons.csv and the figure of gains."""
    summary = comparison.summary
    own_files = OwnFiles(out, [PAGE_FILE, _TABLE_FILE, *_FIGURE_FILES], is_ours=False)
    atomic.write_text(own_files.claim(_TABLE_FILE), comparisons_sheet(list(_rows(comparison))).text())

    pngs = {}
    if any(arm_comparison.auroc_by_seed for arm_comparison in summary.comparisons):
        with figure_style():
            pngs["differences"] = save_figure(differences_figure(summary), own_files, _FIGURE)
    else:
        for name in _FIGURE_FILES:
            own_files.remove(name)  # of an earlier comparison
    page = render_page("comparison.html", pngs, comparison=comparison, summary=summary)
    atomic.write_text(own_files.claim(PAGE_FILE), page)


def _rows(comparison: FolderComparison) -> Iterator[ModelComparison]:
    """Yield a row of comparisons.csv for each arm's pooled AUROC, and with a nuisance one for its balanced AUROC."""
    summary = comparison.summary
    attribute_of_figure: dict[str, str | None] = {"auroc": None}
    if summary.primary != "auroc":
        attribute_of_figure[summary.primary] = str(summary.settings["nuisance"])
    for arm_comparison in summary.comparisons:
        for figure, attribute in attribute_of_figure.items():
            names = (arm_comparison.arm.name, comparison.baseline_name, attribute, figure)
            difference = arm_comparison.metrics.get(figure)
            if difference is None:
                yield ModelComparison(*names, difference=None, low=None, high=None, pvalue=None)
                continue
            low, high = difference.corrected_interval or difference.plain_interval or (None, None)
            yield ModelComparison(*names, difference.mean, low, high, difference.wilcoxon_p)


def print_comparison(comparison: FolderComparison) -> None:
    """Print the verdicts, then the warnings, and then the tables, as the page has them."""
    summary = comparison.summary
    if summary.data.demo:
        print(DEMO_NOTICE)
    for arm_comparison in summary.comparisons:
        print(printable(arm_comparison.verdict.sentence))
    for warning in summary.warnings:
        print(printable(f"Warning: {warning}"))

    grids = [metrics_grid(summary), *comparison_grids(summary)]
    if comparison.settings:
        grids.insert(0, comparison.settings)
    else:
        print("The folders differ in no setting.")
    print_grids(grids)
