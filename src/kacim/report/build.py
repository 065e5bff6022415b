"""Writing a study's report: its page, and everything else that shows its `Summary`."""

from typing import Any

from kacim.analysis.summary import Summary, is_current, summarize
from kacim.audit.sentences import verdicts
from kacim.plumbing import atomic
from kacim.plumbing.checksums import FORMAT
from kacim.report.figures.audit import audit_figures
from kacim.report.figures.confusion import confusion_figure
from kacim.report.figures.curves import calibration_figure, roc_figure, training_figure, validation_figure
from kacim.report.figures.gains import difference_figures, lambda_figure, with_lambda
from kacim.report.figures.gallery import gallery_figures
from kacim.report.latex import latex_tables
from kacim.report.opening import Opening
from kacim.report.page import Figures, page_html, write_page
from kacim.report.sheets import audit_sheets, classes_sheet, runs_sheet
from kacim.results.folder import ResultsFolder

# The parts of a summary that summary.json has as they are.
_JSON_FIELDS = (
    *("arms", "majority_class", "majority", "comparisons", "n_train", "n_test"),
    *("missing", "warnings", "notes", "environments", "leak"),
)


def build_report(results: ResultsFolder) -> Summary:
    """Write runs.csv, classes.csv, summary.json, tables.tex, figures/, both pages and the audit's files."""
    while True:
        summary = summarize(results)
        _write_report(results, summary)
        # Another process may have added a run meanwhile, and its newer report must not be lost under this one.
        if is_current(summary, results):
            return summary


def report_html(results: ResultsFolder, summary: Summary, opening: Opening) -> str:
    """Return the study's page alone, for the folder of the model that it scores."""
    context = {"summary": summary, "audit": summary.audit, "opening": opening, "study_folder": results.path.name}
    return page_html("report.html", _figures(summary, results), **context)


def _write_report(results: ResultsFolder, summary: Summary) -> None:
    folder = results.output
    audit = summary.audit
    sheets = {"runs.csv": runs_sheet(summary), "classes.csv": classes_sheet(summary, results), **audit_sheets(audit)}
    atomic.write_json(folder.claim("summary.json"), _summary_json(summary))
    folder.write("tables.tex", latex_tables(summary))
    figures = _figures(summary, results)
    pictures = gallery_figures(summary.gallery, results.classes, with_rim=audit.rim is not None)
    opening = Opening.of(summary)
    write_page(folder, "report.html", figures, sheets, pictures, summary=summary, audit=audit, opening=opening)


def _summary_json(summary: Summary) -> dict[str, Any]:
    study = summary.study
    content = {"format": FORMAT, "data": study.data, "settings": study.all_settings, "primary": study.primary}
    content |= {"design": study.design, "split_kind": study.split_kind, "audits": verdicts(summary.audit)}
    return content | {name: getattr(summary, name) for name in _JSON_FIELDS}


def _figures(summary: Summary, results: ResultsFolder) -> Figures:
    """Yield each figure that the study has the runs for."""
    if summary.arms:
        yield "confusion", confusion_figure(summary)
        yield "training", training_figure(summary, results)
        yield "calibration", calibration_figure(summary, results)
    if summary.arms and any(record.by_epoch for record in summary.records):
        yield "validation", validation_figure(summary, summary.records)
    if "auroc" in summary.metrics():
        yield "roc", roc_figure(summary, results)
    if len(with_lambda(summary)) > 1:
        yield "lambda", lambda_figure(summary)
    yield from difference_figures(summary)
    yield from audit_figures(summary.audit)
