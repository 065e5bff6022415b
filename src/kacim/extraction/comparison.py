"""The paper's comparison: each extractor at each dimension on random splits, scored by logistic regression."""

import time
import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NeighborhoodComponentsAnalysis
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from kacim.config.settings import MAX_RUNS
from kacim.extraction.datasets import Dataset
from kacim.extraction.extractor import KacIMExtractor
from kacim.measures.pairwise import MAX_ROWS_EIGENVALUES
from kacim.plumbing import checksums
from kacim.plumbing.errors import UserError, suggestion
from kacim.plumbing.progress import bar, say

METHODS = ("RAW", "KacIM", "KacIM-many", "MI", "HSIC", "NCA", "PCA", "LDA")
NCA_ROWS = 3000  # its time and memory grow with the square of the rows
_OBJECTIVES = {"KacIM": "single", "KacIM-many": "many", "MI": "mi", "HSIC": "hsic"}


@dataclass(frozen=True)
class Protocol:
    methods: tuple[str, ...] = METHODS
    dimensions: tuple[int, ...] = ()  # none means the paper's steps
    seed: int = 0
    runs: int = 25
    pairwise_batch: int = 1024

    @classmethod
    def checked(
        cls, methods: Sequence[str] | None, dimensions: Sequence[int] | None, seed: int, runs: int, pairwise_batch: int
    ) -> Self:
        known = {method.lower(): method for method in METHODS}
        for name in methods or ():
            if name.lower() not in known:
                raise UserError(f"There is no method {name!r}. {suggestion(name, METHODS)}")
        for flag, value, low, high in (
            ("--runs", runs, 1, MAX_RUNS),
            ("--seed", seed, 0, 2**31),
            ("--pairwise-batch", pairwise_batch, 2, MAX_ROWS_EIGENVALUES),
            *(("--dimensions", dimension, 1, 10**6) for dimension in dimensions or ()),
        ):
            if not low <= value <= high:
                raise UserError(f"{flag} must lie from {low} to {high:,}, not at {value}.")
        chosen = tuple(dict.fromkeys(known[name.lower()] for name in methods or METHODS))
        return cls(chosen, tuple(dimensions or ()), seed, runs, pairwise_batch)

    def dimensions_of(self, dataset: Dataset, method: str) -> list[int]:
        """A dimension that the method can't reach gives way to its largest."""
        width = dataset.x.shape[1]
        if method == "RAW":
            return [width]
        most = min(width, len(split(dataset.y, 0)[0]) - 1, int(dataset.y.max()) if method == "LDA" else width)
        wanted = self.dimensions or range(10 if width > 10 else 1, width + 1, max(1, round(width / 10)))
        return sorted({min(dimension, most) for dimension in wanted})


@dataclass(frozen=True)
class Fit:
    dataset: str
    method: str
    seed: int
    dimension: int
    validation: float
    test: float
    seconds: float


def split(classes: np.ndarray, seed: int) -> list[np.ndarray]:
    """Rows to train on, validate and test: 0.48, 0.12 and 0.40 of each class, and at least one, in random order."""
    order = np.random.default_rng(seed).permutation(len(classes))
    sides = np.zeros(len(classes), int)
    for label in np.unique(classes):
        rows = np.flatnonzero(classes[order] == label)
        tested, validated = max(1, round(0.4 * len(rows))), max(1, round(0.12 * len(rows)))
        sides[rows[:tested]], sides[rows[tested : tested + validated]] = 2, 1
    return [order[sides == side] for side in range(3)]


def compare(datasets: Sequence[Dataset], protocol: Protocol, folder: Path) -> list[Fit]:
    """Every fit. Each is kept in `folder` under a name that says what made it, and is not made twice."""
    plan = [(d, m, size) for d in datasets for m in protocol.methods for size in protocol.dimensions_of(d, m)]
    homes = {dataset.name: folder / "fits" / dataset.fingerprint for dataset in datasets}
    fits = []
    with bar("Fitting", protocol.runs * len(plan)) as advance:
        for seed, (dataset, method, size) in product(range(protocol.seed, protocol.seed + protocol.runs), plan):
            batch = protocol.pairwise_batch if method in ("MI", "HSIC") else 1024
            path = homes[dataset.name] / f"{method}-batch{batch}-dimension{size}-seed{seed}.json"
            if (fit := _stored(path, dataset.name)) is None:
                checksums.write_checked_json(path, asdict(fit := _fit(dataset, method, size, seed, batch)))
            fits.append(fit)
            advance()
    return fits


def _stored(path: Path, name: str) -> Fit | None:
    try:
        return replace(Fit(**checksums.read_checked_json(path)), dataset=name)
    except FileNotFoundError:
        return None
    except (checksums.Damaged, TypeError):
        say(f"{path} is damaged, so that fit is made again.", "yellow")
        return None


def _fit(dataset: Dataset, method: str, dimension: int, seed: int, batch: int) -> Fit:
    train, validation, test = split(dataset.y, seed)
    x, y = StandardScaler().fit(dataset.x[train]).transform(dataset.x), dataset.y
    fitted = train[:NCA_ROWS] if method == "NCA" else train
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        start = time.perf_counter()
        try:
            extractor = _extractor(method, dimension, seed, batch).fit(x[fitted], y[fitted])
        except (ValueError, IndexError) as error:
            raise UserError(
                f"{method} can't be fitted to {dataset.name}: {error}. Leave it out of --methods."
            ) from None
        seconds, features = time.perf_counter() - start, extractor.transform(x)
        classifier = LogisticRegression(max_iter=1000).fit(features[train], y[train])
    on_validation, on_test = (float(classifier.score(features[rows], y[rows])) for rows in (validation, test))
    return Fit(dataset.name, method, seed, dimension, on_validation, on_test, seconds)


def _extractor(method: str, dimension: int, seed: int, batch: int) -> Any:
    if method in _OBJECTIVES:
        objective = _OBJECTIVES[method]
        return KacIMExtractor(
            dimension, objective=objective, target_type="classes", batch_size=batch, random_state=seed
        )
    return {
        "RAW": FunctionTransformer(),
        "NCA": NeighborhoodComponentsAnalysis(dimension, random_state=seed),
        "PCA": PCA(dimension, random_state=seed),
        "LDA": LinearDiscriminantAnalysis(n_components=dimension),
    }[method]
