"""The conditional test beside KCI and partial correlation. It needs causal-learn; use OMP_NUM_THREADS=1."""

import argparse
from collections.abc import Callable
from functools import partial

import machine
import numpy as np
from causallearn.utils.cit import CIT

import kacim

Sample = tuple[np.ndarray, np.ndarray, np.ndarray]
# From x's own noise, y's, and the first given number: what y gets in place of its noise.
LINKS: dict[str, Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]] = {
    "none: false alarms": lambda a, b, z: b,
    "linear": lambda a, b, z: b + 0.15 * a,
    "parabola": lambda a, b, z: b + 0.2 * a**2,
    "sine": lambda a, b, z: b + 0.45 * np.sin(3 * a),
    "spread": lambda a, b, z: b * np.exp(0.2 * a),
    "a slope that changes sign with z": lambda a, b, z: b + 0.2 * a * z,
}


def draw(link: str, rows: int, seed: int) -> Sample:
    """One given number for even seeds and two for odd ones. They move both means and both spreads."""
    rng = np.random.default_rng(seed)
    z, (a, b) = rng.normal(size=(rows, 1 + seed % 2)), rng.normal(size=(2, rows))
    mean, spread = z.sum(1) / z.shape[1] ** 0.5, np.exp(0.3 * z[:, -1])
    return np.sin(mean) + mean / 2 + spread * a, mean**2 / 2 + spread * LINKS[link](a, b, z[:, 0]), z


def peer(name: str, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> float:
    return CIT(np.column_stack([x, y, z]), name)(0, 1, list(range(2, 2 + z.shape[1])))


TESTS = {
    "KacIM": lambda x, y, z, **options: kacim.dependence(x, y, given=z, **options).pvalue,
    "KCI": partial(peer, "kci"),
    "partial correlation": partial(peer, "fisherz"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=100)
    seeds = range(parser.parse_args().samples)
    print(machine.describe())
    machine.header("% rejected, 600 rows", *TESTS)
    quick = TESTS | {"KacIM": partial(TESTS["KacIM"], steps=1)}  # the steps serve only the value
    for link in LINKS:
        powers = [np.mean([test(*draw(link, 600, seed)) <= 0.05 for seed in seeds]) for test in quick.values()]
        machine.row([link, *(f"{100 * power:.0f}" for power in powers)])
    for rows in (600, 3000):
        times = [machine.seconds(partial(test, *draw("linear", rows, 1))) for test in TESTS.values()]
        machine.row([f"seconds at {rows} rows", *(f"{each:.3g}" for each in times)])


if __name__ == "__main__":
    main()
