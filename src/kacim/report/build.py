"""Writing everything that is derived from a results folder's runs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import chain

from matplotlib.figure import Figure

from kacim.audit.controls import Controls, rim_audits, stored_controls
from kacim.audit.pictures import Pictures
from kacim.audit.rim import OWN_COLUMN_NOTE
from kacim.audit.stored import audits
from kacim.config.arms import Run
from kacim.config.settings import RIM
from kacim.plumbing import atomic
from kacim.plumbing.checksums import FORMAT
from kacim.plumbing.errors import short_list
from kacim.plumbing.own_files import OwnFiles
from kacim.report.audit import AuditReport
from kacim.report.audit_files import subgroups_sheet, summary_sheet
from kacim.report.controls import leak_in, notes_on_the_rim
from kacim.report.figures.audit import audit_figures
from kacim.report.figures.confusion import confusion_figure
from kacim.report.figures.controls import control_figures
from kacim.report.figures.curves import calibration_figure, roc_figure, training_figure, validation_figure
from kacim.report.figures.gains import differences_figure, lambda_figure, with_lambda
from kacim.report.figures.gallery import gallery_figure
from kacim.report.figures.style import figure_style, save_figure
from kacim.report.latex import latex_tables
from kacim.report.opening import Opening
from kacim.report.page import render_page
from kacim.report.summary import Summary, summarize
from kacim.results.folder import FIGURE_NAMES, ResultsFolder
from kacim.results.gallery import is_whole, worst_mistakes
from kacim.results.metrics import CLASS_METRICS, METRICS
from kacim.results.records import RunRecord
from kacim.tables.spelling import column_key
from kacim.tables.writing import csv_text

# These fields of a run's record are columns of runs.csv only in a study that sets them.
_OPTIONAL_RUN_COLUMNS = ("left_out", "n_validation", "best_epoch")


def build_report(results: ResultsFolder) -> Summary:
    """Write runs.csv, classes.csv, summary.json, tables.tex, figures/, report.html and the audit's files."""
    while True:
        records = results.records()
        controls = stored_controls(results, records)
        summary = _write_report(results, records, controls)
        # Another process may have added a run meanwhile, and its newer report must not be lost under this one.
        if results.records() == records and stored_controls(results, records) == controls:
            return summary


def _write_report(results: ResultsFolder, records: Sequence[RunRecord], controls: Mapping[Run, Controls]) -> Summary:
    """Write the report of those runs, and return its summary with the audits."""
    own_files = results.own_files()
    complete_records = [results.with_all_metrics(record) for record in records]
    run_audits, unaudited_runs = audits(results, records)
    summary = replace(summarize(results, complete_records), leak=leak_in(controls, complete_records))
    if any(column_key(audit.attribute) == RIM for audit in run_audits):
        summary.notes.append(OWN_COLUMN_NOTE)
    else:
        run_audits += rim_audits(controls)
        summary.notes.extend(notes_on_the_rim(controls))

    audit = AuditReport(run_audits, results.classes)
    if summary.leak:
        summary.warnings.insert(0, summary.leak.warning)
    if audit.rim and audit.rim.is_a_concern:
        summary.warnings.insert(0, audit.verdict(audit.rim))
    if unaudited_runs:
        names = short_list(unaudited_runs, most=4, separator="; ")
        summary.warnings.append(f"The audit lacks runs that test other images: {names}. Give --attributes again.")

    atomic.write_text(own_files.claim("runs.csv"), _runs_csv(results, complete_records, controls))
    atomic.write_text(own_files.claim("classes.csv"), _classes_csv(results, records))
    _write_audit_files(own_files, audit)
    summary_json = {"format": FORMAT, **asdict(summary), "audits": audit.verdicts()}
    atomic.write_json(own_files.claim("summary.json"), summary_json)
    atomic.write_text(own_files.claim("tables.tex"), latex_tables(summary, audit))

    pictures = control_figures(Pictures.of(results, controls), results.classes, with_rim=audit.rim is not None)
    pngs = _save_figures(chain(_figures(summary, results, records), audit_figures(audit), pictures), own_files)
    page = render_page("report.html", pngs, summary=summary, audit=audit, opening=Opening.of(summary, audit))
    atomic.write_text(own_files.claim("report.html"), page)
    return replace(summary, audits=run_audits)


def _runs_csv(results: ResultsFolder, records: Sequence[RunRecord], controls: Mapping[Run, Controls]) -> str:
    """Return runs.csv, which has a row for each run, finished or not."""
    metrics = _metrics_of_study(results)
    optional_columns = [name for name in _OPTIONAL_RUN_COLUMNS if any(getattr(record, name) for record in records)]
    header = ["arm", "regularizer", "lambda", "seed", "status", "folder", "n_train", "n_test"]
    header += [*metrics, *optional_columns, "n_leaked", "auroc_unleaked"]

    rows = []
    for record in records:
        run = record.run
        row = [run.arm.name, run.arm.regularizer, record.weight, run.seed, record.status, run.folder]
        row += [record.n_train, record.n_test]
        row += [record.metrics.get(name) for name in metrics]
        row += [getattr(record, name) for name in optional_columns]
        run_controls = controls.get(run, Controls())
        row += [None if run_controls.leaks is None else len(run_controls.leaks), run_controls.auroc_unleaked]
        rows.append(row)
    return csv_text(header, rows)


def _metrics_of_study(results: ResultsFolder) -> list[str]:
    """Return the names of the metrics that the study's classes and settings allow."""
    has_positive = len(results.classes) == 2
    has_nuisance = bool(results.study.settings.get("nuisance"))
    return [
        name
        for name, metric in METRICS.items()
        if (has_positive or not metric.needs_positive) and (has_nuisance or not metric.needs_nuisance)
    ]


def _classes_csv(results: ResultsFolder, records: Sequence[RunRecord]) -> str:
    """Return classes.csv, which has a row for each class of each run that has predictions."""
    rows = []
    for record in records:
        if not record.scored:
            continue
        scores_by_class = results.evaluation(record.run).by_class
        for name, confusion_row, scores in zip(results.classes, record.confusion, scores_by_class, strict=True):
            rows.append([record.run.arm.name, record.run.seed, name, sum(confusion_row), *scores.values()])
    return csv_text(["arm", "seed", "class", "n_test", *CLASS_METRICS], rows)


def _write_audit_files(own_files: OwnFiles, audit: AuditReport) -> None:
    """Write audit.csv and subgroups.csv, or remove them if the study no longer has an audit."""
    sheets = {"audit.csv": summary_sheet(audit.audits), "subgroups.csv": subgroups_sheet(audit.audits, audit.classes)}
    for name, sheet in sheets.items():
        if audit.audits:
            atomic.write_text(own_files.claim(name), sheet.text())
        else:
            own_files.remove(name)


def _figures(summary: Summary, results: ResultsFolder, records: Sequence[RunRecord]) -> Iterator[tuple[str, Figure]]:
    """Yield each figure that the study has the runs for, with its name. The audit's are not among them."""
    if summary.arms:
        yield "confusion", confusion_figure(summary)
        yield "training", training_figure(summary, results)
        yield "calibration", calibration_figure(summary, results)
    if summary.arms and any(record.by_epoch for record in records):
        yield "validation", validation_figure(summary, records)
    mistakes = {file: mistake for file, mistake in worst_mistakes(results, records).items() if is_whole(file)}
    if mistakes:
        yield "mistakes", gallery_figure(mistakes, results.classes)
    if "auroc" in summary.metrics:
        yield "roc", roc_figure(summary, results)
    if any(comparison.auroc_by_seed for comparison in summary.comparisons):
        yield "differences", differences_figure(summary)
    if len(with_lambda(summary)) > 1:
        yield "lambda", lambda_figure(summary)


def _save_figures(figures: Iterable[tuple[str, Figure]], own_files: OwnFiles) -> dict[str, bytes]:
    """Save each figure, remove those of an earlier report that this one lacks, and return the PNGs by name.

    `figures` must be lazy, so that each is made under the style.
    """
    with figure_style():
        pngs = {name: save_figure(figure, own_files, f"figures/{name}") for name, figure in figures}
    for name in set(FIGURE_NAMES) - pngs.keys():
        own_files.remove(f"figures/{name}.png")
        own_files.remove(f"figures/{name}.pdf")
    return pngs
