"""Which results folder a study belongs in. A folder that holds it already also gives it its sets of copies."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from kacim.analysis.copies import copies_to_store, with_stored_copies
from kacim.config.settings import Settings
from kacim.data.catalog import Catalog
from kacim.data.inventory import columns_of_test_data, holds_labels
from kacim.plumbing.errors import UserError
from kacim.results.folder import ResultsFolder, differing_settings
from kacim.results.records import Study
from kacim.training.workspace import Workspace


def join_folder(settings: Settings, workspace: Workspace) -> ResultsFolder:
    """Start the study's folder, or open it. Another shard may have started it since `find_folder` was last asked."""
    path, study = find_folder(settings, workspace)
    catalog = workspace.store.catalog
    earlier_flags = list(catalog.earlier_flags)
    if catalog.joins_copies and not _kept_copies_together(path):
        earlier_flags.append("--no-group-copies")
    return ResultsFolder.join(path, study, earlier_flags)


def find_folder(settings: Settings, workspace: Workspace) -> tuple[Path, Study]:
    """Return the study's folder and what its runs share. If the folder exists, the workspace gets its sets."""
    catalog = workspace.store.catalog
    study = _study_of(settings, workspace, catalog)
    path = Path(settings.out) if settings.out else study.default_folder
    if not settings.keeps_copies_together:
        return path, study

    # The sets are part of a folder's name, so with other sets the same study has another name.
    others = [] if settings.out else sorted(path.parent.glob(f"{study.data.name}-{'[0-9a-f]' * 8}"))
    for candidate in [path, *others]:
        with suppress(UserError):  # there is no study, or joining it will say what is wrong
            stored = ResultsFolder.open(candidate)
            regrouped = with_stored_copies(catalog, stored)
            stored_study = _study_of(settings, workspace, regrouped, stored.study.settings.group_copies)
            changes = differing_settings(stored.study.identity, stored_study.identity)
            if not changes or (settings.out and "data" not in changes):
                workspace.store.catalog = regrouped
                return candidate, stored_study
    return path, study


def _kept_copies_together(path: Path) -> bool:
    with suppress(UserError):
        return bool(ResultsFolder.open(path).study.all_settings["group_copies"])
    return False


def _study_of(settings: Settings, workspace: Workspace, catalog: Catalog, names_copies: bool = False) -> Study:
    """Return what all runs in the results folder must share.

    The identity has `group_copies` if copies change the groups, or if it `names_copies` as a stored study may.
    """
    identity = settings.identity() | workspace.identity() | catalog.fingerprints(settings)
    if names_copies or catalog.joins_copies:
        identity["group_copies"] = True
    # --labels changes the subgroups of a nuisance, and so the runs. For other columns it changes only the audit.
    if settings.nuisance and holds_labels(settings.nuisance, settings):
        identity["labels"] = [identity["nuisance"]]

    # These are checked like the identity, but are no part of the folder's name, which must stay as it was released.
    checks = {}
    if settings.test_data:
        test_rows = np.flatnonzero(catalog.fixed_test)
        for name, column in columns_of_test_data(settings).items():
            checks[f"the {name} values of --test-data"] = catalog.fingerprint(test_rows, [column])
    copies = copies_to_store(catalog) if settings.keeps_copies_together else None
    return Study(identity, catalog.description, checks, copies)
