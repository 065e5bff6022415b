"""The default test's false alarms where the null hypothesis holds, and its fitted tail. Use OMP_NUM_THREADS=1."""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import machine
import numpy as np
import pandas as pd
from numpy.random import Generator

import kacim

Null = tuple[Any, Any, dict[str, Any]]  # x, y, and the keywords of `dependence`
LAWS: list[Callable[[Generator, Any], np.ndarray]] = [
    lambda rng, size: rng.normal(size=size),
    lambda rng, size: rng.standard_cauchy(size),
    lambda rng, size: rng.lognormal(0, 2, size),
    lambda rng, size: rng.poisson(1.0, size),
    lambda rng, size: rng.random(size) < 0.1,
    lambda rng, size: rng.choice(list("abc"), size),
]
NUMERIC_LAWS = LAWS[:-1]
CURVES = [lambda z: z, lambda z: np.sin(2 * z), np.square, lambda z: 2 * np.tanh(2 * z), np.abs]


def any_law(rng: Generator, size: Any, laws: list = LAWS) -> np.ndarray:
    """Return values from one of the laws, chosen at random."""
    return laws[rng.integers(len(laws))](rng, size)


def plain(rng: Generator) -> Null:
    """Return 20 to 300 rows with 1 to 6 columns a side."""
    rows = rng.integers(20, 301)
    x = any_law(rng, (rows, rng.integers(1, 7)))
    y = any_law(rng, (rows, rng.integers(1, 7)))
    return x, y, {}


def grouped(rng: Generator) -> Null:
    """Return 15 to 150 groups of unequal size. Each side is constant in a group, or varies in it a little or a lot."""
    count = rng.integers(15, 151)
    groups = np.repeat(np.arange(count), rng.geometric(rng.uniform(0.15, 0.7), count))

    def side() -> np.ndarray:
        of_group = any_law(rng, count, NUMERIC_LAWS)
        spread_within = rng.choice([0, 0.3, 3])
        return of_group[groups] + spread_within * any_law(rng, len(groups), NUMERIC_LAWS)

    return side(), side(), {"groups": groups}


def given_classes(rng: Generator) -> Null:
    """Return 40 to 300 rows in 2 to 7 classes, which move both means and both spreads."""
    z = rng.integers(rng.integers(2, 8), size=rng.integers(40, 301))

    def side() -> np.ndarray:
        means = rng.normal(size=8)
        spreads = rng.lognormal(0, 0.5, 8)
        return means[z] + spreads[z] * any_law(rng, len(z), NUMERIC_LAWS)

    return side(), side(), {"given": z}


def given_numbers(rng: Generator, rows: int, width: int) -> Null:
    """Return rows with `width` given numbers, which move both means and both spreads."""
    z = rng.normal(size=(rows, width))
    spread = np.exp(0.4 * z.sum(1) / width**0.5)

    def side() -> np.ndarray:
        mean = sum(CURVES[rng.integers(len(CURVES))](column) for column in z.T)
        return mean + spread * rng.standard_t(rng.choice([4, 100]), rows)

    return side(), side(), {"given": z}


def flags_given_a_number(rng: Generator) -> Null:
    """Return two flags, common or rare, whose odds rise with a given number."""
    z = rng.normal(size=300)
    x, y = rng.logistic(size=(2, 300)) + z > rng.uniform(0, 2.5)
    return x, y, {"given": z}


def groups_and(rng: Generator, given: str) -> Null:
    """Return groups with given "classes" or "numbers", which in half of the samples are constant in a group."""
    x, y, options = grouped(rng)
    z = rng.normal(size=len(x))
    if rng.random() < 0.5:
        z = z[options["groups"]]
    if given == "classes":
        z = z > 0
    return x + z, y + z**2, options | {"given": z}


NULLS: dict[str, Callable[[Generator], Null]] = {
    "plain": plain,
    "groups": grouped,
    "given classes": given_classes,
    "given one number, 200 rows": partial(given_numbers, rows=200, width=1),
    "given two numbers, 600 rows": partial(given_numbers, rows=600, width=2),
    "two flags given a number": flags_given_a_number,
    "groups, given classes": partial(groups_and, given="classes"),
    "groups, given a number": partial(groups_and, given="numbers"),
}


def false_alarms(samples: int) -> None:
    """Print how often the test rejects under each null hypothesis."""
    machine.header(f"% of {samples} null samples", "p ≤ 0.05", "p ≤ 0.01")
    for name, draw in NULLS.items():
        pvalues = np.empty(samples)
        for seed in range(samples):
            x, y, options = draw(np.random.default_rng(seed))
            pvalues[seed] = kacim.dependence(x, y, seed=seed, permutations=199, steps=1, **options).pvalue
        machine.row([name, *(f"{100 * np.mean(pvalues <= level):.1f}" for level in (0.05, 0.01))])


def tail_under_the_null(rng: Generator) -> None:
    """Print how many null pairs get small p-values. With 199 permutations, those under 0.005 are the fitted tail's."""
    frame = pd.DataFrame({number: LAWS[number % len(LAWS)](rng, 100) for number in range(201)})
    pvalues = kacim.dependence_table(frame, permutations=199).pvalue
    counts = ", ".join(f"{(pvalues <= level).sum()} have p ≤ {level}" for level in (0.05, 0.01, 0.001, 0.0001))
    print(f"\nOf {len(pvalues)} null pairs, {counts}.")


def tail_against_counting(rng: Generator) -> None:
    """Print the fitted tail's p-value over that of 100,000 permutations, for dependent pairs."""
    near_ratios = []
    far_ratios = []
    for seed in range(150):
        x = any_law(rng, 60, NUMERIC_LAWS).astype(float)
        noise = any_law(rng, 60, NUMERIC_LAWS).astype(float)
        if seed % 2:
            y = pd.Series(x).rank() / 25 + pd.Series(noise).rank() / 17
        else:
            y = np.where(rng.random(60) < 0.5, x, noise)
        fitted = kacim.dependence(x, y, seed=seed, steps=1).pvalue
        if not 1e-6 < fitted < 1e-3:
            continue
        counted = kacim.dependence(x, y, permutations=100_000, steps=1).pvalue
        if 1e-4 <= counted <= 1e-3:
            near_ratios.append(fitted / counted)
        elif 3e-5 <= counted < 1e-4:
            far_ratios.append(fitted / counted)

    machine.header("p from 100,000 permutations", "pairs", "the tail's p over it: least", "median", "greatest")
    for name, ratios in (("0.0001 to 0.001", near_ratios), ("0.00003 to 0.0001", far_ratios)):
        quantiles = np.quantile(ratios or [np.nan], [0, 0.5, 1])
        machine.row([name, len(ratios), *(f"{ratio:.2g}" for ratio in quantiles)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=1000)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    print(machine.describe())
    false_alarms(arguments.samples)
    generator = np.random.default_rng(0)
    tail_under_the_null(generator)
    tail_against_counting(generator)
