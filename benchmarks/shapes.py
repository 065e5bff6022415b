"""Samples with known dependence, shared by the measure's benchmarks."""

from collections.abc import Callable

import numpy as np
from scipy.stats import ortho_group

Sample = tuple[np.ndarray, np.ndarray]
Shape = Callable[[np.random.Generator, int, float], Sample]


def gaussians(rng: np.random.Generator, rows: int, width: int, rho: float) -> Sample:
    """One pair of columns has correlation ρ, then each side is rotated at random."""
    x, y = rng.normal(size=(2, rows, width))
    y[:, 0] = rho * x[:, 0] + np.sqrt(1 - rho**2) * y[:, 0]
    return x @ ortho_group.rvs(width, random_state=rng), y @ ortho_group.rvs(width, random_state=rng)


def _additive(width: int, signal: Callable[[np.ndarray], np.ndarray], tails: float = np.inf) -> Shape:
    def draw(rng: np.random.Generator, rows: int, strength: float) -> Sample:
        x = rng.normal(size=(rows, width))
        noise = rng.normal(size=rows) if tails == np.inf else rng.standard_t(tails, rows)
        return x, (strength * signal(x) + noise)[:, None]

    return draw


def _circle(rng: np.random.Generator, rows: int, strength: float) -> Sample:
    angle = rng.uniform(0, 2 * np.pi, (rows, 1))
    x, y = 2.6 * strength**0.25 * np.stack([np.cos(angle), np.sin(angle)]) + rng.normal(size=(2, rows, 1))
    return x, y


def _multiplicative(rng: np.random.Generator, rows: int, strength: float) -> Sample:
    x = rng.normal(size=(rows, 3))
    return x, np.exp(0.35 * strength * x[:, :1]) * rng.normal(size=(rows, 1))


def _many_weak(rng: np.random.Generator, rows: int, strength: float) -> Sample:
    x = rng.normal(size=(rows, 10))
    return x, 0.14 * strength * x + rng.normal(size=(rows, 10))


def _radial(rng: np.random.Generator, rows: int, strength: float) -> Sample:
    x, y = rng.normal(size=(2, rows, 5)) * np.exp(0.27 * strength**0.5 * rng.normal(size=(rows, 1)))
    return x, y


# At strength 1 and 200 rows, each is hard but not hopeless.
SHAPES: dict[str, Shape] = {
    "linear": _additive(1, lambda x: 0.2 * x[:, 0]),
    "linear, Cauchy noise": _additive(1, lambda x: 0.4 * x[:, 0], tails=1),
    "parabola": _additive(1, lambda x: 0.22 * x[:, 0] ** 2),
    "sine": _additive(1, lambda x: 0.6 * np.sin(5 * x[:, 0])),
    "circle": _circle,
    "multiplicative noise": _multiplicative,
    "product of 2 columns in 4": _additive(4, lambda x: 0.7 * x[:, 0] * x[:, 1]),
    "1 column in 100": _additive(100, lambda x: 0.4 * x[:, 0]),
    "10 weak linear pairs": _many_weak,
    "shared scale, 5 and 5 columns": _radial,
}
