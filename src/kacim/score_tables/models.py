"""Which columns of scores make one model, and which are models of their own.

`_RULES` lists the ways in which several columns may be one model's. The first that applies gives their scale, and if
none does, each column is a model. Where two readings are possible, a rule refuses and names the flag.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import logit, logsumexp

from kacim.plumbing.errors import UserError, short_list
from kacim.plumbing.notes import Notes
from kacim.score_tables import scales
from kacim.score_tables.doubts import may_be_confidence, ranks_well, runs_backwards
from kacim.score_tables.names import ScoreName, by_label, families, model_name, name_every_class
from kacim.score_tables.request import SEPARATE_MODELS, AuditRequest
from kacim.score_tables.scales import Scale, are_probabilities
from kacim.score_tables.truth import Truth
from kacim.scoring.predictions import POSITIVE

_DEFAULT_THRESHOLD = 0.5


class Model(NamedTuple):
    """One model's scores and threshold, as `Predictions` takes them, and a sentence on how they were read."""

    scores: np.ndarray
    threshold: float | None
    description: str


@dataclass(frozen=True)
class _Columns:
    """Some columns of scores, with all that tells what they are."""

    names: Sequence[ScoreName]
    numbers: Mapping[str, np.ndarray]  # (n,) for each of the table's columns of scores
    truth: Truth
    request: AuditRequest
    notes: Notes

    @cached_property
    def values(self) -> np.ndarray:
        """The numbers in these columns, (n, columns)."""
        return np.column_stack([self.numbers[name.column] for name in self.names])

    @property
    def name_every_class(self) -> bool:
        return name_every_class(self.names, self.truth.labels)

    def __str__(self) -> str:
        return short_list(name.column for name in self.names)


def read_models(
    numbers: Mapping[str, np.ndarray], names: Sequence[ScoreName], truth: Truth, request: AuditRequest, notes: Notes
) -> dict[str, Model]:
    """Return each model by its name, and note how it was read."""
    if request.score_kind in scales.SCALES and len(names) == 1:
        raise UserError(
            f"--score-kind {request.score_kind} is for a column for each class. A single column stays on its own "
            "scale: leave out that flag, and give --threshold."
        )
    every_column = _Columns(names, numbers, truth, request, notes)
    are_one_set = _sum_to_one(every_column) or (len(names) == len(truth.labels) and every_column.name_every_class)
    column_sets = [names] if are_one_set or request.score_kind == SEPARATE_MODELS else families(names)

    models: dict[str, Model] = {}
    for set_names in column_sets:
        columns = replace(every_column, names=set_names)
        may_be_one_model = len(set_names) > 1 and request.score_kind != SEPARATE_MODELS
        scale = next(filter(None, (rule(columns) for rule in _RULES)), None) if may_be_one_model else None
        if scale is None:
            models |= {name.column: _model_of_column(name, columns) for name in set_names}
            continue
        title = model_name(set_names) if len(column_sets) > 1 else "model"
        while title in (*models, *numbers):
            title += "'"
        models[title] = _model_of_classes(columns, scale)

    for title, model in models.items():
        if not np.isfinite(model.scores).all():
            raise UserError(f"The scores of {title} have an infinite value. Write a large number in its place.")
        notes.facts.append(f"{'The model' if len(models) == 1 else f'Model {title}'}: {model.description}")
    return models


# The rules


def _as_stated(columns: _Columns) -> Scale | None:
    """--score-kind names the scale. Logarithms and votes pass for logits."""
    evident = _sum_to_one(columns)
    if evident and evident.kind == columns.request.score_kind:
        return evident
    return scales.SCALES.get(columns.request.score_kind or "")


def _sum_to_one(columns: _Columns) -> Scale | None:
    """The rows sum to 1 as probabilities, percentages, their logarithms or votes."""
    return scales.scale_that_sums_to_one(columns.values)


def _logits(columns: _Columns) -> Scale | None:
    """They name every class, and are not all within 0 to 1."""
    if not columns.name_every_class or are_probabilities(columns.values) or _numbers_count_models(columns):
        return None
    if scales.may_be_percentages(columns.values):
        raise UserError(
            f"{columns} lie within 0 to 100 but do not sum to 100. Say what they are, with --score-kind percentages "
            "or --score-kind logits."
        )
    return scales.LOGITS


def _sigmoids(columns: _Columns) -> Scale | None:
    """They lie within 0 to 1, and spell out each of three or more classes."""
    spell_classes = columns.name_every_class and not all(name.is_numbered for name in by_label(columns.names).values())
    return scales.PROBABILITIES if spell_classes and len(columns.truth.classes.names) > 2 else None


def _positive_classes(columns: _Columns) -> Scale | None:
    """There is one for each of several positive classes, and no other. Their sum is the score."""
    positive_labels = columns.truth.positive_labels
    if len(columns.names) != len(positive_labels) or by_label(columns.names).keys() != positive_labels:
        return None
    if all(name.counts_models for name in columns.names):
        return None
    if not are_probabilities(columns.values):
        raise UserError(
            f"{columns} are named as the positive classes, but are no probabilities and can't be added up. Give the "
            "columns of all the classes as --score. If these are percentages, give --score-kind percentages, and if "
            "they are separate models, --score-kind models."
        )
    return scales.POSITIVE_SHARES


def _opposed_logits(columns: _Columns) -> None:
    """They run in opposite directions, as a model's classes do, but do not say whose they are. That is refused."""
    if columns.truth.classes.positive is None or are_probabilities(columns.values):
        return
    is_positive = columns.truth.indices == POSITIVE
    if all(any(runs_backwards(scores, side) for scores in columns.values.T) for side in (is_positive, ~is_positive)):
        raise UserError(
            f"{columns} look like one model's logits, but they do not name every class. Give --score-kind logits, with "
            "each named for its class or of two the positive one last. If they are separate models, give --score-kind "
            "models."
        )


_RULES = (_as_stated, _sum_to_one, _logits, _sigmoids, _positive_classes, _opposed_logits)


def _numbers_count_models(columns: _Columns) -> bool:
    """Return whether logits such as `seed0 seed1` are separate models, and not classes. A doubt is refused.

    A class's column is high in the rows of that class. Of two models' columns, both are high in the positive rows.
    """
    names = [name for label, name in by_label(columns.names).items() if label in columns.truth.labels]
    if not all(name.is_numbered for name in names):
        return False
    # Two columns settle the matter, and among many more one might run backwards by chance.
    samples = [(columns.numbers[name.column], columns.truth.keys == name.label) for name in names[:2]]
    behave_like_models = any(runs_backwards(scores, is_of_class) for scores, is_of_class in samples)
    behave_like_classes = all(runs_backwards(scores, ~is_of_class) for scores, is_of_class in samples)
    if behave_like_classes or behave_like_models == all(name.counts_models for name in names):
        return behave_like_models
    raise UserError(
        f"{columns} may be one model's logits for each class, or separate models. "
        "Say which, with --score-kind logits or --score-kind models."
    )


# One model with a column for each class


def _model_of_classes(columns: _Columns, scale: Scale) -> Model:
    """Return the model whose columns hold the scores of its classes on `scale`."""
    probabilities = scale.to_probabilities(columns.values)
    if scale is not scales.LOGITS and not are_probabilities(probabilities):
        raise UserError(f"{columns} are outside the range of {scale.description}. Check --score-kind.")
    _warn_of_oddities(columns, probabilities, scale)
    description = f"{columns} are its {scale.description}."
    threshold = columns.request.threshold
    # Where the softmax gives exactly 1, rows would tie. Their log-odds keep them apart, in the same order.
    logits = columns.values if scale is scales.LOGITS else np.log(probabilities.clip(min=np.finfo(float).tiny))
    certain_rows = logits[(probabilities == 1).any(axis=1)]
    is_softmax = scale is scales.LOGITS or np.allclose(probabilities.sum(axis=1), 1)
    distinct_certainties = len(np.unique(np.sort(certain_rows, axis=1), axis=0))  # whichever class is certain
    takes_log_odds = is_softmax and distinct_certainties > 1

    def score_of(names: Sequence[ScoreName]) -> np.ndarray:
        is_named = np.array([name in names for name in columns.names])
        if takes_log_odds:
            return np.asarray(logsumexp(logits[:, is_named], 1) - logsumexp(logits[:, ~is_named], 1))
        return np.asarray(probabilities[:, is_named].sum(axis=1))

    if len(columns.truth.classes.names) > 2:
        if threshold is not None:
            raise UserError("--threshold is for two classes. With more, the largest score is the prediction.")
        scores = np.column_stack([score_of([name]) for name in _name_of_every_class(columns)])
        return Model(scores, None, f"{description} The largest is its prediction.")

    if threshold is not None and not 0 < threshold < 1:
        raise UserError(
            f"{columns} are turned into a probability, so --threshold must lie strictly between 0 and 1, and "
            f"{threshold:g} does not. Leave it out for {_DEFAULT_THRESHOLD}."
        )
    threshold = threshold or _DEFAULT_THRESHOLD
    positive_names = _positive_names(columns, scale)
    summed = " + ".join(name.column for name in positive_names)
    description += f" Its score is the probability from {summed}, and is positive above {threshold:g}."
    return _binary_model(score_of(positive_names), logit(threshold) if takes_log_odds else threshold, description)


def _name_of_every_class(columns: _Columns) -> list[ScoreName]:
    """Return the column of each class of the truth, in their order."""
    name_of = by_label(columns.names)
    lacking = [spelling for label, spelling in columns.truth.labels.items() if label not in name_of]
    if lacking:
        raise UserError(
            f"{columns} are one model's, but none is named for {short_list(map(repr, lacking))}. Name a column for "
            f"each class, like p_{lacking[0]}, or give one class as --positive and only its column as --score."
        )
    return [name_of[label] for label in columns.truth.labels]


def _positive_names(columns: _Columns, scale: Scale) -> list[ScoreName]:
    """Return those of a model's columns whose probabilities add up to that of the positive class."""
    truth = columns.truth
    if truth.classes.positive is None:
        return _name_of_every_class(columns)[1:]
    name_of = by_label(columns.names)
    unnamed = [name for name in columns.names if name not in name_of.values()]
    # With the classes 0 and 1, `p1 p2` count from 1, and p1 is not the column of class 1.
    may_count_from_one = unnamed and not columns.name_every_class and any(name.is_numbered for name in columns.names)
    if truth.positive_labels <= name_of.keys() and not may_count_from_one:
        return [name_of[label] for label in sorted(truth.positive_labels)]
    if name_of.keys() == truth.negative_labels and len(unnamed) == 1:
        return unnamed

    remedy = "Name each for its class, or give only that column as --score."
    if len(columns.names) == 2 and not any(name.spells_a_class for name in columns.names):
        if columns.request.score_kind:
            return [columns.names[-1]]
        remedy = f"Give that column last, with --score-kind {scale.kind}."
    raise UserError(
        f"{columns} are one model's, but their names do not show which is for {truth.classes.positive!r}. {remedy}"
    )


def _warn_of_oddities(columns: _Columns, probabilities: np.ndarray, scale: Scale) -> None:
    """Warn of rows that do not sum to 1, and of classes on one side only."""
    warnings = columns.notes.warnings
    if scale is scales.POSITIVE_SHARES:
        if probabilities.sum(axis=1).max() > 1 + scales.SUM_TOLERANCE:
            raise UserError(
                f"The sum of {columns} passes 1. If they are separate models, give --score-kind models. If they are "
                "one model's, give --score-kind probabilities to have them added up."
            )
        return

    if odd_rows := np.count_nonzero(~scales.sums_to_one(probabilities)):
        warnings.append(
            f"In {odd_rows} of {len(probabilities)} rows, the probabilities from {columns} do not sum to 1. They are "
            "used as they are."
        )

    name_of = by_label(columns.names)
    if len(columns.names) == 2 and len(name_of) < 2:
        return  # one column is that of the positive class, and the other that of all the rest
    if unscored := [spelling for label, spelling in columns.truth.labels.items() if label not in name_of]:
        warnings.append(f"The model has no column for these classes: {short_list(unscored)}.")
    occurring = set(map(name_of.get, columns.truth.labels))
    if absent := [name.column for name in columns.names if name not in occurring]:
        warnings.append(f"No row has the class of {short_list(absent)}. The audit is of the classes that occur.")


# A model for each column


def _model_of_column(name: ScoreName, columns: _Columns) -> Model:
    """Return the model whose score is one column, on that column's scale."""
    truth = columns.truth
    if truth.classes.positive is None:
        raise UserError(
            f"The truth has the classes {short_list(map(repr, truth.labels.values()))}. Say with --positive which of "
            f"them a high score in {name.column} stands for. Or give only columns that are named for the classes, one "
            "for each, with --score-kind probabilities if they do not sum to 1."
        )
    scores = columns.numbers[name.column]
    is_probability = are_probabilities(scores)
    is_reversed = _is_for_the_negative_class(name, columns)
    extent = f"from {scores.min():.3g} to {scores.max():.3g}"
    threshold = columns.request.threshold
    if threshold is None:
        if not is_probability:
            raise UserError(
                f"The scores in {name.column} run {extent}, so they are not probabilities. Give --threshold, above "
                "which one is positive: 0 for logits, or 50 for percentages."
            )
        threshold = _DEFAULT_THRESHOLD
    negative, positive = truth.classes.names
    if may_be_confidence(scores, len(truth.labels)) and columns.request.score_kind != SEPARATE_MODELS:
        doubt = (
            f"{name.column} is never below {scores.min():.3g}, so it may be the confidence in the predicted class, "
            f"whichever that is. The audit needs the score of {positive} in every row."
        )
        if not ranks_well(scores, (truth.indices == POSITIVE) != is_reversed):
            raise UserError(f"{doubt} It ranks no better than chance. If it is that score, give --score-kind models.")
        columns.notes.warnings.append(doubt)

    description = f"the column {name.column} holds {'probabilities' if is_probability else f'scores {extent}'}."
    if is_reversed:
        description += f" By its name they are for {negative}, so they are turned round."
    description += (
        f" A score {'below' if is_reversed else 'above'} {threshold:g} predicts {positive}."
        " The threshold and κ are on this column's scale."
    )
    if is_reversed:
        top = 1 if is_probability else 0  # 1 − p is still a probability, and a logit changes its sign
        return _binary_model(top - scores, top - threshold, description)
    return _binary_model(scores, threshold, description)


def _is_for_the_negative_class(name: ScoreName, columns: _Columns) -> bool:
    """Return whether a column's name shows that its score must be turned round.

    A name that points away from the positive class, but does not settle the matter, is refused.
    """
    truth = columns.truth
    if name.label is None or columns.request.score_kind == SEPARATE_MODELS:
        return False
    # Both `p_malignant` and `p_not_benign` point at the positive class.
    if (name.label in truth.positive_labels) != name.is_negated:
        if name.spells_a_class and not name.is_negated and len(truth.positive_labels) > 1:
            columns.notes.warnings.append(
                f"{name.column} is named for {name.label} alone, but is taken as the score of "
                f"{truth.classes.positive}. Give a column for each positive class to have them added up."
            )
        return False

    is_clear = name.is_plain and not name.is_numbered
    if is_clear and {name.label} == (truth.positive_labels if name.is_negated else truth.negative_labels):
        return True
    # A number is only suspect in a lone column such as `prob_0`. Among several, it counts the models.
    is_suspect = not name.is_numbered or (name.is_plain and len(columns.numbers) == 1)
    if is_clear or (is_suspect and runs_backwards(columns.numbers[name.column], truth.indices == POSITIVE)):
        raise UserError(
            f"By its name, {name.column} is not the score of the positive class, {truth.classes.positive!r}. Give only "
            f"that class's column as --score, or give --positive {name.label}. To take the column as it is, give "
            "--score-kind models."
        )
    return False


def _binary_model(scores: np.ndarray, threshold: float, description: str) -> Model:
    """Return the model whose scores (n,) are positive above `threshold`, and so from the next float upwards."""
    return Model(np.column_stack([1 - scores, scores]), np.nextafter(threshold, np.inf), description)
