"""Which columns of scores make one model, and which are models of their own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from kacim.audit.scores import checks, scales
from kacim.audit.scores.names import ScoreName, by_label, families, model_name, name_every_class
from kacim.audit.scores.scales import Scale, are_probabilities
from kacim.audit.table import AuditRequest, Notes
from kacim.audit.truth import Truth
from kacim.plumbing.errors import UserError, short_list

SEPARATE_MODELS = "models"
SCORE_KINDS = (SEPARATE_MODELS, *scales.SCALES)
_DEFAULT_THRESHOLD = 0.5


@dataclass(frozen=True)
class _Model:
    """One model's scores, and how they were read."""

    name: str
    scores: np.ndarray  # (n, classes), as `PredictionTable` holds them
    description: str  # a sentence
    has_several_columns: bool


def read_models(
    columns: Mapping[str, np.ndarray], names: Sequence[ScoreName], truth: Truth, request: AuditRequest, notes: Notes
) -> dict[str, np.ndarray]:
    """Return each model's scores, (n, classes), as `PredictionTable` holds them, and note how they were read.

    `columns` has each column's numbers, (n,), and `names` what the name of each says.
    """
    models = _ModelReader(columns, truth, request, notes).read(names)
    scores_by_model: dict[str, np.ndarray] = {}
    for model in models:
        name = "model" if len(models) == 1 and model.has_several_columns else model.name
        while name in scores_by_model:
            name += "'"
        if not np.isfinite(model.scores).all():
            raise UserError(f"The scores of {name} have an infinite value. Write a large number in its place.")
        scores_by_model[name] = model.scores
        title = "The model" if len(models) == 1 else f"Model {name}"
        notes.reading.append(f"{title}: {model.description}")
        subject = "the model" if name == "model" else name
        notes.warnings += checks.doubts_about_model(subject, model.scores, truth.indices, truth.classes.names)
    return scores_by_model


class _ModelReader:
    """Turns columns of scores into models, or refuses them where two readings are possible."""

    def __init__(self, columns: Mapping[str, np.ndarray], truth: Truth, request: AuditRequest, notes: Notes) -> None:
        self.columns = columns
        self.truth = truth
        self.threshold = request.threshold
        self.kind = request.score_kind
        self.notes = notes

    def read(self, names: Sequence[ScoreName]) -> list[_Model]:
        """Return the models in all the columns."""
        if self.kind in scales.SCALES and len(names) == 1:
            raise UserError(
                f"--score-kind {self.kind} is for a column for each class. A single column stays on its own scale: "
                "leave out that flag, and give --threshold."
            )
        if self.kind == SEPARATE_MODELS or len(names) == 1:
            return self._separate_models(names)

        sum_to_one = scales.scale_that_sums_to_one(self._stacked(names)) is not None
        one_for_each_class = len(names) == len(self.truth.labels) and name_every_class(names, self.truth.labels)
        if sum_to_one or one_for_each_class:
            return self._models_in(names)
        return [model for family in families(names) for model in self._models_in(family)]

    def _stacked(self, names: Sequence[ScoreName]) -> np.ndarray:
        """Return the numbers in some of the columns, (n, columns)."""
        return np.column_stack([self.columns[name.column] for name in names])

    # What a set of columns is

    def _models_in(self, names: Sequence[ScoreName]) -> list[_Model]:
        """Return the one model that has a column for each class here, or else a model for each column."""
        if len(names) == 1:
            return self._separate_models(names)
        scale = scales.scale_that_sums_to_one(self._stacked(names))
        detected_kind = scale.kind if scale else None
        if self.kind is not None and self.kind != detected_kind:  # the user's word comes first
            scale = scales.SCALES[self.kind]
        if scale is not None:
            return [self._model_by_class(names, scale)]

        # Columns that sum to 1 without the others are a model, and the others are no classes of it.
        class_columns = {name.column for name in by_label(names).values()}
        class_names = [name for name in names if name.column in class_columns]
        if 1 < len(class_names) < len(names) and scales.scale_that_sums_to_one(self._stacked(class_names)):
            other_names = [name for name in names if name.column not in class_columns]
            return self._models_in(class_names) + self._separate_models(other_names)

        scale = self._scale_with_no_fixed_sum(names)
        if scale is not None:
            return [self._model_by_class(names, scale)]
        if self._are_the_positive_classes(names):
            return [self._added_model(names)]
        self._refuse_opposed_logits(names)
        return self._separate_models(names)

    def _scale_with_no_fixed_sum(self, names: Sequence[ScoreName]) -> Scale | None:
        """Return the scale of columns that do not sum to 1, if they are still one model's scores for every class."""
        if not name_every_class(names, self.truth.labels):
            return None
        scores = self._stacked(names)
        class_names = list(by_label(names).values())
        are_numbered = all(name.is_numbered for name in class_names)
        if are_probabilities(scores):
            # Separate models need a positive class. Without one, each class has had a sigmoid of its own.
            is_multiclass = len(self.truth.classes.names) > 2
            return scales.PROBABILITIES if is_multiclass and not are_numbered else None

        if are_numbered and self._numbers_count_models(class_names):
            return None
        if scales.may_be_percentages(scores):
            raise UserError(
                f"{_listed(names)} lie within 0 to 100 but do not sum to 100. Say what they are, with "
                "--score-kind percentages or --score-kind logits."
            )
        return scales.LOGITS

    def _numbers_count_models(self, names: Sequence[ScoreName]) -> bool:
        """Return whether logits such as `seed0 seed1` are separate models, and not classes. A doubt is refused.

        A class's column is high in the rows of that class. Of two models' columns, both are high in the positive rows.
        """
        is_low_in_its_class = []
        is_high_in_its_class = []
        # Two columns settle the matter, and among many more one might run backwards by chance.
        for name in [name for name in names if name.label in self.truth.labels][:2]:
            is_of_class = self.truth.keys == name.label
            is_low_in_its_class.append(checks.runs_backwards(self.columns[name.column], is_of_class))
            is_high_in_its_class.append(checks.runs_backwards(self.columns[name.column], ~is_of_class))

        named_like_models = all(name.counts_models for name in names)
        behave_like_models = any(is_low_in_its_class)
        behave_like_classes = all(is_high_in_its_class)
        if named_like_models and behave_like_models:
            return True
        if behave_like_classes:
            return False
        if not named_like_models and not behave_like_models:  # nothing speaks against classes
            return False
        raise UserError(
            f"{_listed(names)} may be one model's logits for each class, or separate models. "
            "Say which, with --score-kind logits or --score-kind models."
        )

    def _are_the_positive_classes(self, names: Sequence[ScoreName]) -> bool:
        """Return whether there is one column for each of several positive classes, and no other."""
        if len(names) != len(self.truth.positive_labels) or by_label(names).keys() != self.truth.positive_labels:
            return False
        if all(name.is_numbered for name in names):
            # `seed1 seed2` are no classes 1 and 2 if their sum passes 1.
            largest_sum = self._stacked(names).sum(axis=1).max()
            return bool(largest_sum <= 1 + scales.SUM_TOLERANCE) or all(name.is_plain for name in names)
        return True

    def _refuse_opposed_logits(self, names: Sequence[ScoreName]) -> None:
        """Refuse columns of logits that run in opposite directions, as those of a model's classes do."""
        if self.truth.classes.positive is None or are_probabilities(self._stacked(names)):
            return
        is_positive = self.truth.indices == 1
        some_fall = any(checks.runs_backwards(self.columns[name.column], is_positive) for name in names)
        some_rise = any(checks.runs_backwards(self.columns[name.column], ~is_positive) for name in names)
        if not (some_fall and some_rise):
            return
        if self._shows_the_positive_class(names):
            remedy = "If they are all that it has, give --score-kind logits"
        elif len(names) == 2:
            remedy = "Give the positive class's column last, with --score-kind logits"
        else:
            remedy = f"Name each for its class, like logit_{self.truth.example}"
        raise UserError(
            f"{_listed(names)} look like one model's logits, but they do not name every class. {remedy}. "
            "If they are separate models, give --score-kind models."
        )

    # One model with a column for each class

    def _model_by_class(self, names: Sequence[ScoreName], scale: Scale) -> _Model:
        """Return the model whose columns hold the scores of its classes on `scale`."""
        probabilities = scale.to_probabilities(self._stacked(names))
        if scale is not scales.LOGITS and not are_probabilities(probabilities):
            raise UserError(f"{_listed(names)} are outside the range of {scale.description}. Check --score-kind.")
        probability_of = {name.column: probabilities[:, position] for position, name in enumerate(names)}
        description = f"{_listed(names)} are its {scale.description}."

        if len(self.truth.classes.names) > 2:
            if self.threshold is not None:
                raise UserError("--threshold is for two classes. With more, the largest score is the prediction.")
            class_columns = self._columns_of_every_class(names)
            scores = np.column_stack([probability_of[column] for column in class_columns])
            description += " The largest is its prediction."
        else:
            positive_columns = self._positive_columns(names, scale)
            threshold = self._probability_threshold(names)
            positive_probability = np.sum([probability_of[column] for column in positive_columns], axis=0)
            scores = _against_threshold(positive_probability, threshold)
            description += (
                f" Its score is the probability from {' + '.join(positive_columns)}, and is positive above "
                f"{threshold:g}."
            )

        self._warn_of_unmatched_classes(names, probabilities)
        self._warn_of_odd_probabilities(names, probabilities, scale)
        return _Model(model_name(names), scores, description, has_several_columns=True)

    def _columns_of_every_class(self, names: Sequence[ScoreName]) -> list[str]:
        """Return the column of each class of the truth, in their order."""
        name_of = by_label(names)
        lacking = [spelling for label, spelling in self.truth.labels.items() if label not in name_of]
        if lacking:
            raise UserError(
                f"{_listed(names)} are one model's, but none is named for {short_list(map(repr, lacking))}. "
                f"Name a column for each class, like p_{lacking[0]}, or give one class as --positive and only its "
                f"column as --score.{self.truth.advice_on_unknown}"
            )
        return [name_of[label].column for label in self.truth.labels]

    def _positive_columns(self, names: Sequence[ScoreName], scale: Scale) -> list[str]:
        """Return those of a model's columns whose probabilities add up to that of the positive class."""
        if self.truth.classes.positive is None:
            return self._columns_of_every_class(names)[1:]

        name_of = by_label(names)
        if self._shows_the_positive_class(names):
            return [name_of[label].column for label in sorted(self.truth.positive_labels)]
        other_columns = [name.column for name in names if name not in name_of.values()]
        if name_of.keys() == self.truth.negative_labels and len(other_columns) == 1:
            return other_columns

        names_say_nothing = not any(name.spells_a_class for name in names)
        if len(names) == 2 and names_say_nothing:
            if self.kind is not None:  # the user has followed the remedy below
                return [names[-1].column]
            remedy = f"Give that column last, with --score-kind {scale.kind}."
        else:
            remedy = f"Name each for its class, like p_{self.truth.example}."
            if scale is scales.PROBABILITIES:
                remedy += " Or give only that column as --score."
        raise UserError(
            f"{_listed(names)} are one model's, but their names do not show which is for "
            f"{self.truth.classes.positive!r}. {remedy}"
        )

    def _shows_the_positive_class(self, names: Sequence[ScoreName]) -> bool:
        """Return whether each positive class has a column that can be trusted to be its own."""
        name_of = by_label(names)
        if not self.truth.positive_labels <= name_of.keys():
            return False
        # With the classes 0 and 1, `p1 p2` count from 1, and p1 is not the column of class 1.
        are_numbered = any(name.is_numbered for name in names)
        return not are_numbered or len(name_of) == len(names) or name_every_class(names, self.truth.labels)

    def _probability_threshold(self, names: Sequence[ScoreName]) -> float:
        """Return the threshold of a model with several columns, which is a probability whatever their scale."""
        if self.threshold is None:
            return _DEFAULT_THRESHOLD
        if not 0 < self.threshold < 1:
            raise UserError(
                f"{_listed(names)} are turned into a probability, so --threshold must lie strictly between 0 and 1, "
                f"and {self.threshold:g} does not. Leave it out for {_DEFAULT_THRESHOLD}."
            )
        return self.threshold

    def _warn_of_unmatched_classes(self, names: Sequence[ScoreName], probabilities: np.ndarray) -> None:
        """Warn of columns whose class has no rows, and of classes that have no column."""
        name_of = by_label(names)
        if len(names) == 2 and len(name_of) < 2:
            return  # one column is that of the positive class, and the other that of all the rest

        unscored = [spelling for label, spelling in self.truth.labels.items() if label not in name_of]
        if unscored:
            self.notes.warnings.append(f"The model has no column for these classes: {short_list(unscored)}.")

        occurring = {name_of[label].column for label in self.truth.labels if label in name_of}
        is_absent = np.array([name.column not in occurring for name in names])
        if is_absent.any():
            absent = short_list(name.column for name in names if name.column not in occurring)
            warning = f"No row has the class of {absent}. The audit is of the classes that occur."
            rows_won = np.count_nonzero(is_absent[probabilities.argmax(axis=1)])
            if rows_won and len(self.truth.classes.names) > 2:
                warning += f" In {rows_won} rows the largest score is there, and the next one is the prediction."
            self.notes.warnings.append(warning)

    def _warn_of_odd_probabilities(self, names: Sequence[ScoreName], probabilities: np.ndarray, scale: Scale) -> None:
        """Warn of rows that do not sum to 1, and of logits so large that the softmax loses their order."""
        odd_rows = np.count_nonzero(~scales.sums_to_one(probabilities))
        if odd_rows:
            self.notes.warnings.append(
                f"In {odd_rows} of {len(probabilities)} rows, the probabilities from {_listed(names)} do not sum to 1. "
                "They are used as they are."
            )
        certain_rows = np.count_nonzero(probabilities.max(axis=1) == 1)
        if scale is scales.LOGITS and certain_rows > 1:
            self.notes.warnings.append(
                f"In {certain_rows} rows, {_listed(names)} are so far apart that the softmax gives exactly 1, and "
                "those rows tie. If they are no logits, turn them into probabilities first."
            )

    def _added_model(self, names: Sequence[ScoreName]) -> _Model:
        """Return the model whose score is the sum of the columns of the positive classes."""
        in_order_of_classes = sorted(names, key=lambda name: name.label or "")
        probabilities = self._stacked(in_order_of_classes)
        if not are_probabilities(probabilities):
            raise UserError(
                f"{_listed(names)} are named as the positive classes, but are no probabilities and can't be added up. "
                "Give the columns of all the classes as --score. If these are percentages, give --score-kind "
                "percentages, and if they are separate models, --score-kind models."
            )
        total = probabilities.sum(axis=1)
        if total.max() > 1 + scales.SUM_TOLERANCE:
            self.notes.warnings.append(
                f"The sum of {_listed(names)} reaches {total.max():.2f}, so it is no probability. If they are "
                "separate models, give --score-kind models."
            )
        threshold = self._probability_threshold(names)
        description = (
            f"{_listed(names)} are the probabilities of the positive classes. Its score is their sum, and is positive "
            f"above {threshold:g}."
        )
        return _Model(model_name(names), _against_threshold(total, threshold), description, has_several_columns=True)

    # A model for each column

    def _separate_models(self, names: Sequence[ScoreName]) -> list[_Model]:
        """Return a model for each column, whose score is for the positive class."""
        if self.truth.classes.positive is None:
            raise self._no_positive_class(names)
        return [self._single_model(name) for name in names]

    def _no_positive_class(self, names: Sequence[ScoreName]) -> UserError:
        """Return the error for columns that can only be read with a positive class."""
        message = (
            f"The truth has the classes {short_list(map(repr, self.truth.labels.values()))}. "
            f"Say with --positive which of them a high score in {_listed(names)} stands for"
        )
        if len(names) < len(self.columns):
            message += ", or leave that out of --score."
        elif name_every_class(names, self.truth.labels):
            message += ". If the columns are one model's, though they do not sum to 1, give --score-kind probabilities."
        else:
            message += f", or give a score for each, in columns called like p_{self.truth.example}."
        return UserError(message + self.truth.advice_on_unknown)

    def _single_model(self, name: ScoreName) -> _Model:
        """Return the model whose score is one column, on that column's scale."""
        scores = self.columns[name.column]
        is_probability = are_probabilities(scores)
        is_reversed = self._is_for_the_negative_class(name)
        if self.threshold is None and not is_probability:
            raise UserError(
                f"The scores in {name.column} run from {scores.min():.3g} to {scores.max():.3g}, so they are not "
                "probabilities. Give --threshold, above which one is positive: 0 for logits, or 50 for percentages."
            )
        threshold = _DEFAULT_THRESHOLD if self.threshold is None else self.threshold

        negative, positive = self.truth.classes.names
        description = f"the column {name.column} holds {_kind_of(scores)}."
        if is_reversed:
            description += f" By its name they are for {negative}, so they are turned round."
        description += f" A score {'below' if is_reversed else 'above'} {threshold:g} predicts {positive}."
        description += " The threshold and κ are on this column's scale."

        if checks.may_be_confidence(scores, len(self.truth.labels)):
            self.notes.warnings.append(
                f"{name.column} is never below {scores.min():.3g}, so it may be the confidence in the predicted "
                f"class, whichever that is. The audit needs the score of {positive} in every row."
            )
        if is_reversed:
            top = 1 if is_probability else 0  # 1 − p is still a probability, and a logit changes its sign
            scores = top - scores
            threshold = top - threshold
        return _Model(name.column, _against_threshold(scores, threshold), description, has_several_columns=False)

    def _is_for_the_negative_class(self, name: ScoreName) -> bool:
        """Return whether a column's name shows that its score must be turned round.

        A name that points away from the positive class, but does not settle the matter, is refused.
        """
        if name.label is None or self.kind == SEPARATE_MODELS:
            return False
        spelling = self.truth.labels.get(name.label, name.label)
        positive = self.truth.classes.positive
        names_a_positive_class = name.label in self.truth.positive_labels
        # Both `p_malignant` and `p_not_benign` point at the positive class.
        points_at_the_positive_class = not names_a_positive_class if name.is_negated else names_a_positive_class
        if points_at_the_positive_class:
            if name.spells_a_class and names_a_positive_class and len(self.truth.positive_labels) > 1:
                self.notes.warnings.append(
                    f"{name.column} is named for {spelling} alone, but is taken as the score of {positive}. Give a "
                    "column for each positive class to have them added up."
                )
            return False

        is_clear = name.is_plain and not name.is_numbered
        other_side = self.truth.positive_labels if name.is_negated else self.truth.negative_labels
        if is_clear and other_side == {name.label}:
            return True

        # A number is only suspect in a lone column such as `prob_0`. Among several, it counts the models.
        if name.is_numbered and not (name.is_plain and len(self.columns) == 1):
            return False
        if is_clear or checks.runs_backwards(self.columns[name.column], self.truth.indices == 1):
            raise UserError(
                f"By its name, {name.column} is not the score of the positive class, {positive!r}. Give only that "
                f"class's column as --score, or give --positive {spelling}. To take the column as the score of "
                f"{positive!r} all the same, give --score-kind models."
            )
        if name.spells_a_class:
            self.notes.warnings.append(f"{name.column} mentions {spelling}, but is taken as the score of {positive}.")
        return False


def _against_threshold(scores: np.ndarray, threshold: float) -> np.ndarray:
    """Return scores (n,) beside their threshold, (n, 2), so that the larger of the two is the prediction."""
    return np.column_stack([np.full(len(scores), threshold), scores])


def _kind_of(scores: np.ndarray) -> str:
    """Return what one column of scores holds, in a few words."""
    if np.isin(scores, (0, 1)).all():
        return "decisions, which count as 1 or 0"
    if are_probabilities(scores):
        return "probabilities"
    return f"scores from {scores.min():.3g} to {scores.max():.3g}"


def _listed(names: Sequence[ScoreName]) -> str:
    """Return the columns as a part of a sentence."""
    return short_list(name.column for name in names)
