"""The two controls of a run that need the images themselves: copies across its split, and the rim.

A report can't count on finding the images, so each run keeps the outcome in its folder, as controls.json.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from kacim.analysis.audits import AUDIT_VERSION, StoredAttributes, read_derived
from kacim.analysis.file_controls import file_controls
from kacim.audit.auditing import audit_attribute
from kacim.audit.conclusions import Conclusion
from kacim.audit.figures import AttributeAudit, Control
from kacim.audit.rim import NoRim, Rim, require_enough, rim_scores
from kacim.config.arms import Run
from kacim.config.settings import RIM, DataSettings, is_rim
from kacim.data.catalog import Catalog
from kacim.data.splits import Split, make_split
from kacim.data.traits import Traits
from kacim.plumbing import checksums
from kacim.plumbing.progress import bar
from kacim.results.folder import ResultsFolder
from kacim.scoring.aurocs import auroc
from kacim.scoring.predictions import POSITIVE, Predictions

_FILE = "controls.json"
_VERSION = [AUDIT_VERSION, 1]  # raise the second when a control would come out otherwise
_EXTREMES_KEPT = 6  # images at each end of the rim's scores


@dataclass(frozen=True)
class RimControl:
    """What the rim says of one run's test images, or the reason why it says nothing."""

    audit: AttributeAudit | None = None
    reason: str | None = None  # completes "The rim was not scored: …"
    shown_class: int = POSITIVE  # or of several, the one that the rim puts most in doubt
    most_alike: list[str] = field(default_factory=list)  # the images whose rims look most like that class
    least_alike: list[str] = field(default_factory=list)
    cross_fitted: bool = False  # whether an earlier release let folds stand in for the run's training side


@dataclass(frozen=True)
class Controls:
    """The content of a run's controls.json."""

    # Each test image that has a copy on the training side → that copy. None where the training side is unknown.
    leaks: dict[str, str] | None = None
    auroc_unleaked: float | None = None
    rim: RimControl | None = None  # None where it is turned off
    # What the size and the format of all the study's files predict, where the rim is wanted. Earlier releases lack it.
    files: dict[str, list[Control]] | None = None


def stored_controls(results: ResultsFolder, runs: Sequence[Run]) -> dict[Run, Controls]:
    """Return the stored controls that this version made from the predictions that the runs now have."""
    controls_by_run = {}
    for run in runs:
        stored = read_derived(results.path / run.folder / _FILE, _VERSION)
        if stored.get("predictions") != results.predictions_checksum(run):
            continue
        rim = stored["rim"]
        if rim:
            rim = RimControl(**rim | {"audit": rim["audit"] and AttributeAudit.from_json(rim["audit"])})
        files = stored.get("files")
        files = files and {trait: [Control(*control) for control in controls] for trait, controls in files.items()}
        controls_by_run[run] = Controls(stored["leaks"], stored["auroc_unleaked"], rim, files)
    return controls_by_run


def _save(results: ResultsFolder, run: Run, controls: Controls) -> None:
    content = {"version": _VERSION, "predictions": results.predictions_checksum(run), **asdict(controls)}
    checksums.write_checked_json(results.path / run.folder / _FILE, content)


def remove_rim(results: ResultsFolder) -> None:
    """Take the rim out of every run's controls."""
    for run, controls in stored_controls(results, results.scored_runs()).items():
        if controls.rim:
            _save(results, run, replace(controls, rim=None, files=None))


def add_controls(
    results: ResultsFolder, runs: Sequence[Run], catalog: Catalog, settings: DataSettings, wants_rim: bool
) -> None:
    """Make and store the controls that `runs` lack. They all have predictions, and come seed by seed."""
    traits = catalog.traits
    if traits is None:
        return
    with_rim = wants_rim and not any(map(is_rim, StoredAttributes.read(results).columns))
    row_of_path = {path: row for row, path in enumerate(catalog.paths)}

    @lru_cache(maxsize=1)  # the arms of a seed share its split, and so the rim's scores
    def split_of(seed: int) -> Split:
        return make_split(catalog, settings, seed)

    @lru_cache(maxsize=1)
    def scores_of(seed: int) -> np.ndarray:
        split = split_of(seed)
        scores = np.zeros((len(catalog.paths), len(results.classes)))
        fitted_rims = traits.rims[split.train]
        scored_rims = traits.rims[split.test]
        scores[split.test] = rim_scores(fitted_rims, split.labels[split.train], scored_rims, len(results.classes), seed)
        return scores

    stored = stored_controls(results, runs)
    lacking = [run for run in runs if not _is_complete(stored.get(run, Controls()), with_rim)]
    files = file_controls(catalog, Path(settings.cache_dir)) if lacking and wants_rim else None
    with bar("Checking copies and rims" if lacking else None, len(lacking)) as advance:
        for run in lacking:
            advance()
            predictions = results.predictions(run)
            split = split_of(run.seed)
            rows = np.array([row_of_path.get(path, -1) for path in predictions.ids])
            if not np.isin(rows, split.test).all():  # files were renamed since the run
                continue
            copy_rows = _copies_on_the_training_side(traits, split)[rows]
            leaked_pairs = zip(predictions.ids, copy_rows, strict=True)
            leaks = {path: catalog.paths[copy_row] for path, copy_row in leaked_pairs if copy_row >= 0}
            kept = np.flatnonzero(copy_rows < 0)
            unleaked = predictions[kept]

            rim = None
            try:
                if with_rim:
                    rim = _rim_control(predictions, Rim(kept, scores_of(run.seed)[rows[kept]], unleaked.groups))
            except NoRim as reason:
                rim = RimControl(reason=str(reason))
            _save(results, run, Controls(leaks, auroc(unleaked), rim, files))


def _is_complete(controls: Controls, with_rim: bool) -> bool:
    """Return whether stored controls were made from the run's own split, and have the rim exactly if it is wanted."""
    if controls.leaks is None:
        return False
    if controls.rim is None:
        return not with_rim
    return with_rim and not controls.rim.cross_fitted and controls.files is not None


def _copies_on_the_training_side(traits: Traits, split: Split) -> np.ndarray:
    """Return, for each image of the catalog, a training or validation image of its set of copies, or −1."""
    training_side = np.concatenate([split.validation, split.train])
    member_of_set = np.full(len(traits.copy_sets), -1)
    member_of_set[traits.copy_sets[training_side]] = training_side
    return member_of_set[traits.copy_sets]


def _rim_control(predictions: Predictions, rim: Rim) -> RimControl:
    """Audit the rim, and pick the images to show. It may raise `NoRim`."""
    by_rim = replace(predictions[rim.rows], scores=rim.scores)
    has_leaks = len(rim.rows) < len(predictions.truth)
    require_enough(by_rim.truth, "to score that have no copy on the training side" if has_leaks else "to score")
    audit = audit_attribute(predictions, rim)
    worst_class = Conclusion("", RIM, [audit]).worst.label
    shown_class = POSITIVE if worst_class is None else worst_class
    ascending = [by_rim.ids[row] for row in np.argsort(rim.scores[:, shown_class], kind="stable")]
    return RimControl(
        audit,
        shown_class=shown_class,
        most_alike=ascending[::-1][:_EXTREMES_KEPT],
        least_alike=ascending[:_EXTREMES_KEPT],
    )
