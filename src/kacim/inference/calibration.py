"""Fitting a model's probabilities and its threshold to labelled images.

docs/background/calibration.md explains the method.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

import numpy as np
from scipy import optimize, special

from kacim.scoring.predictions import NEGATIVE, POSITIVE

# A run's files hold float32 probabilities, which end about here. The model stops here too, so that both agree.
LEAST_LOG_PROBABILITY = -87.0

_FLATTEST_SPREAD = 0.01  # the least deviation of calibrated scores: float32 must still tell the images apart
_STEEPEST_SLOPE = 100.0  # a steeper one would magnify the rounding of float32
_MARGIN = 0.001  # in logits: far above the rounding of float32, and far below what changes a rate
_ROUNDING_STEPS = 2  # by how many neighbouring float32 values two computations of a softmax may differ


def logarithms(probabilities: np.ndarray) -> np.ndarray:
    """Return the logarithms of probabilities, with a finite value for a probability of 0."""
    return np.log(np.maximum(probabilities, math.exp(LEAST_LOG_PROBABILITY)))


@dataclass(frozen=True)
class Calibration:
    """The map softmax(slope · log p + biases). With two classes it is a logistic regression on the logit."""

    slope: float  # one over the temperature
    biases: list[float]  # one a class

    def __call__(self, log_probabilities: np.ndarray) -> np.ndarray:
        """Return the calibrated probabilities (n, classes), in float32 as the model gives them."""
        return special.softmax(self.slope * log_probabilities + self.biases, axis=1).astype(np.float32)


def fit_calibration(log_probabilities: np.ndarray, truth: np.ndarray) -> Calibration:
    """Return the calibration with the least cross-entropy, among those with a positive slope.

    `log_probabilities` are (n, classes), and `truth` (n,) has an image of every class.
    """
    class_count = log_probabilities.shape[1]
    targets = _soft_targets(truth, class_count)

    # The search runs on standardised scores, so that it ends as exactly for a timid model as for a bold one.
    scores = log_probabilities - log_probabilities.mean(axis=1, keepdims=True)
    centres = scores.mean(axis=0)
    spread = float((scores - centres).std()) or 1.0
    standardised = (scores - centres) / spread

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        slope, biases = parameters[0], parameters[1:]
        log_fitted = special.log_softmax(slope * standardised + biases, axis=1)
        errors = np.exp(log_fitted) - targets
        gradient = np.append((errors * standardised).sum(), errors.sum(axis=0))
        return -(targets * log_fitted).sum() / len(truth), gradient / len(truth)

    slope_bounds = (min(_FLATTEST_SPREAD, spread), _STEEPEST_SLOPE * spread)
    solution = optimize.minimize(
        loss_and_gradient,
        x0=np.append(slope_bounds[0], np.zeros(class_count)),
        jac=True,
        method="L-BFGS-B",
        bounds=[slope_bounds] + [(None, None)] * class_count,
        options={"ftol": 1e-14, "gtol": 1e-9},
    )
    slope = float(solution.x[0] / spread)
    biases = solution.x[1:] - slope * centres
    return Calibration(slope, biases.tolist())


def _soft_targets(truth: np.ndarray, class_count: int) -> np.ndarray:
    """Return Platt's targets (n, classes): an image of a class with m images counts (m + 1) / (m + 2) for that class.

    With targets of 0 and 1, classes that separate perfectly would drive the slope to infinity.
    """
    class_sizes = np.bincount(truth, minlength=class_count)
    doubt = 1 / (class_sizes[truth, None] + 2)  # (n, 1)
    is_true_class = truth[:, None] == np.arange(class_count)
    return np.where(is_true_class, 1 - doubt, doubt / (class_count - 1))


@dataclass(frozen=True)
class Goal:
    """The share of one class that a threshold is to get right."""

    name: Literal["sensitivity", "specificity"]
    rate: float

    def __str__(self) -> str:
        return f"a {self.name} of {100 * self.rate:g}%"

    @property
    def label(self) -> int:
        """The class whose images decide the threshold."""
        return POSITIVE if self.name == "sensitivity" else NEGATIVE

    @property
    def fewest_images(self) -> int:
        """The number of that class's images at which `rank` reaches 1."""
        return math.ceil(1 / self._error_rate) - 1

    def rank(self, images: int) -> int:
        """Return k = ⌊(n + 1)(1 − rate)⌋. Of the class's n images, the k-th worst is the last to be got right."""
        return math.floor((images + 1) * self._error_rate)

    @property
    def _error_rate(self) -> Fraction:
        return 1 - Fraction(str(self.rate))  # in floats, 10 × (1 − 0.9) falls short of 1


def choose_threshold(log_probabilities: np.ndarray, truth: np.ndarray, calibration: Calibration, goal: Goal) -> float:
    """Return the threshold on the calibrated probability of the second class that is expected to meet the goal.

    It lies a little beyond the k-th worst image, and not on it. Otherwise the rounding of another batch size or of
    ONNX Runtime would decide that image's label. It is a float32 value, so it compares alike in float32 and float64.
    """
    # The scores rise towards the goal's class, which makes specificity the mirror image of sensitivity.
    direction = 1 if goal.label == POSITIVE else -1
    scores = direction * (log_probabilities[:, POSITIVE] - log_probabilities[:, NEGATIVE])
    class_scores = np.sort(scores[truth == goal.label])
    last_right = class_scores[goal.rank(len(class_scores)) - 1]

    next_below = scores[scores < last_right].max(initial=-np.inf)
    margin = min(_MARGIN, (last_right - next_below) / 2)
    logits = direction * np.array([last_right, last_right - margin])
    at_image, beyond_image = calibration(np.column_stack([np.zeros(2), logits]))[:, POSITIVE]

    # Close to a probability of 1, float32 is too coarse to show the margin.
    rounding = _ROUNDING_STEPS * np.spacing(at_image)
    if goal.label == POSITIVE:
        return max(0.0, float(min(beyond_image, at_image - rounding)))
    return float(max(beyond_image, at_image + rounding))
