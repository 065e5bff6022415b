"""Power at level 0.05 beside dcor and HSIC, on equal rows. Run it with OMP_NUM_THREADS=1."""

import argparse
from collections.abc import Callable, Iterable, Iterator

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


def our_shapes(samples: int) -> Iterator[tuple[str, list[Sample]]]:
    """Yield each shape's name with its samples of 200 rows."""
    for name, draw in SHAPES.items():
        yield name, [draw(np.random.default_rng(seed), 200, 1) for seed in range(samples)]


def hyppos_shapes(samples: int, width: int) -> Iterator[tuple[str, list[Sample]]]:
    """Yield each of hyppo's dependent shapes with its samples, which have 40 and 100 rows in turn."""
    for name, simulate in SIMULATIONS.items():
        if name == "multimodal_independence":
            continue
        options = {} if name == "multiplicative_noise" else {"noise": True}  # that one has no such option
        drawn = []
        for seed in range(samples):
            np.random.seed(seed)  # hyppo draws from the global generator
            rows = 100 if seed % 2 else 40
            drawn.append(simulate(rows, width, **options))
        yield name, drawn


def table(title: str, tests: dict[str, Test], shapes: Iterable[tuple[str, list[Sample]]]) -> None:
    """Print each test's power on each shape. The first test is ours, and the others are its peers."""
    machine.header(title, *tests)
    powers_by_shape = []
    for name, samples in shapes:
        powers = [100 * np.mean([test(*sample) <= 0.05 for sample in samples]) for test in tests.values()]
        powers_by_shape.append(powers)
        machine.row([name, *(f"{power:.0f}" for power in powers)])
    machine.row(["mean", *(f"{power:.1f}" for power in np.mean(powers_by_shape, axis=0))])
    best_peers = np.array(powers_by_shape)[:, 1:].max(1)
    print(f"\nThe best peer of each row averages {best_peers.mean():.1f}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=200)
    samples = parser.parse_args().samples
    torch.set_num_threads(1)  # Numba, which the peers load, resets it
    print(machine.describe())
    table("% rejected, 200 rows", TESTS, our_shapes(samples))
    exact_tests = {name: test for name, test in TESTS.items() if name != "hyppo's HSIC"}
    for width in (1, 3):
        table(f"hyppo's shapes of width {width}, 40 and 100 rows", exact_tests, hyppos_shapes(samples // 2, width))


if __name__ == "__main__":
    main()
