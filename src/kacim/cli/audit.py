"""`kacim audit`: from a table of any model's predictions to the audit's page."""

import re
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from kacim.audit.figures import Audit, audit
from kacim.data.catalog import linked_groups
from kacim.data.classes import Classes, choose_classes
from kacim.errors import UserError, listing
from kacim.own_files import OwnFiles
from kacim.progress import printable, say
from kacim.report.audit import AuditReport
from kacim.report.build import write_page
from kacim.report.terminal import print_audit
from kacim.results.metrics import Predictions
from kacim.tables.attributes import Attribute
from kacim.tables.frames import TableColumns
from kacim.tables.metadata import GROUP_COLUMNS
from kacim.tables.reading import read_table
from kacim.tables.spelling import is_missing, label_key, spellings


def audit_table(args: Namespace) -> int:
    path, asked = Path(args.table), [args.truth, *args.score, *args.attributes]
    out = Path(args.out or f"results/{path.stem}-audit")
    if (out / "study.json").exists():
        raise UserError(f"{out} holds a study, whose report would be lost. Give another --out.")
    columns, table = TableColumns(path, asked, args.decimal), read_table(path, asked)
    scores = columns.read(columns.select(args.score))
    labels = table.column(args.truth)
    for label, row in zip(labels, table.row_numbers, strict=True):
        if is_missing(label):
            raise UserError(f"{path}, row {row} has no {args.truth}. Delete the row or fill it in.")
    classes = _classes(labels, args.positive, list(scores))
    truth = np.array([classes.index[label_key(label)] for label in labels])
    attributes = {name: Attribute.checked(name, table.column(name), truth) for name in columns.select(args.attributes)}
    group_column = args.groups or next(filter(table.find, GROUP_COLUMNS), None)
    groups = linked_groups([table.column(group_column)] if group_column else [], len(truth))
    models = _models(scores, classes, args.threshold)
    own = OwnFiles(out, ["report.html", "audit.csv", "subgroups.csv"], is_ours=False)

    found = [
        Audit(model, None, name, **audit(Predictions([], groups, truth, probabilities), attribute))
        for model, probabilities in models.items()
        for name, attribute in attributes.items()
    ]
    notes = [] if group_column else ["Each row is taken as independent. If rows repeat a patient, give --groups."]
    about = f"{len(truth)} rows" + f" in {len(set(groups))} groups of {group_column}" * bool(group_column)
    about += f"; {classes.positive} is positive." if classes.positive else "."
    write_page("audit.html", own, report := AuditReport(found, classes.names), name=path.name, about=about, notes=notes)
    for line in (about, *notes):
        say(line)
    print_audit(report)
    print(printable(f"Report: {out / 'report.html'}"))
    return 0


def _class_in(column: str, keys: Sequence[str]) -> str | None:
    """The class that a column's name ends in, as in `p_benign` or `prob1`."""
    named = [key for key in keys if re.search(rf"(^|[\W_]|\D(?=\d)){re.escape(key)}\W*$", label_key(column))]
    return max(named, key=len, default=None)


def _classes(labels: list[str], positive: Sequence[str], columns: list[str]) -> Classes:
    spelt = spellings(labels)
    named = [_class_in(column, list(spelt)) for column in columns]
    if len(columns) == 1 and named[0] and not named[0].isdigit() and not positive:
        positive = [spelt[named[0]]]
    classes = choose_classes(spelt, None, positive, is_ham10000=False)
    if classes.positive is None and not set(spelt) <= set(named):
        raise UserError(
            f"The truth has the classes {listing(map(repr, spelt.values()))}. Say with --positive which of them a high "
            f"score stands for, or give a score for each, in columns called like p_{next(iter(spelt.values()))}."
        )
    return classes


def _models(scores: pd.DataFrame, classes: Classes, threshold: float | None) -> dict[str, np.ndarray]:
    """Each model's scores, (n, classes), whose largest is its prediction."""
    for name, column in scores.items():
        if column.dtype.kind not in "iuf" or not np.isfinite(column).all():
            raise UserError(f"--score {name} must hold numbers, such as probabilities.")
    by_class = {_class_in(name, list(classes.index)): name for name in scores}
    if len(scores.columns) > 1 and set(classes.index) <= set(by_class):
        if len(scores.columns) > len(classes.index):
            raise UserError(
                f"--score has {len(scores.columns)} columns for {len(classes.index)} classes. Give one for each."
            )
        table = np.zeros((len(scores), len(classes.names)))
        for key, index in classes.index.items():
            table[:, index] += scores[by_class[key]]
        if len(classes.names) > 2:
            if threshold is not None:
                raise UserError("--threshold is for two classes. With more, the largest score is the prediction.")
            return {"model": table}
        as_given = np.allclose(table.sum(1), 1, atol=0.02)  # else they are logits
        scores = pd.DataFrame(
            {"model": table[:, 1] if as_given else (1 + np.tanh((table[:, 1] - table[:, 0]) / 2)) / 2}
        )
    elif len(scores.columns) > 1 and np.allclose(scores.sum(axis=1), 1, atol=0.02):
        raise UserError(
            f"The columns of --score sum to 1, but do not name the classes. Give only that of {classes.positive!r}."
        )
    if threshold is None and not ((scores >= 0) & (scores <= 1)).all(axis=None):
        raise UserError(
            "The scores are not probabilities. Give --threshold, above which one is positive: 0 for logits."
        )
    cut = 0.5 if threshold is None else threshold
    return {str(name): np.column_stack([np.full(len(own), cut), own]) for name, own in scores.items()}
