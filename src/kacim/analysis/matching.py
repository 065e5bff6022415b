"""Which runs of two results folders tested the same images, and so can be paired."""

import posixpath
from typing import NamedTuple

from kacim.config.arms import BASELINE, Run
from kacim.plumbing.errors import UserError, short_list
from kacim.results.folder import ResultsFolder, differing_settings


class _TestSet(NamedTuple):
    """The test set of one run, in a form that is equal for folders whose images lie under different roots."""

    site: str | None  # the one that was left out
    truth_by_name: dict[str, int]  # an image's name is its path below the folder that holds them all


def _test_sets(results: ResultsFolder) -> dict[Run, _TestSet]:
    """Return the test set of each of a folder's scored runs."""
    test_sets = {}
    for record in results.records():
        if record.scored:
            predictions = results.predictions(record.run)
            root = posixpath.commonprefix(list(predictions.ids)).rpartition("/")[0]
            names = [path.removeprefix(f"{root}/") for path in predictions.ids]
            test_sets[record.run] = _TestSet(record.left_out, dict(zip(names, predictions.truth, strict=True)))
    return test_sets


class Reference:
    """The first folder's baseline, with which the runs of every folder are paired."""

    def __init__(self, results: ResultsFolder) -> None:
        self.results = results
        self.by_seed = {run.seed: test_set for run, test_set in _test_sets(results).items() if run.arm == BASELINE}
        if not self.by_seed:
            raise UserError(
                f"{results.path} has no finished run of the baseline with test images. The first folder's baseline "
                "is what the others are compared with: finish that study, or name another folder first."
            )

    def matching_runs(self, results: ResultsFolder) -> list[Run]:
        """Return those of a folder's runs that tested the same images as the baseline did on that seed.

        A folder with no such run is refused, with the reason.
        """
        test_sets = _test_sets(results)
        matched = [run for run, test_set in test_sets.items() if test_set == self.by_seed.get(run.seed)]
        reason = self._obstacle(results, list(test_sets))
        if not reason and not matched:
            run = next(run for run in test_sets if run.seed in self.by_seed)
            reason = self._how_the_images_differ(results, run.seed, test_sets[run].truth_by_name)
        if reason:
            raise UserError(f"{results.path} can't be compared with {self.results.path}: {reason}")
        return matched

    def _obstacle(self, results: ResultsFolder, scored: list[Run]) -> str | None:
        """Return why no run of a folder can be paired, whatever their images are called."""
        if not scored:
            return "it has no finished run with test images."
        if results.classes != self.results.classes or results.study.data.positive != self.results.study.data.positive:
            return (
                f"its classes are {_classes_of(results)}, and the other's are {_classes_of(self.results)}. "
                "Train both with the same labels and the same --positive."
            )

        # A test set's fingerprint depends on the training data's groups too, so alone it proves nothing.
        differing = differing_settings(self.results.study.identity, results.study.identity)
        if "data" not in differing and "test_data" in differing and all(differing["test_data"]):
            return "they do not test the same images, because their --test-data differ."

        seeds = sorted({run.seed for run in scored})
        if self.by_seed.keys().isdisjoint(seeds):
            return (
                f"they share no seed, and so no test set. Its seeds are {short_list(seeds)}, and the baseline's are "
                f"{short_list(self.by_seed)}. Train both with the same --seed and --runs."
            )
        return None

    def _how_the_images_differ(self, results: ResultsFolder, seed: int, actual: dict[str, int]) -> str:
        """Return why a folder did not test the baseline's images, with one seed's `actual` ones as the example."""
        wanted = self.by_seed[seed].truth_by_name
        shared_names = wanted.keys() & actual.keys()
        relabelled = sorted(name for name in shared_names if wanted[name] != actual[name])
        if wanted.keys() == actual.keys() and relabelled:
            reason = f"seed {seed} tested images of the same names, but {len(relabelled)} with another class"
            reason += f" ({short_list(relabelled, most=3)})."
        else:
            reason = (
                f"no seed tested the same images in both. On seed {seed} it has {len(actual)} test images, the "
                f"baseline has {len(wanted)}, and {len(shared_names)} of their names agree."
            )
        differing = differing_settings(self.results.study.identity, results.study.identity)
        if differing:
            reason += f" The folders differ in: {short_list(differing)}."
        return f"{reason} Train both on the same images, labels and groups, with the same settings of the split."


def _classes_of(results: ResultsFolder) -> str:
    text = short_list(results.classes)
    if results.study.data.positive is not None:
        text += f" (positive: {results.study.data.positive})"
    return text
