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

Null = tuple[Any, Any, dict[str, Any]]
LAWS: list[Callable[[Generator, Any], np.ndarray]] = [
    lambda rng, size: rng.normal(size=size),
    lambda rng, size: rng.standard_cauchy(size),
    lambda rng, size: rng.lognormal(0, 2, size),
    lambda rng, size: rng.poisson(1.0, size),
    lambda rng, size: rng.random(size) < 0.1,
    lambda rng, size: rng.choice(list("abc"), size),
]
CURVES = [lambda z: z, lambda z: np.sin(2 * z), np.square, lambda z: 2 * np.tanh(2 * z), np.abs]


def any_law(rng: Generator, size: Any, laws: int = len(LAWS)) -> np.ndarray:
    return LAWS[rng.integers(laws)](rng, size)


def plain(rng: Generator) -> Null:
    rows = rng.integers(20, 301)
    return any_law(rng, (rows, rng.integers(1, 7))), any_law(rng, (rows, rng.integers(1, 7))), {}


def grouped(rng: Generator) -> Null:
    """15 to 150 groups of unequal size. Each side is constant in a group, or varies in it a little or a lot."""
    count = rng.integers(15, 151)
    groups = np.repeat(np.arange(count), rng.geometric(rng.uniform(0.15, 0.7), count))
    x, y = (any_law(rng, count, 5)[groups] + rng.choice([0, 0.3, 3]) * any_law(rng, len(groups), 5) for _ in "xy")
    return x, y, {"groups": groups}


def given_classes(rng: Generator) -> Null:
    z = rng.integers(rng.integers(2, 8), size=rng.integers(40, 301))
    x, y = (rng.normal(size=8)[z] + rng.lognormal(0, 0.5, 8)[z] * any_law(rng, len(z), 5) for _ in "xy")
    return x, y, {"given": z}


def given_numbers(rng: Generator, rows: int, width: int) -> Null:
    """The numbers move both means and both spreads."""
    z = rng.normal(size=(rows, width))
    x, y = (
        sum(CURVES[rng.integers(len(CURVES))](column) for column in z.T)
        + np.exp(0.4 * z.sum(1) / width**0.5) * rng.standard_t(rng.choice([4, 100]), rows)
        for _ in "xy"
    )
    return x, y, {"given": z}


def flags_given_a_number(rng: Generator) -> Null:
    z = rng.normal(size=300)
    return *(rng.logistic(size=(2, 300)) + z > rng.uniform(0, 2.5)), {"given": z}


def groups_and(rng: Generator, given: str) -> Null:
    x, y, options = grouped(rng)
    z = rng.normal(size=len(x))
    z = z[options["groups"]] if rng.random() < 0.5 else z
    z = z > 0 if given == "classes" else z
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
    machine.header(f"% of {samples} null samples", "p ≤ 0.05", "p ≤ 0.01")
    for name, draw in NULLS.items():
        drawn = enumerate(draw(np.random.default_rng(seed)) for seed in range(samples))
        found = [kacim.dependence(x, y, seed=i, permutations=199, steps=1, **more).pvalue for i, (x, y, more) in drawn]
        machine.row([name, *(f"{100 * np.mean(np.array(found) <= level):.1f}" for level in (0.05, 0.01))])


def tail() -> None:
    """With 199 permutations, every p-value under 0.005 is the fitted tail's."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({number: LAWS[number % len(LAWS)](rng, 100) for number in range(201)})
    found = kacim.dependence_table(frame, permutations=199).pvalue
    counts = ", ".join(f"{(found <= level).sum()} have p ≤ {level}" for level in (0.05, 0.01, 0.001, 0.0001))
    print(f"\nOf {len(found)} null pairs, {counts}.")
    machine.header("p from 100,000 permutations", "pairs", "the tail's p over it: least", "median", "greatest")
    ratios: dict[str, list[float]] = {"0.0001 to 0.001": [], "0.00003 to 0.0001": []}
    for seed in range(150):
        x, noise = (any_law(rng, 60, 5).astype(float) for _ in "xy")
        y = (
            pd.Series(x).rank() / 25 + pd.Series(noise).rank() / 17
            if seed % 2
            else np.where(rng.random(60) < 0.5, x, noise)
        )
        if 1e-6 < (fitted := kacim.dependence(x, y, seed=seed, steps=1).pvalue) < 1e-3:
            counted = kacim.dependence(x, y, permutations=100_000, steps=1).pvalue
            if 3e-5 <= counted <= 1e-3:
                list(ratios.values())[counted < 1e-4].append(fitted / counted)
    for name, own in ratios.items():
        machine.row([name, len(own), *(f"{ratio:.2g}" for ratio in np.quantile(own or [np.nan], [0, 0.5, 1]))])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=1000)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    print(machine.describe())
    false_alarms(arguments.samples)
    tail()
