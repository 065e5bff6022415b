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
_PAIRWISE_METHODS = ("MI", "HSIC")
_BATCH_ROWS = 1024  # for the other methods

# The shares of each class that a split holds out.
_TEST_SHARE = 0.4
_VALIDATION_SHARE = 0.12
_TRAIN, _VALIDATION, _TEST = range(3)

_FIRST_DIMENSION = 10  # the paper's dimensions start here, and rise by a tenth of the columns
_MAX_SEED = 2**31
_MAX_DIMENSION = 10**6


@dataclass(frozen=True)
class Protocol:
    """What to compare, and on how many random splits."""

    methods: tuple[str, ...] = METHODS
    dimensions: tuple[int, ...] = ()  # none means the paper's steps
    seed: int = 0  # of the first split
    runs: int = 25
    pairwise_batch: int = 1024  # rows a step, for the methods that compare all pairs of rows

    @classmethod
    def checked(
        cls, methods: Sequence[str] | None, dimensions: Sequence[int] | None, seed: int, runs: int, pairwise_batch: int
    ) -> Self:
        """Return the protocol that the command's flags give, or raise an error that names a wrong one."""
        chosen_methods = _canonical_methods(methods or METHODS)
        chosen_dimensions = tuple(dimensions or ())
        _require_range("--runs", runs, 1, MAX_RUNS)
        _require_range("--seed", seed, 0, _MAX_SEED)
        _require_range("--pairwise-batch", pairwise_batch, 2, MAX_ROWS_EIGENVALUES)
        for dimension in chosen_dimensions:
            _require_range("--dimensions", dimension, 1, _MAX_DIMENSION)
        return cls(chosen_methods, chosen_dimensions, seed, runs, pairwise_batch)

    def dimensions_of(self, dataset: Dataset, method: str) -> list[int]:
        """Return the dimensions to try, in order. One that the method can't reach gives way to its largest."""
        width = dataset.x.shape[1]
        if method == "RAW":
            return [width]

        train, _, _ = split(dataset.y, seed=0)  # every seed gives the same number of rows
        largest = min(width, len(train) - 1)
        if method == "LDA":
            largest = min(largest, int(dataset.y.max()))  # one fewer than the classes

        first = _FIRST_DIMENSION if width > _FIRST_DIMENSION else 1
        papers_dimensions = range(first, width + 1, max(1, round(width / 10)))
        return sorted({min(dimension, largest) for dimension in self.dimensions or papers_dimensions})


def _canonical_methods(names: Sequence[str]) -> tuple[str, ...]:
    """Return the methods that `names` give in any case, spelled as in `METHODS` and each once."""
    spellings = {method.lower(): method for method in METHODS}
    for name in names:
        if name.lower() not in spellings:
            raise UserError(f"There is no method {name!r}. {suggestion(name, METHODS)}")
    return tuple(dict.fromkeys(spellings[name.lower()] for name in names))


def _require_range(flag: str, value: int, low: int, high: int) -> None:
    """Raise unless the flag's value lies from `low` to `high`."""
    if not low <= value <= high:
        raise UserError(f"{flag} must lie from {low} to {high:,}, not at {value}.")


@dataclass(frozen=True)
class Fit:
    """The result of one method at one dimension on one split."""

    dataset: str
    method: str
    seed: int
    dimension: int
    validation: float  # the accuracy on the validation rows
    test: float  # the accuracy on the test rows
    seconds: float  # the time to fit the extractor


def split(classes: np.ndarray, seed: int) -> list[np.ndarray]:
    """Return the rows to train on, to validate and to test, each in random order.

    They hold 0.48, 0.12 and 0.40 of each class, and at least one of its rows.
    """
    order = np.random.default_rng(seed).permutation(len(classes))
    sides = np.full(len(classes), _TRAIN)  # for each place in that order
    for label in np.unique(classes):
        places = np.flatnonzero(classes[order] == label)
        test_count = max(1, round(_TEST_SHARE * len(places)))
        validation_count = max(1, round(_VALIDATION_SHARE * len(places)))
        sides[places[:test_count]] = _TEST
        sides[places[test_count : test_count + validation_count]] = _VALIDATION
    return [order[sides == side] for side in (_TRAIN, _VALIDATION, _TEST)]


def compare(datasets: Sequence[Dataset], protocol: Protocol, folder: Path) -> list[Fit]:
    """Return every fit. Each is kept in `folder` under a name that says what made it, and is not made twice."""
    plan = []
    for dataset, method in product(datasets, protocol.methods):
        plan += [(dataset, method, dimension) for dimension in protocol.dimensions_of(dataset, method)]
    seeds = range(protocol.seed, protocol.seed + protocol.runs)
    fit_folders = {dataset.name: folder / "fits" / dataset.fingerprint for dataset in datasets}

    fits = []
    with bar("Fitting", len(seeds) * len(plan)) as advance:
        for seed, (dataset, method, dimension) in product(seeds, plan):
            batch_size = protocol.pairwise_batch if method in _PAIRWISE_METHODS else _BATCH_ROWS
            path = fit_folders[dataset.name] / f"{method}-batch{batch_size}-dimension{dimension}-seed{seed}.json"
            fit = _stored(path, dataset.name)
            if fit is None:
                fit = _fit(dataset, method, dimension, seed, batch_size)
                checksums.write_checked_json(path, asdict(fit))
            fits.append(fit)
            advance()
    return fits


def _stored(path: Path, dataset_name: str) -> Fit | None:
    """Return the fit in that file under the data set's present name, or None if it is missing or damaged."""
    try:
        fit = Fit(**checksums.read_checked_json(path))
    except FileNotFoundError:
        return None
    except (checksums.Damaged, TypeError):
        say(f"{path} is damaged, so that fit is made again.", "yellow")
        return None
    return replace(fit, dataset=dataset_name)


def _fit(dataset: Dataset, method: str, dimension: int, seed: int, batch_size: int) -> Fit:
    """Fit an extractor on one split, and score a logistic regression on its features."""
    train, validation, test = split(dataset.y, seed)
    x = StandardScaler().fit(dataset.x[train]).transform(dataset.x)
    y = dataset.y
    extractor_rows = train[:NCA_ROWS] if method == "NCA" else train

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        start = time.perf_counter()
        try:
            extractor = _extractor(method, dimension, seed, batch_size)
            extractor.fit(x[extractor_rows], y[extractor_rows])
        except (ValueError, IndexError) as error:
            raise UserError(
                f"{method} can't be fitted to {dataset.name}: {error}. Leave it out of --methods."
            ) from None
        seconds = time.perf_counter() - start
        features = extractor.transform(x)
        classifier = LogisticRegression(max_iter=1000).fit(features[train], y[train])

    validation_accuracy = float(classifier.score(features[validation], y[validation]))
    test_accuracy = float(classifier.score(features[test], y[test]))
    return Fit(dataset.name, method, seed, dimension, validation_accuracy, test_accuracy, seconds)


def _extractor(method: str, dimension: int, seed: int, batch_size: int) -> Any:
    """Return the method's scikit-learn transformer, not yet fitted."""
    if method in _OBJECTIVES:
        return KacIMExtractor(
            dimension, objective=_OBJECTIVES[method], target_type="classes", batch_size=batch_size, random_state=seed
        )
    rivals = {
        "RAW": FunctionTransformer(),
        "NCA": NeighborhoodComponentsAnalysis(dimension, random_state=seed),
        "PCA": PCA(dimension, random_state=seed),
        "LDA": LinearDiscriminantAnalysis(n_components=dimension),
    }
    return rivals[method]
