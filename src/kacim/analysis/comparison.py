"""Comparing the arms of several results folders with the first folder's baseline.

docs/guides/studies.md is the guide.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kacim.analysis.cautions import list_of_runs, warnings_on
from kacim.analysis.contrast import Contrast, contrast_arms, runs_by_arm
from kacim.analysis.matching import Reference
from kacim.audit.conclusions import ModelComparison
from kacim.config.arms import BASELINE, Arm
from kacim.plumbing.errors import UserError, short_list
from kacim.results.folder import ResultsFolder, differing_settings
from kacim.results.records import RunRecord
from kacim.scoring.intervals import Difference
from kacim.scoring.metrics import METRICS


@dataclass(frozen=True)
class FolderComparison(Contrast):
    """It is as if one study had all the arms, each named FOLDER/ARM, with the first folder's baseline as its first."""

    paths: dict[str, Path]  # of each folder, by the name that it has here
    settings: dict[str, list[object]]  # each folder's value of those in which they differ
    warnings: list[str]

    @property
    def baseline_name(self) -> str:
        return self.arms[0].arm.name

    def rows(self) -> Iterator[ModelComparison]:
        """Yield a row of comparisons.csv for each arm's pooled AUROC, and with a nuisance one for its balanced one."""
        attribute_of_figure = {self.study.primary: self.study.settings.nuisance, "auroc": None}
        for comparison in self.comparisons:
            for figure, attribute in sorted(attribute_of_figure.items()):
                difference = Difference()
                if paired := comparison.metrics.get(figure):
                    low, high = paired.corrected_interval or paired.plain_interval or (None, None)
                    difference = Difference(paired.mean, low, high, paired.wilcoxon_p)
                yield ModelComparison(comparison.arm.name, self.baseline_name, attribute, figure, difference)


def compare_folders(paths: Sequence[Path]) -> FolderComparison:
    """Compare every arm of the folders with the first one's baseline, on the seeds that tested the same images."""
    folders = {name: ResultsFolder.open(path) for name, path in zip(_folder_names(paths), paths, strict=True)}
    first_name, first = next(iter(folders.items()))
    study = first.study
    warnings = [*_folders_warnings(folders), *_warnings_on_differences(folders)]

    # Balanced AUROCs can only be compared if they balance the same nuisance.
    shares_nuisance = len({results.study.settings.nuisance for results in folders.values()}) == 1
    if not shares_nuisance:
        study = replace(study, identity=study.identity | {"nuisance": None})
        warnings.append("The folders differ in --nuisance, so the verdicts rest on the pooled AUROC.")

    reference = Reference(first)
    runs = {}
    unpaired = []
    for name, results in folders.items():
        matched = reference.matching_runs(results)
        unpaired += [f"{name}/{run}" for run in results.scored_runs() if run not in matched]
        records = [record for record in results.records() if record.run in matched]
        for arm, arm_runs in runs_by_arm(results, records if shares_nuisance else map(_pooled_only, records)).items():
            runs[_named(name, arm)] = arm_runs
    if unpaired:
        warnings.append(
            f"Runs whose test images the baseline did not have on that seed are left out: {list_of_runs(unpaired)}."
        )

    return FolderComparison(
        **vars(contrast_arms(study, runs, _named(first_name, BASELINE), is_one_study=False)),
        paths={name: results.path for name, results in folders.items()},
        settings=_differing_settings(folders),
        warnings=warnings,
    )


def _named(folder_name: str, arm: Arm) -> Arm:
    """Return an arm under a name that sets it apart from the other folders' arms."""
    return replace(arm, name=f"{folder_name}/{arm.name}")


def _folder_names(paths: Sequence[Path]) -> list[str]:
    """Return a name for each folder: the last parts of its path, as few as tell all the folders apart."""
    real_paths = [path.resolve() for path in paths]
    for real_path, count in Counter(real_paths).items():
        if count > 1:
            raise UserError(f"{real_path} is named {count} times. Its own report compares the arms of one folder.")
    depth = 1
    while len({path.parts[-depth:] for path in real_paths}) < len(real_paths):
        depth += 1
    return [Path(*path.parts[-depth:]).as_posix() for path in real_paths]


def _pooled_only(record: RunRecord) -> RunRecord:
    """Return a record without the metrics of its nuisance."""
    without_nuisance = {name: None for name, metric in METRICS.items() if metric.needs_nuisance}
    return replace(record, metrics=record.metrics | without_nuisance)


def _folders_warnings(folders: Mapping[str, ResultsFolder]) -> Iterator[str]:
    """Yield the warnings of the folders' own reports, each once. One that not all of them have says whose it is."""
    names_by_warning = defaultdict(list)
    for name, results in folders.items():
        for warning in warnings_on(results, results.records()):
            names_by_warning[warning].append(name)
    for warning, names in names_by_warning.items():
        yield warning if len(names) == len(folders) else f"{short_list(names)}: {warning}"


def _warnings_on_differences(folders: Mapping[str, ResultsFolder]) -> Iterator[str]:
    """Yield a warning for each way in which a folder's data is not known to be the first one's."""
    (first_name, first), *others = folders.items()
    for name, results in others:
        if differing_settings(first.study.identity, results.study.identity).keys() & {"data", "test_data"}:
            yield (
                f"The data of {name} is not that of {first_name}. Their test images agree in name and class, "
                "and are taken to be the same images. Make sure that they are."
            )
        for subject, fingerprint in results.study.checks.items():
            if first.study.checks.get(subject, fingerprint) != fingerprint:
                yield f"{name} differs from {first_name} in {subject}."


def _differing_settings(folders: Mapping[str, ResultsFolder]) -> dict[str, list[object]]:
    """Return each folder's value of the settings in which they differ, and of the precision, which runs record."""
    all_settings = []
    for results in folders.values():
        precisions = {record.environment["precision"] for record in results.records() if record.scored}
        all_settings.append(results.study.all_settings | {"precision": ", ".join(sorted(precisions))})
    keys = {key for settings in all_settings for key in differing_settings(all_settings[0], settings)}
    return {key: [settings.get(key) for settings in all_settings] for key in sorted(keys)}
