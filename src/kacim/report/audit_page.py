"""The audit of a table of predictions: as a page, as files, as frames and in the terminal."""

from collections.abc import Mapping

import pandas as pd

from kacim.audit.comparisons import ModelComparison, compare_models
from kacim.audit.findings import Audit, audit
from kacim.audit.rim import audit_rim, bins_of
from kacim.audit.table import PredictionTable, TableRim
from kacim.config.settings import RIM
from kacim.plumbing import atomic
from kacim.plumbing.own_files import OwnFiles
from kacim.report.audit import AuditReport, comparisons_grid
from kacim.report.audit_files import comparisons_sheet, subgroups_sheet, summary_sheet
from kacim.report.figures.audit import AUDIT_FIGURES, audit_figures
from kacim.report.figures.style import figure_style, png_of, save_figure
from kacim.report.page import render_page
from kacim.report.terminal import print_table_audit
from kacim.results.metrics import Predictions


class AuditPage:
    """Audits every model of a table on every attribute, and compares each model with the first."""

    FILES = (
        *("report.html", "audit.csv", "subgroups.csv", "comparisons.csv"),
        *(f"figures/{name}.{suffix}" for name in AUDIT_FIGURES for suffix in ("png", "pdf")),
    )

    def __init__(self, table: PredictionTable) -> None:
        self.table = table
        audits = []
        for model, scores in table.models.items():
            predictions = Predictions([], table.groups.tolist(), table.truth, scores)
            for name, attribute in table.attributes.items():
                audits.append(Audit(model, None, name, **audit(predictions, attribute)))
        if table.rim:
            audits += _rim_audits(table, table.rim)
        self.report = AuditReport(audits, table.classes)

        subgroups = {name: table.attributes[name].subgroups().indices for name in self.report.columns}
        comparisons = compare_models(table.truth, table.models, table.groups, subgroups)
        if table.rim:
            comparisons += _rim_comparisons(table, table.rim)
        self._comparisons_grid = comparisons_grid(comparisons) if comparisons else None
        self._sheets = {
            "audit.csv": summary_sheet(audits),
            "subgroups.csv": subgroups_sheet(audits, table.classes),
            "comparisons.csv": comparisons_sheet(comparisons),
        }

    @property
    def summary(self) -> pd.DataFrame:
        """Return audit.csv: a row for each model and attribute."""
        return self._sheets["audit.csv"].frame()

    @property
    def subgroups(self) -> pd.DataFrame:
        """Return subgroups.csv: a row for each model and each value of an attribute."""
        return self._sheets["subgroups.csv"].frame()

    @property
    def comparisons(self) -> pd.DataFrame:
        """Return comparisons.csv: a row for each later model and each figure. With one model it has no rows."""
        return self._sheets["comparisons.csv"].frame()

    def html(self) -> str:
        """Return the whole page, and write nothing."""
        with figure_style():
            pngs = {name: png_of(figure) for name, figure in audit_figures(self.report)}
        return self._page(pngs, has_files=False)

    def write(self, own_files: OwnFiles) -> None:
        """Write the page, its figures and the CSV files."""
        for name, sheet in self._sheets.items():
            atomic.write_text(own_files.claim(name), sheet.text())

        pngs = {}
        with figure_style():
            for name, figure in audit_figures(self.report):
                pngs[name] = save_figure(figure, own_files, f"figures/{name}")
        for name in set(AUDIT_FIGURES) - pngs.keys():  # an earlier audit may have drawn it
            own_files.remove(f"figures/{name}.png")
            own_files.remove(f"figures/{name}.pdf")
        atomic.write_text(own_files.claim("report.html"), self._page(pngs, has_files=True))

    def print(self) -> None:
        """Print how the table was read, and then the findings."""
        print_table_audit(self.table, self.report, self._comparisons_grid)

    def _page(self, pngs: Mapping[str, bytes], has_files: bool) -> str:
        """Return the page with those figures. It names the files beside it if it `has_files`."""
        return render_page(
            "audit.html",
            pngs,
            predictions=self.table,
            audit=self.report,
            comparisons=self._comparisons_grid,
            has_files=has_files,
        )


def _rim_audits(table: PredictionTable, rim: TableRim) -> list[Audit]:
    """Return each model's audit of the rim, on the rows whose images were found."""
    left_out = len(table.truth) - len(rim.rows)
    audits = []
    for model, scores in table.models.items():
        predictions = Predictions([], rim.groups.tolist(), table.truth[rim.rows], scores[rim.rows])
        audits.append(Audit(model, None, RIM, **audit_rim(predictions, rim.scores, table.classes, left_out)))
    return audits


def _rim_comparisons(table: PredictionTable, rim: TableRim) -> list[ModelComparison]:
    """Return the models' differences among images whose rims score alike."""
    models = {model: scores[rim.rows] for model, scores in table.models.items()}
    comparisons = compare_models(table.truth[rim.rows], models, rim.groups, {RIM: bins_of(rim.scores)})
    return [comparison for comparison in comparisons if comparison.attribute == RIM]
