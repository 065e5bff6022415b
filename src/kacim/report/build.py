"""Writes everything that is derived from a results folder's runs."""

import base64
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure

from kacim.audit.stored import audits
from kacim.config.named_sources import DEMO_NOTICE
from kacim.plumbing import atomic
from kacim.plumbing.checksums import FORMAT
from kacim.plumbing.errors import short_list
from kacim.plumbing.own_files import OwnFiles
from kacim.report import grids
from kacim.report.audit import LIMITS, AuditReport
from kacim.report.figures.audit import audit_figure
from kacim.report.figures.confusion import confusion_figure
from kacim.report.figures.curves import calibration_figure, roc_figure, training_figure, validation_figure
from kacim.report.figures.gains import differences_figure, lambda_figure, with_lambda
from kacim.report.figures.gallery import gallery_figure
from kacim.report.figures.style import FIGURE_STYLE
from kacim.report.latex import latex_tables
from kacim.report.summary import Summary, summarize
from kacim.results.folder import FIGURE_NAMES, ResultsFolder
from kacim.results.gallery import is_whole, worst_mistakes
from kacim.results.metrics import CLASS_METRICS, METRICS
from kacim.results.records import RunRecord
from kacim.tables.writing import csv_text


def build_report(results: ResultsFolder) -> Summary:
    """Write runs.csv, classes.csv, summary.json, tables.tex, figures/, report.html and the audit's files."""
    own = results.own_files()
    while True:
        records = results.records()
        diagnosed = [_with_diagnostics(record, results) for record in records]
        audited, lacking = audits(results, records)
        audit, summary = AuditReport(audited, results.classes), summarize(results, diagnosed)
        if lacking:
            summary.warnings.append(
                f"The audit lacks runs that test other images: {short_list(lacking, 4, '; ')}. Give --attributes again."
            )
        atomic.write_text(own.claim("runs.csv"), _runs_csv(results, diagnosed))
        atomic.write_text(own.claim("classes.csv"), _classes_csv(results, records))
        atomic.write_json(own.claim("summary.json"), {"format": FORMAT, **asdict(summary), "audits": audit.verdicts()})
        atomic.write_text(own.claim("tables.tex"), latex_tables(summary, audit))
        write_page("report.html", own, audit, _figures(summary, results, records), summary=summary)
        # Another process may have added a run meanwhile, and its newer report must not be lost under this one.
        if results.records() == records:
            return replace(summary, audits=audited)


def _with_diagnostics(record: RunRecord, results: ResultsFolder) -> RunRecord:
    if not record.scored:
        return record
    return replace(record, metrics=results.evaluation(record.run).scores | record.metrics)


def _runs_csv(results: ResultsFolder, records: Sequence[RunRecord]) -> str:
    metrics = [name for name, metric in METRICS.items() if len(results.classes) == 2 or not metric.needs_positive]
    metrics = [name for name in metrics if results.study.settings.get("nuisance") or not METRICS[name].needs_nuisance]
    more = [name for name in ("left_out", "n_validation", "best_epoch") if any(getattr(r, name) for r in records)]
    header = ["arm", "regularizer", "lambda", "seed", "status", "folder", "n_train", "n_test", *metrics, *more]
    rows = (
        [r.run.arm.name, r.run.arm.regularizer, r.weight, r.run.seed, r.status, r.run.folder, r.n_train, r.n_test]
        + [r.metrics.get(name) for name in metrics]
        + [getattr(r, name) for name in more]
        for r in records
    )
    return csv_text(header, rows)


def _classes_csv(results: ResultsFolder, records: Sequence[RunRecord]) -> str:
    rows = (
        [record.run.arm.name, record.run.seed, name, sum(counts), *found.values()]
        for record in records
        if record.scored
        for name, counts, found in zip(
            results.classes, record.confusion, results.evaluation(record.run).by_class, strict=True
        )
    )
    return csv_text(["arm", "seed", "class", "n_test", *CLASS_METRICS], rows)


def _figures(summary: Summary, results: ResultsFolder, records: Sequence[RunRecord]) -> Iterator[tuple[str, Figure]]:
    if summary.arms:
        yield "confusion", confusion_figure(summary)
        yield "training", training_figure(summary, results)
        yield "calibration", calibration_figure(summary, results)
    if summary.arms and any(record.by_epoch for record in records):
        yield "validation", validation_figure(summary, records)
    if mistakes := {file: each for file, each in worst_mistakes(results, records).items() if is_whole(file)}:
        yield "mistakes", gallery_figure(mistakes, results.classes)
    if "auroc" in summary.metrics:
        yield "roc", roc_figure(summary, results)
    if any(comparison.auroc_by_seed for comparison in summary.comparisons):
        yield "differences", differences_figure(summary)
    if len(with_lambda(summary)) > 1:
        yield "lambda", lambda_figure(summary)


def _save_figures(figures: Iterable[tuple[str, Figure]], own: OwnFiles) -> dict[str, str]:
    """Save each figure as PNG and PDF, and return the PNGs in base64."""
    encoded = {}
    with matplotlib.rc_context(FIGURE_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Glyph .* missing")  # the page's tables have such names in full
        for name, figure in figures:
            with atomic.new_file(own.claim(f"figures/{name}.png")) as draft:
                figure.savefig(draft, format="png", dpi=150)
                encoded[name] = base64.b64encode(draft.read_bytes()).decode()
            figure.set_layout_engine(None)  # it is laid out now
            with atomic.new_file(own.claim(f"figures/{name}.pdf")) as draft:
                figure.savefig(draft, format="pdf", metadata={"CreationDate": None})
    for name in set(FIGURE_NAMES) - encoded.keys():
        for suffix in ("png", "pdf"):
            own.remove(f"figures/{name}.{suffix}")  # of runs that are gone
    return encoded


def write_page(
    template: str, own: OwnFiles, audit: AuditReport, figures: Iterable[tuple[str, Figure]] = (), **about: Any
) -> None:
    """report.html from that template, with its figures and the audit's files."""

    def with_audit() -> Iterator[tuple[str, Figure]]:
        yield from figures
        if figure := audit_figure(audit):
            yield "audit", figure

    for name, text in audit.files().items():
        atomic.write_text(own.claim(name), text) if audit.audits else own.remove(name)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("kacim.report"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    about |= {"figures": _save_figures(with_audit(), own), "audit": audit, "grids": grids}
    page = environment.get_template(template).render(about, demo_notice=DEMO_NOTICE, audit_limits=LIMITS)
    atomic.write_text(own.claim("report.html"), page)
