"""The run that trained a saved model, and what its results folder tells of the images that it saw."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from kacim.analysis.audits import StoredAttributes
from kacim.config.arms import Run
from kacim.data.decoding import digest_of
from kacim.data.manifest import Entry
from kacim.plumbing.checksums import Damaged
from kacim.results.folder import ResultsFolder
from kacim.results.records import RunRecord
from kacim.scoring.predictions import Predictions
from kacim.training.model_file import ModelCard


@dataclass(frozen=True)
class RunOfModel:
    """A model's run in its results folder."""

    results: ResultsFolder
    record: RunRecord

    @classmethod
    def of(cls, model_file: Path, card: ModelCard) -> Self | None:
        """Return the run whose folder holds the file, or None if the file lies elsewhere or is another run's."""
        run_folder = model_file.resolve().parent
        study_folder = run_folder.parent.parent
        if "arm" not in card.origin or not (study_folder / "study.json").is_file():
            return None
        results = ResultsFolder.open(study_folder)
        run = Run.from_json(card.origin)
        if run_folder != study_folder / run.folder:
            return None

        record = results.record(run)
        if run_folder in results.damage:
            raise Damaged(f"In {study_folder}, {results.damage[run_folder]}. Repeat `kacim train` to mend the run.")
        if record is None or not record.finished or record.settings != card.origin.get("settings"):
            return None
        return cls(results, record)

    @cached_property
    def validation(self) -> Predictions | None:
        """The predictions of the validation images, if the run saved any."""
        return self.results.validation(self.record.run)

    @cached_property
    def test(self) -> Predictions | None:
        """The predictions of the test images, if the run has any."""
        return self.results.predictions(self.record.run) if self.record.scored else None

    def validation_warnings(self) -> list[str]:
        """Return a sentence for each setting that makes the validation images unlike new ones."""
        settings = self.results.study.settings
        remedy = "Give labelled images to fit on."
        warnings = []
        if settings.label_noise:
            warnings.append(f"--label-noise made some validation labels wrong, which misleads the fit. {remedy}")
        if settings.trap is not None:
            warnings.append(
                "--trap skewed the training side, and so any validation part that was drawn from it. "
                f"The fit may not hold on other images. {remedy}"
            )
        return warnings

    def count_tested(self, images: Sequence[Entry]) -> int:
        """Return how many of the images are among the run's test images."""
        return self._count_among(images, self.test.ids if self.test else ())

    def training_warnings(self, images: Sequence[Entry]) -> list[str]:
        """Return a sentence on those of the images that the run trained on, for a model that has no memory of them."""
        harm = (
            "The model is too sure of such images, so the fit will not hold on new ones. Give images that it never saw."
        )
        held_out = {path for side in (self.validation, self.test) if side for path in side.ids}
        training_side = self._study_paths() - held_out
        count = self._count_among(images, training_side)
        if count and self._trained_on_the_rest:
            return [f"The run trained on {count} of these images. {harm}"]
        if count:
            return [f"The run's training images were drawn from a side that holds {count} of these images. {harm}"]

        if len(training_side) + len(held_out) >= self.results.study.data.images:
            return []
        # The folder does not name all of its images, so only their place can tell.
        root = self._root.resolve()
        held_out_files = {(root / path).resolve() for path in held_out}
        files = {image.file.resolve() for image in images} - held_out_files
        count = sum(file.is_relative_to(root) for file in files)
        if count:
            return [
                f"The run may have trained on {count} of these images, which lie in its data's folder, {root}. {harm}"
            ]
        return []

    @property
    def _root(self) -> Path:
        return Path(self.results.study.data.root)

    @property
    def _trained_on_the_rest(self) -> bool:
        """Whether the run trained on every image that it did not test or validate on."""
        record = self.record
        used = (record.n_train or 0) + record.n_validation + (record.n_test or 0)
        names_validation = self.validation is not None or record.n_validation == 0
        return used == self.results.study.data.images and names_validation

    def _study_paths(self) -> set[str]:
        """Return the study's images that the folder names: in its attributes, or else in any run's predictions."""
        tested_paths = (path for run in self.results.scored_runs() for path in self.results.predictions(run).ids)
        return set(StoredAttributes.read(self.results).paths or tested_paths)

    def _count_among(self, images: Sequence[Entry], study_paths: Collection[str]) -> int:
        """Return how many of the images are one of the study's `study_paths`.

        Files are compared by their bytes, which finds renamed copies. A file that is gone is compared by its name.
        """
        digests = set()
        names_of_lost_files = set()
        sizes = {image.file.stat().st_size for image in images}
        for path in study_paths:
            # The paths of --test-data start at the working folder, and not at the root.
            files = [file for file in (self._root / path, Path(path)) if file.is_file()]
            if not files:
                names_of_lost_files.add(Path(path).name)
            elif files[0].stat().st_size in sizes:  # this spares reading the whole study
                digests.add(digest_of(files[0]))

        return sum(image.digest in digests or Path(image.name).name in names_of_lost_files for image in images)
