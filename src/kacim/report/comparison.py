"""Comparing the arms of several results folders with the first folder's baseline.

docs/guides/compare-encoders.md is the guide.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kacim.config.arms import BASELINE, Arm
from kacim.config.settings import UNSET
from kacim.plumbing.errors import UserError, short_list
from kacim.report.balance import few_images_caveat
from kacim.report.cautions import list_of_runs, warnings_on
from kacim.report.formats import NONE
from kacim.report.grids import Grid
from kacim.report.matching import Reference
from kacim.report.pairing import Pair, compare_arms
from kacim.report.summary import Summary, majority_guess, summarize_arm
from kacim.results.folder import ResultsFolder, differing_settings
from kacim.results.metrics import METRICS
from kacim.results.records import RunRecord, Study


@dataclass(frozen=True)
class FolderComparison:
    """The result of a comparison of folders."""

    # It is as if one study had all the arms, each named FOLDER/ARM, with the first folder's baseline as its first arm.
    summary: Summary
    paths: dict[str, Path]  # of each folder, by the name that it has here
    settings: Grid | None  # those in which the folders differ, if they do

    @property
    def baseline_name(self) -> str:
        return self.summary.arms[0].arm.name


@dataclass(frozen=True)
class _Folder:
    """One of the folders, with its runs."""

    name: str
    results: ResultsFolder
    records: list[RunRecord]

    @property
    def scored(self) -> list[RunRecord]:
        return [record for record in self.records if record.scored]

    def named(self, arm: Arm) -> Arm:
        """Return an arm of this folder under a name that sets it apart from the other folders' arms."""
        return replace(arm, name=f"{self.name}/{arm.name}")


def compare_folders(paths: Sequence[Path]) -> FolderComparison:
    """Compare every arm of the folders with the first one's baseline, on the seeds that tested the same images."""
    studies = [ResultsFolder.open(path) for path in paths]
    # Balanced AUROCs can only be compared if they balance the same nuisance.
    shares_nuisance = len({results.study.settings.get("nuisance") for results in studies}) == 1
    folders = [
        _Folder(name, results, _comparable_records(results, shares_nuisance))
        for name, results in zip(_folder_names(paths), studies, strict=True)
    ]
    first = folders[0]
    study = first.results.study
    warnings = [*_folders_warnings(folders), *_warnings_on_differences(folders)]
    if not shares_nuisance:
        study = replace(study, settings=study.settings | {"nuisance": None})
        warnings.append("The folders differ in --nuisance, so the verdicts rest on the pooled AUROC.")

    reference = Reference.of(first.results, first.scored)
    pairs_by_arm: dict[Arm, list[Pair]] = {}
    folder_of_arm: dict[Arm, _Folder] = {}
    unpaired = []
    for folder in folders:
        pairs = reference.pairs_with(folder.results, folder.scored)
        paired_runs = {pair.other.run for pair in pairs}
        unpaired += [f"{folder.name}/{record.run}" for record in folder.scored if record.run not in paired_runs]
        for pair in sorted(pairs, key=lambda pair: pair.other.run.arm.order):
            arm = folder.named(pair.other.run.arm)
            pairs_by_arm.setdefault(arm, []).append(pair)
            folder_of_arm[arm] = folder
    del pairs_by_arm[first.named(BASELINE)]  # It was paired with itself.
    if unpaired:
        warnings.append(
            f"Runs whose test images the baseline did not have on that seed are left out: {list_of_runs(unpaired)}."
        )

    summary = _summarize(first, study, pairs_by_arm, folder_of_arm, warnings)
    return FolderComparison(summary, {folder.name: folder.results.path for folder in folders}, _settings_grid(folders))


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


def _comparable_records(results: ResultsFolder, keeps_nuisance: bool) -> list[RunRecord]:
    """Return a folder's records with all their metrics, less those of the nuisance unless it is kept."""
    records = [results.with_all_metrics(record) for record in results.records()]
    if keeps_nuisance:
        return records
    without_nuisance = {name: None for name, metric in METRICS.items() if metric.needs_nuisance}
    return [replace(record, metrics=record.metrics | without_nuisance) for record in records]


def _summarize(
    first: _Folder,
    study: Study,
    pairs_by_arm: Mapping[Arm, list[Pair]],
    folder_of_arm: Mapping[Arm, _Folder],
    warnings: list[str],
) -> Summary:
    """Return the summary of the paired runs, as a study with those arms would have it."""
    baseline_by_seed = {pair.baseline.run.seed: pair.baseline for pairs in pairs_by_arm.values() for pair in pairs}
    baseline_records = [baseline_by_seed[seed] for seed in sorted(baseline_by_seed)]
    baseline = first.named(BASELINE)
    arms = [summarize_arm(baseline, baseline_records, first.results)]
    for arm, pairs in pairs_by_arm.items():
        arms.append(summarize_arm(arm, [pair.other for pair in pairs], folder_of_arm[arm].results))

    caveat = few_images_caveat(first.results, baseline_records) if study.settings.get("nuisance") else None
    majority_class, majority = majority_guess(baseline_records, study.data)
    return Summary(
        data=study.data,
        settings=UNSET | study.settings,
        primary=study.primary,
        design=study.design,
        split_kind=study.split_kind,
        arms=arms,
        majority_class=majority_class,
        majority=majority,
        comparisons=compare_arms(pairs_by_arm, study, caveat, baseline.name),
        # What was run, and on what, is for each folder's own report to say.
        n_train=None,
        n_test=None,
        missing=[],
        warnings=warnings,
        notes=[],
        environments=[],
    )


def _folders_warnings(folders: Sequence[_Folder]) -> Iterator[str]:
    """Yield the warnings of the folders' own reports, each once. One that not all of them have says whose it is."""
    names_by_warning = defaultdict(list)
    for folder in folders:
        for warning in warnings_on(folder.results, folder.records):
            names_by_warning[warning].append(folder.name)
    for warning, names in names_by_warning.items():
        yield warning if len(names) == len(folders) else f"{short_list(names)}: {warning}"


def _warnings_on_differences(folders: Sequence[_Folder]) -> Iterator[str]:
    """Yield a warning for each way in which a folder's data is not known to be the first one's."""
    first = folders[0]
    first_study = first.results.study
    for folder in folders[1:]:
        study = folder.results.study
        if differing_settings(first_study.settings, study.settings).keys() & {"data", "test_data"}:
            yield (
                f"The data of {folder.name} is not that of {first.name}. Their test images agree in name and class, "
                "and are taken to be the same images. Make sure that they are."
            )
        for subject, fingerprint in study.checks.items():
            if first_study.checks.get(subject, fingerprint) != fingerprint:
                yield f"{folder.name} differs from {first.name} in {subject}."


def _settings_grid(folders: Sequence[_Folder]) -> Grid | None:
    """Return the table of the settings in which the folders differ, or None if they agree in all."""
    settings_by_folder = [_settings_of(folder) for folder in folders]
    keys: set[str] = set()
    for settings in settings_by_folder[1:]:
        keys.update(differing_settings(settings_by_folder[0], settings))
    if not keys:
        return None

    rows = []
    for key in sorted(keys):
        values = [settings.get(key) for settings in settings_by_folder]
        title = f"{key} (fingerprint)" if key in ("data", "test_data") else key
        rows.append([title, *(NONE if value is None else str(value) for value in values)])
    header = ["Setting", *(folder.name for folder in folders)]
    return Grid("The settings in which the folders differ.", header, rows, text_columns=len(header))


def _settings_of(folder: _Folder) -> dict[str, object]:
    """Return all of a folder's settings, with the precision, which each run records for itself."""
    precisions = sorted({record.environment["precision"] for record in folder.scored})
    return UNSET | folder.results.study.settings | {"precision": ", ".join(precisions)}
