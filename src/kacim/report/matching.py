"""Which runs of two results folders tested the same images, and so can be paired."""

from dataclasses import dataclass, field
from typing import Self

from kacim.config.arms import BASELINE
from kacim.plumbing.errors import UserError, short_list
from kacim.report.pairing import Pair
from kacim.results.folder import ResultsFolder, differing_settings
from kacim.results.records import RunRecord
from kacim.tables.writing import spreadsheet_text


@dataclass(frozen=True)
class TestedImages:
    """The test set of one run, in a form that is equal for folders whose images lie under different roots."""

    site: str | None  # the one that was left out
    truth_by_name: dict[str, int]

    @classmethod
    def of(cls, results: ResultsFolder, record: RunRecord) -> Self:
        """Read a run's test set. An image's name is its path below the folder that holds them all."""
        predictions = results.predictions(record.run)
        paths = [_without_apostrophe(path) for path in predictions.paths]
        names = _below_common_root(paths)
        return cls(record.left_out, dict(zip(names, predictions.truth.tolist(), strict=True)))


def _below_common_root(paths: list[str]) -> list[str]:
    """Return the paths without the folders with which they all begin."""
    root = ""
    for folder in paths[0].split("/")[:-1]:
        if not all(path.startswith(f"{root}{folder}/") for path in paths):
            break
        root += f"{folder}/"
    return [path.removeprefix(root) for path in paths]


def _without_apostrophe(path: str) -> str:
    """Return a path from predictions.csv without the apostrophe that it may have got for spreadsheets."""
    return path[1:] if spreadsheet_text(path[1:]) == path else path


@dataclass
class Reference:
    """The first folder's baseline, with which the runs of every folder are paired."""

    results: ResultsFolder
    records: dict[int, RunRecord] = field(default_factory=dict)  # by seed, as the next is
    tested: dict[int, TestedImages] = field(default_factory=dict)

    @classmethod
    def of(cls, results: ResultsFolder, scored: list[RunRecord]) -> Self:
        """Return the reference among a folder's scored runs."""
        reference = cls(results)
        for record in scored:
            if record.run.arm == BASELINE:
                reference.records[record.run.seed] = record
                reference.tested[record.run.seed] = TestedImages.of(results, record)
        if not reference.records:
            raise UserError(
                f"{results.path} has no finished run of the baseline with test images. The first folder's baseline "
                "is what the others are compared with: finish that study, or name another folder first."
            )
        return reference

    def pairs_with(self, results: ResultsFolder, scored: list[RunRecord]) -> list[Pair]:
        """Pair each of a folder's runs that tested the same images as the baseline did on that seed.

        A folder with no such run is refused, with the reason.
        """
        obstacle = self._obstacle(results, scored)
        if obstacle:
            raise self._refusal(results, obstacle)
        candidates = [record for record in scored if record.run.seed in self.records]
        pairs = [
            Pair(self.records[record.run.seed], record)
            for record in candidates
            if TestedImages.of(results, record) == self.tested[record.run.seed]
        ]
        if not pairs:
            raise self._refusal(results, self._how_the_images_differ(results, candidates[0]))
        return pairs

    def _refusal(self, results: ResultsFolder, reason: str) -> UserError:
        return UserError(f"{results.path} can't be compared with {self.results.path}: {reason}")

    def _obstacle(self, results: ResultsFolder, scored: list[RunRecord]) -> str | None:
        """Return why no run of a folder can be paired, where that shows before any predictions are read."""
        if not scored:
            return "it has no finished run with test images."
        if results.classes != self.results.classes or results.study.data.positive != self.results.study.data.positive:
            return (
                f"its classes are {_classes_of(results)}, and the other's are {_classes_of(self.results)}. "
                "Train both with the same labels and the same --positive."
            )

        # A test set's fingerprint depends on the training data's groups too, so alone it proves nothing.
        differing = differing_settings(self.results.study.settings, results.study.settings)
        if "data" not in differing and "test_data" in differing and all(differing["test_data"]):
            return "they do not test the same images, because their --test-data differ."

        seeds = sorted({record.run.seed for record in scored})
        if self.records.keys().isdisjoint(seeds):
            return (
                f"they share no seed, and so no test set. Its seeds are {short_list(seeds)}, and the baseline's are "
                f"{short_list(self.records)}. Train both with the same --seed and --runs."
            )
        return None

    def _how_the_images_differ(self, results: ResultsFolder, record: RunRecord) -> str:
        """Return why a folder's seeds did not test the baseline's images, with one run as the example."""
        seed = record.run.seed
        wanted = self.tested[seed].truth_by_name
        actual = TestedImages.of(results, record).truth_by_name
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
        differing = differing_settings(self.results.study.settings, results.study.settings)
        if differing:
            reason += f" The folders differ in: {short_list(differing)}."
        return f"{reason} Train both on the same images, labels and groups, with the same settings of the split."


def _classes_of(results: ResultsFolder) -> str:
    text = short_list(results.classes)
    if results.study.data.positive is not None:
        text += f" (positive: {results.study.data.positive})"
    return text
