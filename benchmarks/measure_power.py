"""Power at level 0.05 beside dcor and hyppo, at equal rows and at equal time. Run it with OMP_NUM_THREADS=1."""

import argparse
import time
from collections.abc import Callable

import machine
import numpy as np
import torch
from hyppo.independence import Hsic
from peer_dcor import dcor_p
from shapes import SHAPES, Shape

import kacim

PERMUTATIONS = 199
Test = Callable[[np.ndarray, np.ndarray], float]
TESTS: dict[str, Test] = {
    "KacIM": lambda x, y: kacim.dependence(x, y, permutations=PERMUTATIONS).pvalue,
    "dcor": lambda x, y: dcor_p(x, y, PERMUTATIONS),
    "hyppo HSIC, χ²": lambda x, y: Hsic().test(x, y).pvalue,
    # hyppo's default p-value is conservative, so HSIC also gets an exact one, from this package's faster code.
    "HSIC, permuted": lambda x, y: (
        kacim.dependence(x, y, method="hsic", bias_corrected=True, permutations=PERMUTATIONS).pvalue
    ),
}


def power(test: Test, shape: Shape, rows: int, strength: float, samples: int) -> str:
    rejected = [test(*shape(np.random.default_rng(seed), rows, strength)) <= 0.05 for seed in range(samples)]
    return f"{100 * np.mean(rejected):.0f}"


def rows_within(test: Test, shape: Shape, seconds: float) -> int:
    """The most rows, in steps of a quarter, on which the test takes no longer."""

    def cost(rows: int) -> float:
        sample, start = shape(np.random.default_rng(0), rows, 1), time.process_time()
        test(*sample)
        return time.process_time() - start

    rows = 100
    while any(cost(round(1.25 * rows)) <= seconds for _ in range(2)):
        rows = round(1.25 * rows)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=100)
    parser.add_argument("--seconds", type=float, default=0.15)
    args = parser.parse_args()
    torch.set_num_threads(1)  # Numba, which the peers load, resets it
    print(machine.describe())
    machine.header("% rejected, 200 rows", *TESTS)
    for name, shape in SHAPES.items():
        machine.row([name, *(power(test, shape, 200, 1, args.samples) for test in TESTS.values())])
    timed = dict(list(TESTS.items())[:3])
    machine.header(f"% rejected (rows) in {args.seconds} s, half the strength", *timed)
    for name, shape in SHAPES.items():
        rows = {test: rows_within(test, shape, args.seconds) for test in timed.values()}
        machine.row([name, *(f"{power(test, shape, n, 0.5, args.samples)} ({n})" for test, n in rows.items())])


if __name__ == "__main__":
    main()
