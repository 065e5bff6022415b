"""`KacIMExtractor`: the scikit-learn transformer."""

from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from kacim.extraction.ascent import Problem
from kacim.extraction.many import fit_many
from kacim.extraction.penalised import fit_penalised
from kacim.measures.standardized import as_frame, standardized_columns
from kacim.plumbing.errors import UserError, suggestion
from kacim.tables.numbers import whole_if_possible

MAX_RANK = 10_000  # the lesser of rows and columns: the default takes a singular value decomposition

_PAPERS_STEPS_AND_RATE = 250, 0.007
_STEPS_AND_RATES = {
    "many": (100, 0.05),
    "single": _PAPERS_STEPS_AND_RATE,
    "hsic": _PAPERS_STEPS_AND_RATE,
    "mi": _PAPERS_STEPS_AND_RATE,
}
_TARGET_IS_CLASSES = {"auto": None, "classes": True, "continuous": False}  # None leaves it to the values
_INT32_LIMIT = 2**31


class KacIMExtractor(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A transformer to linear features of standardised columns that depend on the target as much as they can.

    Args:
        n_components: The number of features. The default is 2, or 1 for a single column.
        objective: "many" is the mean KacIM over fresh frequencies. "single" is the paper's KacIM, and "hsic" and
            "mi" are its rivals; these three keep W near orthonormal by a penalty.
        target_type: "classes" or "continuous". "auto" takes text, booleans, categoricals and class indices as classes.
        n_frequencies: How many frequencies "many" draws at each step.
        max_iter: The number of steps. The default is 100 for "many", and else the paper's 250.
        learning_rate: AdamW's learning rate. The default is 0.05 for "many", and else the paper's 0.007.
        batch_size: The number of rows in a step.
        penalty: λ in λ · ‖WWᵀ − I‖², where there is one.
        random_state: Fixes the result.

    Attributes:
        components_: W, (n_components, columns), which applies to the standardised columns.
        mean_, scale_: The standardisation.
        trace_: The objective at each step.

    Example:
        >>> X = np.random.default_rng(0).normal(size=(500, 6))
        >>> extractor = KacIMExtractor(n_components=1, random_state=0).fit(X, np.cos(X[:, 4]))
        >>> int(np.abs(extractor.components_).argmax())
        4
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        objective: str = "many",
        target_type: str = "auto",
        n_frequencies: int = 64,
        max_iter: int | None = None,
        learning_rate: float | None = None,
        batch_size: int = 1024,
        penalty: float = 1.0,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.objective = objective
        self.target_type = target_type
        self.n_frequencies = n_frequencies
        self.max_iter = max_iter
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.penalty = penalty
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Learn W from X, (n, columns), and the target y, (n,) or (n, outputs)."""
        self._check_parameters()
        is_categorical = str(getattr(y, "dtype", "")) == "category"  # which `validate_data` would forget
        X, y = validate_data(self, X, y, dtype=np.float64, multi_output=True, ensure_min_samples=2)
        components = self._component_count(X)
        targets, has_classes = self._encode_target(y, is_categorical)
        self.mean_, self.scale_, is_varying = _standardization(X)

        default_steps, default_rate = _STEPS_AND_RATES[self.objective]
        seed = int(check_random_state(self.random_state).randint(_INT32_LIMIT - 1))
        # The ascent needs gradients in full precision, whatever mode the caller is in.
        with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
            problem = Problem(
                x=torch.from_numpy((X - self.mean_) / self.scale_),
                y=torch.from_numpy(targets).float(),
                has_classes=has_classes,
                components=components,
                steps=self.max_iter or default_steps,
                lr=self.learning_rate or default_rate,
                batch_size=self.batch_size,
                generator=torch.Generator().manual_seed(seed),
            )
            if self.objective == "many":
                matrix, self.trace_ = fit_many(problem, self.n_frequencies)
            else:
                matrix, self.trace_ = fit_penalised(problem, self.objective, self.penalty)

        self.components_ = matrix.numpy() * is_varying  # a constant column gets the weight 0
        self.n_iter_ = problem.steps
        self._n_features_out = components
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return the features of X, as (n, n_components)."""
        check_is_fitted(self)
        X = validate_data(self, X, dtype=np.float64, reset=False)
        return (X - self.mean_) / self.scale_ @ self.components_.T

    def _check_parameters(self) -> None:
        """Raise for a parameter that is out of range. By scikit-learn's rules the constructor checks nothing."""
        for name, choices in (("objective", _STEPS_AND_RATES), ("target_type", _TARGET_IS_CLASSES)):
            value = getattr(self, name)
            if value not in choices:
                raise UserError(f"There is no {name} {value!r}. {suggestion(str(value), choices)}")
        for name, least in (("n_components", 1), ("n_frequencies", 1), ("max_iter", 1), ("batch_size", 2)):
            value = getattr(self, name)
            if value is not None:
                check_scalar(value, name, Integral, min_val=least)
        check_scalar(self.penalty, "penalty", Real, min_val=0)
        if self.learning_rate is not None:
            check_scalar(self.learning_rate, "learning_rate", Real, min_val=0, include_boundaries="neither")

    def _component_count(self, X: np.ndarray) -> int:
        """Return how many features to extract, or raise if X is too small for them or too large."""
        rank = min(X.shape)
        components = self.n_components or min(2, rank)
        if not components <= rank <= MAX_RANK:
            raise UserError(
                f"With n_samples={len(X)} and n_features={X.shape[1]}, the lesser must lie between "
                f"n_components={components} and {MAX_RANK:,}."
            )
        return components

    def _encode_target(self, y: np.ndarray, is_categorical: bool) -> tuple[np.ndarray, bool]:
        """Return the target as one-hot or standardised columns, and whether it is classes."""
        as_classes = _TARGET_IS_CLASSES[self.target_type]
        if as_classes is None and is_categorical:
            as_classes = True
        target = as_frame(y, "y").apply(whole_if_possible)  # class indices often come as floats
        columns = standardized_columns(target, "y", as_classes)
        if not columns.varying.any():
            raise UserError("y is constant, or has one class: there is no dependence to keep.")
        if columns.classes is None:
            return columns.values, False
        return columns.values > 0, True  # a standardised one-hot column is positive where it was 1

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def _standardization(X: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each column's mean, its standard deviation or 1 if it is constant, and whether it varies."""
    shifted = X - X[0]  # exact for a constant column, and for an offset such as a timestamp's
    is_varying = shifted.any(axis=0)
    mean = X[0] + shifted.mean(axis=0)
    # Dividing by the largest value first keeps the squares from overflowing or vanishing.
    largest = np.where(is_varying, np.abs(shifted).max(axis=0), 1)
    scale = np.where(is_varying, (shifted / largest).std(axis=0) * largest, 1)
    return mean, scale, is_varying
