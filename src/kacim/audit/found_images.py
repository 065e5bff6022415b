"""The rim for predictions that were made earlier: those of a finished study, and those in any model's table."""

from collections.abc import Sequence
from dataclasses import fields, replace
from functools import cache
from pathlib import Path

import numpy as np

from kacim.audit.attributes import tested_images
from kacim.audit.controls import (
    Controls,
    RimControl,
    add_controls,
    read_controls,
    rim_control,
    save_copies,
    write_controls,
)
from kacim.audit.rim import OWN_COLUMN_NOTE, NoRim, cross_fitted_scores
from kacim.audit.stored import as_in_predictions
from kacim.audit.table import PredictionTable, TableRim
from kacim.config.arms import Run
from kacim.config.settings import RIM, DataSettings, SplitSettings
from kacim.data.catalog import Catalog, inspect_data
from kacim.data.inventory import digests_of
from kacim.data.sources.archives import is_archive
from kacim.data.sources.files import Finder
from kacim.data.splits import make_split
from kacim.data.traits import load_traits, past_the_limit
from kacim.plumbing.errors import UserError, short_list
from kacim.results.folder import ResultsFolder
from kacim.tables.spelling import column_key


def add_rim_to_study(results: ResultsFolder, cache_dir: Path) -> dict[str, Path]:
    """Add the rim to every run that has predictions, and return the images' files by their paths.

    Where the study's source still reads as it did, the rim is fitted on each run's training side. Otherwise the folder
    names only the tested images, and the rim is cross-validated on those.
    """
    runs = [record.run for record in results.records() if record.scored]
    if not runs:
        raise UserError(f"{results.path} has no predictions to audit yet.")
    settings = _settings_of(results, cache_dir)
    catalog = _same_catalog(results, settings)
    if catalog is None:
        return _add_cross_fitted_rim(results, runs, cache_dir)
    traits = load_traits(catalog.files, catalog.digests, cache_dir)
    save_copies(results, catalog, traits)
    add_controls(results, runs, catalog, traits, lambda seed: make_split(catalog, settings, seed), with_rim=True)
    return dict(zip(catalog.paths, catalog.files, strict=True))


def _settings_of(results: ResultsFolder, cache_dir: Path) -> DataSettings:
    """Return the settings that read the study's root folder again, as far as study.json holds them."""
    data = results.study.data
    stored = results.study.settings
    names = {field.name for field in fields(SplitSettings)} - {"test_data"} | {"group_copies"}
    return DataSettings(
        data=data.root,
        task="multiclass" if data.positive is None else None,
        positive=tuple(data.positive.split("+")) if data.positive else (),
        skip_bad=bool(data.skipped),
        cache_dir=str(cache_dir),
        **{name: stored[name] for name in names if name in stored},
    )


def _same_catalog(results: ResultsFolder, settings: DataSettings) -> Catalog | None:
    """Return the catalog that `settings` give, if its fingerprint shows that it is the study's own."""
    stored = results.study.settings
    if stored["test_data"]:  # its place is not stored
        return None
    try:
        catalog = inspect_data(settings)
    except UserError:  # the study named its columns with flags, or its images have moved
        return None
    fingerprint = catalog.fingerprint(np.arange(len(catalog.paths)), settings.columns().values())
    return catalog if fingerprint == stored["data"] else None


def _add_cross_fitted_rim(results: ResultsFolder, runs: Sequence[Run], cache_dir: Path) -> dict[str, Path]:
    """Add a rim that is cross-validated on the tested images to the runs that have none, and return those files."""
    images = tested_images(results, stored_paths=[])
    root = Path(results.study.data.root)
    # The paths of --test-data start where the study was run, and the others at its root.
    files = [root / path if (root / path).is_file() else Path(path).expanduser() for path in images.paths]
    missing = [path for path, file in zip(images.paths, files, strict=True) if not file.is_file()]
    if missing:
        raise UserError(
            f"--rim needs the study's images, and {len(missing)} of them are no longer under {root} "
            f"({short_list(missing, 3)}). Repeat `kacim train` with --out {results.path} and their new place as "
            "--data: it adds the rim, and trains nothing again."
        )
    traits = load_traits(files, digests_of(files), cache_dir)
    row_of_path = {as_in_predictions(path): row for row, path in enumerate(images.paths)}

    @cache
    def scores() -> np.ndarray:
        groups = traits.groups_with_copies(images.groups)
        return cross_fitted_scores(traits.rims, images.labels, groups, len(results.classes))

    for run in runs:
        controls = read_controls(results, run) or Controls()
        if controls.rim:
            continue
        predictions = results.predictions(run)
        rows = [row_of_path[path] for path in predictions.paths]
        paths = [images.paths[row] for row in rows]
        try:
            rim = rim_control(predictions, scores()[rows], paths, results.classes, left_out=0)
        except NoRim as reason:
            rim = RimControl(reason=str(reason))
        write_controls(results, run, replace(controls, rim=replace(rim, cross_fitted=True)))
    return dict(zip(images.paths, files, strict=True))


def with_rim(table: PredictionTable, image_root: Path, cache_dir: Path, skip_bad: bool) -> PredictionTable:
    """Return the table with the rim's scores of its images, or with a sentence that says why it has none."""
    if any(column_key(name) == RIM for name in table.attributes):
        return _without_rim(table, OWN_COLUMN_NOTE)
    if too_many := past_the_limit(len(table.truth)):
        return _without_rim(table, too_many)

    file_by_row = _files_of_rows(table, image_root, cache_dir, skip_bad)
    rows = np.array(list(file_by_row))
    files = list(file_by_row.values())
    traits = load_traits(files, digests_of(files), cache_dir)
    groups = traits.groups_with_copies(table.groups[rows])
    try:
        scores = cross_fitted_scores(traits.rims, table.truth[rows], groups, len(table.classes))
    except NoRim as reason:
        return _without_rim(table, f"The rim was not scored: {reason}.")
    sentence = (
        f"The attribute {RIM} is the score of a small model that sees only the rims of the images under {image_root}. "
        f"It was cross-validated on the {len(rows)} rows whose image is there, with groups and copies kept together."
    )
    return replace(table, reading=[*table.reading, sentence], rim=TableRim(rows, scores, groups))


def _without_rim(table: PredictionTable, reason: str) -> PredictionTable:
    """Return the table with the sentence `reason`, or refuse if the rim was all that it had to audit."""
    if not table.attributes:
        raise UserError(f"{reason} That leaves nothing to audit: name columns with --attributes.")
    return replace(table, reading=[*table.reading, reason])


def _files_of_rows(table: PredictionTable, image_root: Path, cache_dir: Path, skip_bad: bool) -> dict[int, Path]:
    """Return the file of each row whose image is under `image_root`. Unless `skip_bad`, every row must have one."""
    if table.images is None:
        raise UserError("--image-root needs the column that names the images. Give it as --path-column.")
    if not (image_root.is_dir() or (image_root.is_file() and is_archive(image_root.name))):
        raise UserError(f"--image-root {image_root} is not a folder or an archive.")
    matches = Finder(image_root, cache_dir).find_all(table.images, Path(table.name), is_ham10000=False)
    file_by_row = {row: next(iter(images.values())) for row, images in enumerate(matches) if len(images) == 1}
    missing = [name for row, name in enumerate(table.images) if row not in file_by_row]
    if not file_by_row:
        raise UserError(
            f"None of the images (such as {missing[0]!r}) is under {image_root}. Check --image-root and --path-column."
        )
    if missing and not skip_bad:
        raise UserError(
            f"{len(missing)} images are not under {image_root} ({short_list(missing, 3)}). "
            "Add them, or leave them out of the rim's audit with --skip-bad."
        )
    return file_by_row
