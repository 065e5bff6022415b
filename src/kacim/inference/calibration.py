"""Fitting a model's probabilities and its threshold to labelled images.

docs/methods/models.md explains the method.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, Self

import numpy as np
from scipy import optimize, special

from kacim.plumbing.errors import UserError
from kacim.scoring.predictions import NEGATIVE, POSITIVE

# A run's files hold float32 probabilities, which end about here. The model stops here too, so that both agree.
LEAST_LOG_PROBABILITY = -87.0

# With a flatter slope float32 could not tell the images apart, and a steeper one would magnify its rounding.
_SLOPES = (0.001, 100.0)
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
    """Return the likeliest calibration, under standard normal priors on the slope's logarithm and on the biases.

    The priors keep the slope positive and finite, and leave a model nearly as it is where few images speak against it.
    `log_probabilities` are (n, classes), and `truth` (n,) has an image of every class.
    """
    class_count = log_probabilities.shape[1]
    targets = np.eye(class_count)[truth]

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        slope, biases = np.exp(parameters[0]), parameters[1:]
        log_fitted = special.log_softmax(slope * log_probabilities + biases, axis=1)
        errors = np.exp(log_fitted) - targets
        cross_entropy = -(targets * log_fitted).sum()
        gradient = np.append(slope * (errors * log_probabilities).sum(), errors.sum(axis=0))
        return cross_entropy + parameters @ parameters / 2, gradient + parameters

    solution = optimize.minimize(
        loss_and_gradient,
        x0=np.zeros(1 + class_count),
        jac=True,
        method="L-BFGS-B",
        bounds=[np.log(_SLOPES)] + [(None, None)] * class_count,
        options={"ftol": 1e-14, "gtol": 1e-9},
    )
    return Calibration(math.exp(solution.x[0]), solution.x[1:].tolist())


@dataclass(frozen=True)
class Goal:
    """The share of one class that a threshold is to get right."""

    name: Literal["sensitivity", "specificity"]
    rate: float

    @classmethod
    def of(cls, sensitivity: float | None, specificity: float | None) -> Self | None:
        """Return the goal that one of the two rates asks for, or None if neither is given."""
        if sensitivity is not None and specificity is not None:
            raise UserError("One threshold can't be chosen for both --sensitivity and --specificity. Give one.")
        if sensitivity is not None:
            goal = cls("sensitivity", float(sensitivity))
        elif specificity is not None:
            goal = cls("specificity", float(specificity))
        else:
            return None
        if not 0 < goal.rate < 1:
            raise UserError(f"--{goal.name} must be above 0 and below 1, such as 0.95 for 95%, not {goal.rate:g}.")
        return goal

    def __str__(self) -> str:
        return f"a {self.name} of {100 * self.rate:g}%"

    @property
    def label(self) -> int:
        """The class whose images decide the threshold."""
        return POSITIVE if self.name == "sensitivity" else NEGATIVE

    @property
    def fewest_groups(self) -> int:
        """The number of that class's patients at which `rank` reaches 1."""
        return math.ceil(1 / self._error_rate) - 1

    def rank(self, groups: int) -> int:
        """Return k = ⌊(n + 1)(1 − rate)⌋. Of the class's n patients, the k-th worst is the last to be got right."""
        return math.floor((groups + 1) * self._error_rate)

    @property
    def _error_rate(self) -> Fraction:
        return 1 - Fraction(str(self.rate))  # in floats, 10 × (1 − 0.9) falls short of 1


def choose_threshold(
    log_probabilities: np.ndarray, truth: np.ndarray, groups: np.ndarray, calibration: Calibration, goal: Goal
) -> float:
    """Return the threshold on the calibrated probability of the second class that is expected to meet the goal.

    The images of each of the `groups` (n,) share one unit of weight, and at most k − 1 units are got wrong.
    The threshold lies a little beyond the last image to be got right. Otherwise the rounding of another batch size or
    of ONNX Runtime would decide that image's label. It is a float32 value, so it compares alike in float32 and float64.
    """
    # The scores rise towards the goal's class, which makes specificity the mirror image of sensitivity.
    direction = 1 if goal.label == POSITIVE else -1
    scores = direction * (log_probabilities[:, POSITIVE] - log_probabilities[:, NEGATIVE])
    rows = np.flatnonzero(truth == goal.label)
    rows = rows[np.argsort(scores[rows])]
    _, group_indices, group_sizes = np.unique(groups[rows], return_inverse=True, return_counts=True)
    weight_so_far = np.cumsum(1 / group_sizes[group_indices]).round(6)  # three thirds must make one
    wrong_count = np.count_nonzero(weight_so_far <= goal.rank(len(group_sizes)) - 1)
    last_right = scores[rows[wrong_count]]

    next_below = scores[scores < last_right].max(initial=-np.inf)
    margin = min(_MARGIN, (last_right - next_below) / 2)
    logits = direction * np.array([last_right, last_right - margin])
    at_image, beyond_image = calibration(np.column_stack([np.zeros(2), logits]))[:, POSITIVE]

    # Close to a probability of 1, float32 is too coarse to show the margin.
    rounding = _ROUNDING_STEPS * np.spacing(at_image)
    if goal.label == POSITIVE:
        return max(0.0, float(min(beyond_image, at_image - rounding)))
    return float(max(beyond_image, at_image + rounding))
