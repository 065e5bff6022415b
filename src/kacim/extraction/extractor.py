"""`KacIMExtractor`: the scikit-learn transformer."""

from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from kacim.extraction.ascent import Problem
from kacim.extraction.many import fit_many
from kacim.extraction.penalised import fit_penalised
from kacim.plumbing.errors import UserError, suggestion
from kacim.tables.encoding import standardized_columns

MAX_RANK = 10_000  # the lesser of rows and columns: the default takes a singular value decomposition


class KacIMExtractor(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Linear features of standardised columns that depend on the target as much as they can.

    Args:
        n_components: The number of features. The default is 2, or 1 for a single column.
        objective: "many" is the mean KacIM over fresh frequencies. "single" is the paper's KacIM, and "hsic" and
            "mi" are its rivals; these three keep W near orthonormal by a penalty.
        target_type: "classes" or "continuous". "auto" takes text, booleans, categoricals and class indices as classes.
        n_frequencies: Frequencies a step, for "many".
        max_iter: Steps: 100 for "many", else the paper's 250.
        learning_rate: AdamW's: 0.05 for "many", else the paper's 0.007.
        batch_size: Rows a step.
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

    _STEPS_AND_RATES: ClassVar = {"many": (100, 0.05)} | dict.fromkeys(("single", "hsic", "mi"), (250, 0.007))
    _LABELS: ClassVar = {"auto": None, "classes": True, "continuous": False}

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
        self._check_parameters()
        categorical = str(getattr(y, "dtype", "")) == "category"
        X, y = validate_data(self, X, y, dtype=np.float64, multi_output=True, ensure_min_samples=2)
        components = self.n_components or min(2, *X.shape)
        if components > min(X.shape) or min(X.shape) > MAX_RANK:
            raise UserError(
                f"With n_samples={len(X)} and n_features={X.shape[1]}, the lesser must lie between "
                f"n_components={components} and {MAX_RANK:,}."
            )
        labels = self._LABELS[self.target_type]
        targets = standardized_columns(_whole_if_all(y), "y", (categorical or None) if labels is None else labels)
        if not targets.varying.any():
            raise UserError("y is constant, or has one class: there is no dependence to keep.")
        shifted = X - X[0]  # exact for a constant column, and for an offset such as a timestamp's
        largest = np.where(shifted.any(axis=0), np.abs(shifted).max(axis=0), 1)
        self.mean_ = X[0] + shifted.mean(axis=0)
        self.scale_ = np.where(shifted.any(axis=0), (shifted / largest).std(axis=0) * largest, 1)

        steps, rate = self._STEPS_AND_RATES[self.objective]
        generator = torch.Generator().manual_seed(int(check_random_state(self.random_state).randint(2**31 - 1)))
        with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
            labels = targets.classes is not None
            problem = Problem(
                torch.from_numpy((X - self.mean_) / self.scale_),
                torch.from_numpy(targets.values > 0 if labels else targets.values).float(),
                labels,
                components,
                self.max_iter or steps,
                self.learning_rate or rate,
                self.batch_size,
                generator,
            )
            if self.objective == "many":
                matrix, self.trace_ = fit_many(problem, self.n_frequencies)
            else:
                matrix, self.trace_ = fit_penalised(problem, self.objective, self.penalty)
        self.components_ = matrix.numpy() * shifted.any(axis=0)
        self.n_iter_, self._n_features_out = problem.steps, components
        return self

    def transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X = validate_data(self, X, dtype=np.float64, reset=False)
        return (X - self.mean_) / self.scale_ @ self.components_.T

    def _check_parameters(self) -> None:
        for name, known in (("objective", self._STEPS_AND_RATES), ("target_type", self._LABELS)):
            if (value := getattr(self, name)) not in known:
                raise UserError(f"There is no {name} {value!r}. {suggestion(str(value), known)}")
        for name, least in (("n_components", 1), ("n_frequencies", 1), ("max_iter", 1), ("batch_size", 2)):
            if getattr(self, name) is not None:
                check_scalar(getattr(self, name), name, Integral, min_val=least)
        check_scalar(self.penalty, "penalty", Real, min_val=0)
        if self.learning_rate is not None:
            check_scalar(self.learning_rate, "learning_rate", Real, min_val=0, include_boundaries="neither")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def _whole_if_all(y: np.ndarray) -> np.ndarray:
    """Class indices often come as floats."""
    whole = y.dtype.kind == "f" and (np.abs(y) < 2**31).all() and (y == y.round()).all()
    return y.astype(np.int64) if whole else y
