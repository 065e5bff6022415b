"""Where a study's images were read from, so that `kacim report --rim` can read them again."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from kacim.analysis.audits import StoredAttributes
from kacim.analysis.controls import add_controls
from kacim.analysis.copies import list_copies, with_stored_copies
from kacim.config.settings import DataSettings, Settings, checked
from kacim.data.catalog import Catalog, inspect_data
from kacim.data.traits import past_the_limit
from kacim.plumbing import checksums
from kacim.plumbing.errors import UserError
from kacim.results import migrations
from kacim.results.folder import ResultsFolder

_FILE = "source.json"


def save_source(results: ResultsFolder, settings: DataSettings) -> None:
    """Store the settings that name the study's images and say how they are read."""
    checksums.write_checked_json(results.output.claim(_FILE), {"keywords": settings.as_json(DataSettings)})


def add_rim_to_study(results: ResultsFolder, cache_dir: Path) -> Catalog:
    """Add the rim to every run that has predictions, and return the catalog of the study's images.

    They must be the very images that the study had, or the rim would be scored on pixels that no model saw.
    """
    runs = results.scored_runs()
    if not runs:
        raise UserError(f"{results.path} has no predictions to audit yet.")
    shared = results.study.settings
    kinds = {name: attribute.kind for name, attribute in StoredAttributes.read(results).attributes.items()}
    cause = "They, their labels or their groups have changed."
    for keywords in possible_sources(results):
        keywords = migrations.with_guesses_stated(keywords, results.study, kinds)
        try:
            settings = Settings(**checked(keywords | {"cache_dir": cache_dir}))
            catalog = inspect_data(settings)
            if settings.keeps_copies_together:
                catalog = with_stored_copies(catalog, results)
        except UserError as error:
            cause = str(error)
            continue
        if catalog.fingerprints(settings) == {"data": shared.data, "test_data": shared.test_data}:
            if too_many := past_the_limit(len(catalog.paths)):
                raise UserError(f"{too_many} Leave out --rim.")
            list_copies(results, catalog)
            add_controls(results, runs, catalog, settings, wants_rim=True)
            return catalog
    raise UserError(
        f"--rim needs the images as the study had them, and they can't be read so again. {cause} Repeat the study's "
        f"`kacim train` on its own images, with --rim and --out {results.path}: that trains nothing again."
    )


def possible_sources(results: ResultsFolder) -> list[dict[str, Any]]:
    """Return the stored settings of the source, or else those that it may have had."""
    with suppress(FileNotFoundError, checksums.Damaged):
        return [checksums.read_checked_json(results.path / _FILE)["keywords"]]
    return migrations.possible_sources(results.study)
