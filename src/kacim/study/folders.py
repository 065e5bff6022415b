"""Which results folder a study belongs in. A folder that holds it already also gives it its sets of copies."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from kacim.analysis.copies import copies_to_store, with_stored_copies
from kacim.config.settings import Settings
from kacim.data.catalog import Catalog
from kacim.data.formats.depth import FULL_DEPTH
from kacim.data.inventory import columns_of_test_data
from kacim.plumbing.errors import UserError
from kacim.results.folder import ResultsFolder, differing_settings
from kacim.results.records import Study
from kacim.tables.attributes import usual_kind
from kacim.training.workspace import Workspace


def join_folder(settings: Settings, workspace: Workspace, earlier_recipe: Sequence[str] = ()) -> ResultsFolder:
    """Start the study's folder, or open it. Another shard may have started it since `find_folder` was last asked.

    `earlier_recipe` has the flags that would undo what a small set has changed.
    """
    path, study = find_folder(settings, workspace)
    catalog = workspace.store.catalog
    earlier_flags = []
    with suppress(UserError):  # there is no study yet, or joining it will say what is wrong
        stored = ResultsFolder.open(path).study
        changes = differing_settings(stored.identity, study.identity)
        if "data" in changes:
            earlier_flags += catalog.earlier_flags
            if catalog.joins_copies and not stored.all_settings["group_copies"]:
                earlier_flags.append("--no-group-copies")
        if "bit_depth" in changes.keys() - stored.identity.keys():
            earlier_flags.append(f"--bit-depth {FULL_DEPTH}")
        if changes.keys() & set(settings.adapt):
            earlier_flags += earlier_recipe
    return ResultsFolder.join(path, study, earlier_flags)


def find_folder(settings: Settings, workspace: Workspace) -> tuple[Path, Study]:
    """Return the study's folder and what its runs share. If the folder exists, the workspace gets its sets."""
    catalog = workspace.store.catalog
    study = _study_of(settings, workspace, catalog)
    path = Path(settings.out) if settings.out else study.default_folder

    # The sets are part of a folder's name, so with other sets the same study has another name.
    others = [] if settings.out else sorted(path.parent.glob(f"{study.data.name}-{'[0-9a-f]' * 8}"))
    for candidate in [path, *others]:
        with suppress(UserError):  # there is no study, or joining it will say what is wrong
            stored = ResultsFolder.open(candidate)
            regrouped = with_stored_copies(catalog, stored) if settings.keeps_copies_together else catalog
            stored_study = _study_of(settings, workspace, regrouped, stored.study.identity)
            changes = differing_settings(stored.study.identity, stored_study.identity)
            if not changes or (settings.out and "data" not in changes):
                workspace.store.catalog = regrouped
                return candidate, stored_study
    return path, study


def _study_of(settings: Settings, workspace: Workspace, catalog: Catalog, stored_keys: Collection[str] = ()) -> Study:
    """Return what all runs in the results folder must share.

    A flag that changes nothing for these images is in the identity only if a stored study has it among its keys.
    """
    identity = settings.identity() | workspace.identity() | catalog.fingerprints(settings)
    if catalog.joins_copies or (settings.keeps_copies_together and "group_copies" in stored_keys):
        identity["group_copies"] = True
    if catalog.depth.bits not in (None, FULL_DEPTH):  # a study that does not name its depth has the full one
        identity["bit_depth"] = catalog.depth.bits
    # --labels and --numbers change the subgroups of a nuisance, and so the runs. Otherwise they change only the audit.
    if settings.nuisance:
        kind = catalog.attributes[settings.nuisance].kind
        if kind in stored_keys or kind != usual_kind(catalog.columns[settings.nuisance]):
            identity[kind] = [identity["nuisance"]]

    # These are checked like the identity, but are no part of the folder's name, which must stay as it was released.
    checks = {}
    if settings.test_data:
        test_rows = np.flatnonzero(catalog.fixed_test)
        for name, column in columns_of_test_data(settings).items():
            checks[f"the {name} values of --test-data"] = catalog.fingerprint(test_rows, [column])
    copies = copies_to_store(catalog) if settings.keeps_copies_together else None
    return Study(identity, catalog.description, checks, copies)
