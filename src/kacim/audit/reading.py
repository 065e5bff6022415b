"""Reading a table of any model's predictions."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from kacim.audit.table import PredictionTable
from kacim.data.classes import Classes, choose_classes
from kacim.plumbing.errors import UserError, short_list
from kacim.tables.attributes import Attribute
from kacim.tables.frames import TableColumns
from kacim.tables.groups import linked_groups
from kacim.tables.metadata import GROUP_COLUMNS
from kacim.tables.reading import read_table
from kacim.tables.spelling import is_missing, label_key, spellings


def read_predictions(
    path: Path,
    truth_column: str,
    score: Sequence[str],
    attribute_columns: Sequence[str],
    group_column: str | None,
    positive: Sequence[str],
    threshold: float | None,
    decimal: str | None,
) -> PredictionTable:
    asked = [truth_column, *score, *attribute_columns]
    columns, table = TableColumns(path, asked, decimal), read_table(path, asked)
    scores = columns.read(columns.select(score))
    labels = table.column(truth_column)
    for label, row in zip(labels, table.row_numbers, strict=True):
        if is_missing(label):
            raise UserError(f"{path}, row {row} has no {truth_column}. Delete the row or fill it in.")
    classes = _classes(labels, positive, list(scores))
    truth = np.array([classes.index[label_key(label)] for label in labels])
    attributes = {
        name: Attribute.checked(name, table.column(name), truth) for name in columns.select(attribute_columns)
    }
    group_column = group_column or next(filter(table.find, GROUP_COLUMNS), None)
    groups = linked_groups([table.column(group_column)] if group_column else [], len(truth))
    models = _models(scores, classes, threshold)
    notes = [] if group_column else ["Each row is taken as independent. If rows repeat a patient, give --groups."]
    about = f"{len(truth)} rows" + f" in {len(set(groups))} groups of {group_column}" * bool(group_column)
    about += f"; {classes.positive} is positive." if classes.positive else "."
    return PredictionTable(path.name, classes.names, truth, models, np.array(groups), attributes, [about], notes)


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
            f"The truth has the classes {short_list(map(repr, spelt.values()))}. "
            "Say with --positive which of them a high "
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
