"""A million rows' peak memory, a table's time, and 20,000 rows' time beside dcor's. dcor needs about 16 GB."""

import resource

import machine
import numpy as np
from machine import seconds
from shapes import gaussians

import kacim


def main() -> None:
    print(machine.describe())
    x, y = gaussians(np.random.default_rng(0), 10**6, 16, 0.5)
    taken = seconds(lambda: print(kacim.dependence(x, y)))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"A million rows of 16 and 16 columns: {taken:.1f} s; the process peaks at {peak:.2f} GB with the data.")

    from sklearn.datasets import load_breast_cancer

    table = load_breast_cancer(as_frame=True).frame
    table = table.assign(**{f"noise{number}": x[: len(table), number] for number in range(4)})
    taken = seconds(lambda: kacim.dependence_table(table))
    print(f"All pairs of {table.shape[1]} columns and {len(table)} rows: {taken:.1f} s.")

    x, y = x[:20_000].copy(), y[:20_000].copy()
    ours = seconds(lambda: kacim.dependence(x, y, permutations=999))

    from peer_dcor import dcor_p  # only now: it would add to the peak, and Numba resets the number of threads

    dcor_p(x, y, 1)  # compiles, and touches its memory for the first time
    one, more = (seconds(lambda count=count: dcor_p(x, y, count)) for count in (1, 11))
    theirs = one + 998 * (more - one) / 10
    print(f"20,000 rows, 999 permutations: {ours:.2f} s. dcor: {one:.1f} s for 1 and {more:.1f} s for 11,")
    print(f"so {theirs:.0f} s for 999: {theirs / ours:.0f} times as long.")


if __name__ == "__main__":
    main()
