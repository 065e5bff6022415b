"""Power at level 0.05 beside dcor and HSIC, on equal rows. Run it with OMP_NUM_THREADS=1."""

import argparse
from collections.abc import Callable, Iterable

import machine
import numpy as np
import torch
from hyppo.independence import Hsic
from hyppo.tools import SIMULATIONS
from peer_dcor import dcor_p
from shapes import SHAPES, Sample

import kacim

PERMUTATIONS = 199
Test = Callable[[np.ndarray, np.ndarray], float]
TESTS: dict[str, Test] = {
    "KacIM": lambda x, y: kacim.dependence(x, y, permutations=PERMUTATIONS, steps=1).pvalue,  # steps serve the value
    "dcor": lambda x, y: dcor_p(x, y, PERMUTATIONS),
    # hyppo's default p-value is conservative, so HSIC also gets an exact one, from this package's faster code.
    "HSIC, permuted": lambda x, y: (
        kacim.dependence(x, y, method="hsic", bias_corrected=True, permutations=PERMUTATIONS).pvalue
    ),
    "hyppo's HSIC": lambda x, y: Hsic().test(x, y).pvalue,
}


def simulated(name: str, rows: int, width: int, seed: int) -> Sample:
    np.random.seed(seed)
    return SIMULATIONS[name](rows, width, **({} if name == "multiplicative_noise" else {"noise": True}))


def table(title: str, tests: dict[str, Test], cells: Iterable[tuple[str, list[Sample]]]) -> None:
    machine.header(title, *tests)
    found = []
    for name, samples in cells:
        found.append([100 * np.mean([test(*sample) <= 0.05 for sample in samples]) for test in tests.values()])
        machine.row([name, *(f"{power:.0f}" for power in found[-1])])
    machine.row(["mean", *(f"{power:.1f}" for power in np.mean(found, axis=0))])
    print(f"\nThe best peer of each row averages {np.array(found)[:, 1:].max(1).mean():.1f}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=200)
    samples = range(parser.parse_args().samples)
    torch.set_num_threads(1)  # Numba, which the peers load, resets it
    print(machine.describe())
    ours = ((name, [draw(np.random.default_rng(seed), 200, 1) for seed in samples]) for name, draw in SHAPES.items())
    table("% rejected, 200 rows", TESTS, ours)
    names = [name for name in SIMULATIONS if name != "multimodal_independence"]
    for width in (1, 3):
        theirs = (
            (name, [simulated(name, 100 if seed % 2 else 40, width, seed) for seed in samples[: len(samples) // 2]])
            for name in names
        )
        table(f"hyppo's shapes of width {width}, 40 and 100 rows", dict(list(TESTS.items())[:3]), theirs)


if __name__ == "__main__":
    main()
