"""The test given numbers: its power beside KCI and partial correlation, and its false alarms on rough curves.

Run it with OMP_NUM_THREADS=1. The peers need causal-learn, and --no-peers leaves them out.
"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial

import machine
import numpy as np

import kacim

LEVEL = 0.05
Sample = tuple[np.ndarray, np.ndarray, np.ndarray]  # x (n,), y (n,), and the given numbers z (n, q)
Curve = Callable[[np.ndarray], np.ndarray]  # from z (n, q) to (n,)

# Each takes x's own noise a, y's own noise b and the first given number, and returns what y gets in place of b.
LINKS: dict[str, Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]] = {
    "none: false alarms": lambda a, b, z: b,
    "linear": lambda a, b, z: b + 0.15 * a,
    "parabola": lambda a, b, z: b + 0.2 * a**2,
    "sine": lambda a, b, z: b + 0.45 * np.sin(3 * a),
    "spread": lambda a, b, z: b * np.exp(0.2 * a),
    "a slope that changes sign with z": lambda a, b, z: b + 0.2 * a * z,
}

# x and y are each the curve plus standard normal noise. The keys are the count of given numbers and the curve's name.
ROUGH_ROWS = 700
POWER_SAMPLES = 50
NOISE_CORRELATION = 0.2  # in the samples that measure power
CURVES: dict[tuple[int, str], Curve] = {
    (1, "a step of 5"): lambda z: 5.0 * (z[:, 0] >= 0.5),
    (1, "a step of 3"): lambda z: 3.0 * (z[:, 0] >= 0.5),
    (1, "a step of 1.5"): lambda z: 1.5 * (z[:, 0] >= 0.5),
    (1, "ten seasons of amplitude 2"): lambda z: 2 * np.sin(20 * np.pi * z[:, 0]),
    (1, "ten seasons of amplitude 0.5"): lambda z: 0.5 * np.sin(20 * np.pi * z[:, 0]),
    (2, "a step of 5 in the first"): lambda z: 5.0 * (z[:, 0] >= 0.5),
    (2, "ten seasons of amplitude 2 in the first"): lambda z: 2 * np.sin(20 * np.pi * z[:, 0]),
    (2, "a step of 5 in their mean"): lambda z: 5.0 * (z.mean(1) >= 0.5),
    (4, "a step of 3 in their mean"): lambda z: 3.0 * (z.mean(1) >= 0.5),
    (2, "a step of 6 in a corner"): lambda z: 6.0 * (z.mean(1) >= 0.85),
    (2, "ten seasons of amplitude 2 in their mean"): lambda z: 2 * np.sin(20 * np.pi * z.mean(1)),
    (2, "a step of 3 at a BMI of 30"): lambda z: 3.0 * ((50 + 70 * z[:, 0]) / (1.5 + z[:, 1] / 2) ** 2 > 30),
    (5, "30 times their product"): lambda z: 30 * z.prod(1),
    (5, "a sum of products of three"): lambda z: 12 * sum(np.roll(z - 0.5, k, 1)[:, :3].prod(1) for k in range(5)),
    (1, "a steep line, 50 z"): lambda z: 50 * z[:, 0],
    (1, "a smooth curve"): lambda z: 2 * np.sin(5 * z[:, 0]),
    (2, "a smooth curve of both"): lambda z: 2 * np.sin(3 * z[:, 0]) + 2 * z.prod(1),
    (5, "a plane"): lambda z: 2 * z.sum(1),
}
# Here x and y have no noise at all.
FIXED: dict[tuple[int, str], tuple[Curve, Curve]] = {
    (1, "two lines"): (lambda z: 1.8 * z[:, 0] + 32, lambda z: z[:, 0] + 273.15),
    (1, "two curves"): (lambda z: np.exp(3 * z[:, 0]), lambda z: np.sin(20 * np.pi * z[:, 0])),
    (1, "a flag and a rounded copy"): (lambda z: z[:, 0] >= 0.5, lambda z: z[:, 0].round(1)),
    (2, "their sum and their difference"): (lambda z: z.sum(1), lambda z: z[:, 0] - z[:, 1]),
    (2, "a curve and a flag of the first"): (lambda z: np.exp(3 * z[:, 0]), lambda z: z[:, 0] >= 0.5),
    (2, "their product and a ratio"): (lambda z: z.prod(1), lambda z: z[:, 0] / (1 + z[:, 1])),
}


def smooth_sample(link: str, rows: int, seed: int) -> Sample:
    """Return a sample with one given number for even seeds and two for odd ones. They move both means and spreads."""
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(rows, 1 + seed % 2))
    a, b = rng.normal(size=(2, rows))
    centre = z.sum(1) / z.shape[1] ** 0.5
    spread = np.exp(0.3 * z[:, -1])
    x = np.sin(centre) + centre / 2 + spread * a
    y = centre**2 / 2 + spread * LINKS[link](a, b, z[:, 0])
    return x, y, z


def rough_sample(curve: Curve, numbers: int, correlation: float, seed: int) -> Sample:
    """Return a sample whose sides follow one curve of uniform numbers, with noises of that correlation."""
    rng = np.random.default_rng(seed)
    z = rng.random((ROUGH_ROWS, numbers))
    a, b = rng.normal(size=(2, ROUGH_ROWS))
    return curve(z) + a, curve(z) + correlation * a + np.sqrt(1 - correlation**2) * b, z


def fixed_sample(curves: tuple[Curve, Curve], numbers: int, seed: int) -> Sample:
    """Return a sample whose sides are functions of uniform numbers."""
    z = np.random.default_rng(seed).random((ROUGH_ROWS, numbers))
    return curves[0](z), curves[1](z), z


def kacim_pvalue(x: np.ndarray, y: np.ndarray, z: np.ndarray, **options: int) -> float:
    return kacim.dependence(x, y, given=z, **options).pvalue


def peer_pvalue(name: str, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> float:
    from causallearn.utils.cit import CIT

    given_columns = list(range(2, 2 + z.shape[1]))
    return CIT(np.column_stack([x, y, z]), name)(0, 1, given_columns)


def rejected_and_answered(draw: Callable[[int], Sample], samples: int) -> list[str]:
    """Return the percentage of samples that the test rejects, and that in which it gives a p-value."""
    pvalues = np.array([kacim_pvalue(*draw(seed), seed=seed, permutations=199, steps=1) for seed in range(samples)])
    return [f"{100 * np.mean(pvalues <= LEVEL):.1f}", f"{100 * np.mean(~np.isnan(pvalues)):.0f}"]


def power_table(samples: int, with_peers: bool) -> None:
    tests = {"KacIM": kacim_pvalue}
    if with_peers:
        tests |= {"KCI": partial(peer_pvalue, "kci"), "partial correlation": partial(peer_pvalue, "fisherz")}
    machine.header("% rejected, 600 rows", *tests)
    quick_tests = tests | {"KacIM": partial(kacim_pvalue, steps=1)}  # the steps serve only the value
    for link in LINKS:
        drawn = [smooth_sample(link, 600, seed) for seed in range(samples)]
        powers = [np.mean([test(*sample) <= LEVEL for sample in drawn]) for test in quick_tests.values()]
        machine.row([link, *(f"{100 * power:.0f}" for power in powers)])
    for rows in (600, 3000):
        sample = smooth_sample("linear", rows, seed=1)
        times = [machine.seconds(partial(test, *sample)) for test in tests.values()]
        machine.row([f"seconds at {rows} rows", *(f"{seconds:.3g}" for seconds in times)])


def rough_table(null_samples: int) -> None:
    machine.header(
        "given numbers", "both sides follow", f"% false alarms of {null_samples}", "% with a p-value", "% found"
    )
    for (numbers, name), curve in CURVES.items():
        under_null = rejected_and_answered(partial(rough_sample, curve, numbers, 0), null_samples)
        power, _ = rejected_and_answered(partial(rough_sample, curve, numbers, NOISE_CORRELATION), POWER_SAMPLES)
        machine.row([numbers, name, *under_null, power])


def fixed_table(null_samples: int) -> None:
    machine.header("given numbers", "the sides are", "% false alarms", "% with a p-value")
    for (numbers, name), curves in FIXED.items():
        machine.row([numbers, name, *rejected_and_answered(partial(fixed_sample, curves, numbers), null_samples)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=100, help="for the table of power")
    parser.add_argument("--null-samples", type=int, default=300, help="for rough and fixed sides")
    parser.add_argument("--no-peers", action="store_true")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    print(machine.describe())
    power_table(args.samples, with_peers=not args.no_peers)
    rough_table(args.null_samples)
    fixed_table(args.null_samples)


if __name__ == "__main__":
    main()
