"""Reading a table of any model's scores, step by step, and saying how it was read."""

import shlex
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from kacim.audit.rim import Rim
from kacim.data.sources.columns import TRAINED_ON, holds_predictions
from kacim.plumbing.errors import UserError, short_list
from kacim.plumbing.notes import Notes
from kacim.score_tables.columns import Columns, read_columns
from kacim.score_tables.doubts import doubts_about_model
from kacim.score_tables.groups import read_groups
from kacim.score_tables.models import read_models
from kacim.score_tables.names import score_names
from kacim.score_tables.request import AuditRequest
from kacim.score_tables.rim import rim_of_table
from kacim.score_tables.truth import lacks_truth, read_truth
from kacim.scoring.predictions import POSITIVE, Predictions
from kacim.tables.attributes import MISSING, Attribute
from kacim.tables.reading import Table
from kacim.tables.spelling import is_missing, label_key, positive_by_its_word
from kacim.tables.typed import refuse_totals

_DECISIONS = {"true": 1, "false": 0, "yes": 1, "no": 0}


class ScoreTable(NamedTuple):
    """What a table of scores holds, as the audit takes it."""

    name: str  # of the file
    models: dict[str, Predictions]
    attributes: dict[str, Attribute | Rim]
    notes: Notes


def read_score_table(source: Path | pd.DataFrame, request: AuditRequest, cache_dir: str = "") -> ScoreTable:
    """Return the predictions in a file or a DataFrame. `cache_dir` keeps what is computed from the images."""
    notes = Notes()
    columns = read_columns(source, request, notes)
    if holds_predictions(columns.table.header) and columns.table.find("truth"):
        columns, request = _as_predict_wrote_it(columns, request, notes)
    true_cells = columns.about.column(columns.truth)
    names = score_names(columns.scores, sorted(map(label_key, {*true_cells, *request.positive})))
    labels = {label_key(cell) for cell in true_cells if not is_missing(cell)}
    scores = {name: _scores_in(columns, name, labels, request.decimal) for name in columns.scores}

    is_usable = _filled(columns.about, columns.truth, lacks_truth(true_cells, request, names), request, notes)
    for name, values in scores.items():
        is_usable &= _filled(columns.table, name, values.isna().to_numpy(), request, notes)
    if not is_usable.any():
        raise UserError(f"No row of {columns.table.path} has both a truth and every score. Give fewer --score columns.")
    columns = columns[is_usable]

    truth = read_truth(columns.truth, columns.about.column(columns.truth), request, names, notes)
    numbers = {}
    for name, values in scores.items():
        if values.dtype == object:  # a predicted class whose own rows were all left out is not the positive one
            values = values.map(_DECISIONS | truth.classes.index).fillna(0)
        numbers[name] = values.to_numpy(float, na_value=np.nan)[is_usable]
    refuse_totals(columns.table, numbers.values())
    models = read_models(numbers, names, truth, request, notes)

    attributes = {
        name: Attribute.checked(name, columns.about.values(name), truth.indices, columns.kinds[name])
        for name in columns.attributes
    }
    groups = read_groups(columns, request.groups, attributes, notes)
    notes.facts += [_describe_attribute(name, attribute) for name, attribute in attributes.items()]
    rim = rim_of_table(columns, truth, groups, request, cache_dir, notes) if request.image_root else {}

    rows = list(columns.table.frame.index)
    all_predictions = {}
    for name, model in models.items():
        predictions = Predictions(truth.indices, model.scores, model.threshold, truth.classes.names, rows, list(groups))
        notes.warnings += doubts_about_model("the model" if name == "model" else name, predictions)
        all_predictions[name] = predictions
    table_name = source.name if isinstance(source, Path) else "a DataFrame"
    return ScoreTable(table_name, all_predictions, attributes | rim, notes)


def _as_predict_wrote_it(columns: Columns, request: AuditRequest, notes: Notes) -> tuple[Columns, AuditRequest]:
    """Take a table of `kacim predict` without its training images. Of two classes, it has the positive one last."""
    table = columns.table
    if columns.truth == "label" and request.metadata is None:
        raise UserError(f"In {table.path}, `label` is the predicted class. Give --truth truth.")
    classes = [name.removeprefix("p_") for name in table.header if name.startswith("p_")]
    is_unclear = not request.positive and not positive_by_its_word(list(map(label_key, classes)))
    if len(classes) == len(columns.scores) == 2 and is_unclear:
        request = replace(request, positive=[classes[POSITIVE]])
    if not table.find(TRAINED_ON):
        return columns, request
    is_new = np.array([label_key(cell) != "true" for cell in table.column(TRAINED_ON)])
    if not is_new.any():
        raise UserError(f"The model was trained on every image in {table.path}. Predict new images.")
    notes.facts.append(f"Rows that are left out, as the model was trained on them: {np.count_nonzero(~is_new)}.")
    return columns[is_new], request


def _scores_in(columns: Columns, name: str, labels: Collection[str], decimal: str | None) -> pd.Series:
    """Return a column of scores, with a missing value where a cell holds none.

    It has numbers, or else the `label_key` of each word such as `True` or a predicted class.
    """
    numbers = columns.table.numbers(name, decimal).astype(float)
    if numbers.isna().all():
        words = [None if is_missing(cell) else label_key(cell) for cell in columns.table.column(name)]
        if set(words) <= {None, *_DECISIONS} or set(words) <= {None, *labels}:
            return pd.Series(words, dtype=object)
    # Of a model's columns for its classes, the logarithm of a probability of 0 is a score.
    return numbers.mask(np.isposinf(numbers) if len(columns.scores) > 1 else np.isinf(numbers))


def _filled(table: Table, name: str, is_lacking: np.ndarray, request: AuditRequest, notes: Notes) -> np.ndarray:
    """Return the mask of the rows that have a usable cell in a column. The others are refused, without --skip-bad."""
    if is_lacking.any():
        first = is_lacking.argmax()
        cell = table.column(name)[first]
        problem = (
            f"no usable {name} in {is_lacking.sum()} of {len(table)} rows. "
            f"The first is row {table.frame.index[first]}, which has {cell!r}."
        )
        if is_lacking.all():
            raise UserError(f"{table.path} has {problem} --truth must hold classes, and --score numbers.")
        if not request.skip_bad:
            remedy = "Fill them in, or leave them out with --skip-bad."
            if cell and name == table.find(request.truth):
                remedy += " If that is a class, name it in --keep-labels."
            raise UserError(f"{table.path} has {problem} {remedy}")
        notes.warnings.append(f"Rows were left out, as there is {problem}")
    return ~is_lacking


def _describe_attribute(name: str, attribute: Attribute) -> str:
    """Return the sentences that say how an attribute was read."""
    if attribute.names is not None:
        return f"The attribute {name} has {len(attribute.names)} classes: {short_list(attribute.names, 6)}."

    numbers = attribute.values[~np.isnan(attribute.values)]
    description = (
        f"The attribute {name} has {len(np.unique(numbers))} different numbers, from {numbers.min():g} to "
        f"{numbers.max():g}. They are cut at their quartiles for the AUROCs, and stay numbers for the test."
    )
    missing_count = len(attribute.values) - len(numbers)
    if missing_count:
        description += (
            f" The {missing_count} rows with no number are the subgroup {MISSING}, which the test leaves out."
        )
    if (numbers == numbers.round()).all():
        description += f" If they are codes, give --labels {shlex.quote(name)}."
    return description
