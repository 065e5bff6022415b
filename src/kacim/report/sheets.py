"""The CSV files of studies, audits and comparisons. Python users also get an audit's as frames."""

from collections.abc import Iterable
from dataclasses import astuple, fields
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kacim.analysis.controls import Controls
from kacim.analysis.summary import Summary
from kacim.audit.conclusions import Audit, Conclusion, ModelComparison, Subject
from kacim.audit.figures import RATES, Figures
from kacim.results.folder import ResultsFolder
from kacim.scoring.metrics import CLASS_METRICS, METRICS

# These fields of a run's record are columns of runs.csv only in a study that sets them.
_OPTIONAL_RUN_COLUMNS = ("left_out", "n_validation", "best_epoch")


class Sheet(NamedTuple):
    """The content of one CSV file, with None for an empty cell."""

    header: list[str]
    rows: list[list[Any]]

    def frame(self) -> pd.DataFrame:
        """Return the same as a frame, with NaN for an empty cell."""
        rows = [[np.nan if cell is None else cell for cell in row] for row in self.rows]
        return pd.DataFrame(rows, columns=self.header)


def runs_sheet(summary: Summary) -> Sheet:
    """Return runs.csv, which has a row for each run, finished or not."""
    study = summary.study
    metrics = [
        name
        for name, metric in METRICS.items()
        if (len(study.data.classes) == 2 or not metric.needs_positive)
        and (study.settings.nuisance or not metric.needs_nuisance)
    ]
    optional = [name for name in _OPTIONAL_RUN_COLUMNS if any(getattr(record, name) for record in summary.records)]
    header = ["arm", "regularizer", "lambda", "seed", "status", "folder", "n_train", "n_test"]
    rows = []
    for record in summary.records:
        run = record.run
        controls = summary.controls.get(run, Controls())
        row = [run.arm.name, run.arm.regularizer, record.weight, run.seed, record.status, run.folder]
        row += [record.n_train, record.n_test, *map(record.metrics.get, metrics)]
        row += [getattr(record, name) for name in optional]
        rows.append([*row, None if controls.leaks is None else len(controls.leaks), controls.auroc_unleaked])
    return Sheet([*header, *metrics, *optional, "n_leaked", "auroc_unleaked"], rows)


def classes_sheet(summary: Summary, results: ResultsFolder) -> Sheet:
    """Return classes.csv, which has a row for each class of each run that has predictions."""
    rows = []
    for record in summary.records:
        if record.scored:
            scores_by_class = results.evaluation(record.run).by_class
            for name, counts, scores in zip(results.classes, record.confusion, scores_by_class, strict=True):
                rows.append([record.run.arm.name, record.run.seed, name, sum(counts), *scores.values()])
    return Sheet(["arm", "seed", "class", "n_test", *CLASS_METRICS], rows)


def audit_sheet(audit: Audit) -> Sheet:
    """Return audit.csv, which has a row for each model or run, and each attribute."""
    rows = []
    for subject, part in audit.parts.items():
        alone = Conclusion(subject.arm, subject.attribute, [part])
        rows.append([*subject, *astuple(part.figures), alone.fewest_effective_images, alone.finding.value, part.reason])
    figure_names = [field.name for field in fields(Figures)]
    return Sheet([*Subject._fields, *figure_names, "n_effective", "finding", "reason"], rows)


def audit_classes_sheet(audit: Audit) -> Sheet:
    """Return audit_classes.csv, which has those AUROCs for each class. With two classes it has no rows."""
    names = [field.name for field in fields(Figures) if field.name.startswith("auroc")]
    rows = [
        [*subject, audit.classes[of_class.label], *(getattr(of_class.figures, name) for name in names)]
        for subject, part in audit.parts.items()
        for of_class in part.by_class
        if of_class.label is not None
    ]
    return Sheet([*Subject._fields, "class", *names], rows)


def audit_sheets(audit: Audit) -> dict[str, Sheet | None]:
    """Return the files of an audit by their names, with None for one that it does not have."""
    by_class = audit_classes_sheet(audit)
    return {
        "audit.csv": audit_sheet(audit) if audit.parts else None,
        "subgroups.csv": subgroups_sheet(audit) if audit.parts else None,
        "audit_classes.csv": by_class if by_class.rows else None,
    }


def subgroups_sheet(audit: Audit) -> Sheet:
    """Return subgroups.csv, which has a row for each subgroup of each of those."""
    header = [*Subject._fields, "value", "n", "groups"]
    header += [f"n_{name}" for name in audit.classes]
    header += [name + end for name in RATES for end in ("", "_low", "_high")]
    rows = []
    for subject, part in audit.parts.items():
        for subgroup in part.subgroups:
            rates = [number for rate in subgroup.rates for number in rate or (None, None, None)]
            rows.append([*subject, subgroup.value, sum(subgroup.counts), subgroup.groups, *subgroup.counts, *rates])
    return Sheet(header, rows)


def comparisons_sheet(comparisons: Iterable[ModelComparison]) -> Sheet:
    """Return comparisons.csv, which has a row for each model against the first, and each figure."""
    rows = [[*names, *difference] for *names, difference in comparisons]
    return Sheet([*ModelComparison._fields, "low", "high", "pvalue"], rows)
