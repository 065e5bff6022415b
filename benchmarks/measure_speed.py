"""A million rows' peak memory, a table's time, and 20,000 rows' time beside dcor's. dcor needs about 16 GB."""

import resource

import machine
import numpy as np
from machine import seconds
from shapes import gaussians

import kacim


def million_rows(x: np.ndarray, y: np.ndarray) -> None:
    taken = seconds(lambda: print(kacim.dependence(x, y)))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # Linux counts in units of 1024 bytes
    print(f"A million rows of 16 and 16 columns: {taken:.1f} s; the process peaks at {peak:.2f} GB with the data.")


def all_pairs(noise: np.ndarray) -> None:
    from sklearn.datasets import load_breast_cancer

    table = load_breast_cancer(as_frame=True).frame
    for number in range(4):
        table[f"noise{number}"] = noise[: len(table), number]
    taken = seconds(lambda: kacim.dependence_table(table))
    print(f"All pairs of {table.shape[1]} columns and {len(table)} rows: {taken:.1f} s.")


def beside_dcor(x: np.ndarray, y: np.ndarray) -> None:
    ours = seconds(lambda: kacim.dependence(x, y, permutations=999))

    from peer_dcor import dcor_p  # only now: it would add to the peak, and Numba resets the number of threads

    dcor_p(x, y, 1)  # compiles, and touches its memory for the first time
    for_one = seconds(lambda: dcor_p(x, y, 1))
    for_eleven = seconds(lambda: dcor_p(x, y, 11))
    a_permutation = (for_eleven - for_one) / 10
    theirs = for_one + 998 * a_permutation
    print(f"20,000 rows, 999 permutations: {ours:.2f} s. dcor: {for_one:.1f} s for 1 and {for_eleven:.1f} s for 11,")
    print(f"so {theirs:.0f} s for 999: {theirs / ours:.0f} times as long.")


def main() -> None:
    print(machine.describe())
    x, y = gaussians(np.random.default_rng(0), 10**6, 16, 0.5)
    million_rows(x, y)
    all_pairs(noise=x)
    beside_dcor(x[:20_000].copy(), y[:20_000].copy())


if __name__ == "__main__":
    main()
