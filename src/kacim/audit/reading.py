"""Reading a table of any model's predictions, and saying how it was read.

docs/reference/prediction-tables.md has the rules.
"""

import math
import shlex
from pathlib import Path

import numpy as np
import pandas as pd

from kacim.audit.columns import read_columns
from kacim.audit.groups import read_groups
from kacim.audit.rows import score_numbers, usable_rows
from kacim.audit.scores.models import SCORE_KINDS, read_models
from kacim.audit.scores.names import score_names
from kacim.audit.table import AuditRequest, Notes, PredictionTable
from kacim.audit.truth import read_truth
from kacim.plumbing.errors import UserError, short_list
from kacim.tables.attributes import MISSING, Attribute
from kacim.tables.frames import refuse_totals
from kacim.tables.spelling import label_key


def read_predictions(source: Path | pd.DataFrame, request: AuditRequest) -> PredictionTable:
    """Return the predictions in a file or a DataFrame, with the sentences that say how they were read."""
    _check_request(request)
    notes = Notes()
    columns, parsed_scores = usable_rows(read_columns(source, request, notes), request, notes)

    labels = {label_key(label) for label in {*columns.truth, *request.positive}}
    names = score_names(columns.scores, sorted(labels))
    truth = read_truth(columns.truth_column, columns.truth, request.positive, names, notes)
    scores = score_numbers(parsed_scores, truth)
    refuse_totals(columns.table, list(scores.values()))
    models = read_models(scores, names, truth, request, notes)
    attributes = {
        name: Attribute.checked(name, cells, truth.indices, as_labels=name in columns.label_attributes)
        for name, cells in columns.attributes.items()
    }
    groups = read_groups(columns, request.groups, attributes, notes)
    notes.reading += [_describe_attribute(name, attribute) for name, attribute in attributes.items()]

    return PredictionTable(
        name=source.name if isinstance(source, Path) else "a DataFrame",
        classes=truth.classes.names,
        truth=truth.indices,
        models=models,
        groups=groups,
        attributes=attributes,
        reading=notes.reading,
        warnings=notes.warnings,
        images=columns.images,
    )


def _check_request(request: AuditRequest) -> None:
    """Refuse flags that are wrong whatever the table holds."""
    if request.threshold is not None and not math.isfinite(request.threshold):
        raise UserError(f"--threshold must be a finite number, not {request.threshold}.")
    if request.score_kind not in (None, *SCORE_KINDS):
        raise UserError(f"--score-kind must be one of {short_list(SCORE_KINDS)}, not {request.score_kind!r}.")
    if request.decimal not in (None, ".", ","):
        raise UserError(f"--decimal must be a point or a comma, not {request.decimal!r}.")
    if not request.score:
        raise UserError("An audit needs at least one column for --score.")
    if not request.attributes and request.image_root is None:
        raise UserError("Say what to audit: columns with --attributes, or the images' rims with --image-root.")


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
