"""The two controls of a run that need the images themselves: copies across its split, and the rim.

A report can't count on finding the images, so each run keeps the outcome in its folder, as controls.json.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from kacim.audit.findings import Audit
from kacim.audit.rim import NoRim, audit_rim, require_enough, rim_scores
from kacim.audit.stored import AUDIT_VERSION, as_in_predictions
from kacim.config.arms import Run
from kacim.config.settings import RIM
from kacim.plumbing import atomic, checksums
from kacim.plumbing.checksums import Damaged
from kacim.plumbing.progress import bar
from kacim.results.folder import ResultsFolder
from kacim.results.metrics import METRICS, Predictions
from kacim.results.records import RunRecord
from kacim.results.subgroup_aurocs import against_the_rest, auroc_of_class
from kacim.tables.writing import csv_text

if TYPE_CHECKING:
    from kacim.data.catalog import Catalog
    from kacim.data.splits import Split
    from kacim.data.traits import Traits

_FILE = "controls.json"
_VERSION = [AUDIT_VERSION, 1]  # raise the second when a control would come out otherwise
_EXTREMES_KEPT = 6  # images at each end of the rim's scores


@dataclass(frozen=True)
class RimControl:
    """What the rim says of one run's test images, or the reason why it says nothing."""

    audit: dict[str, Any] | None = None  # the fields of an `Audit` that follow its three names
    reason: str | None = None  # completes "The rim was not scored: …"
    shown_class: int = 1  # the positive one, or of several the one that the rim tells best
    most_alike: list[str] = field(default_factory=list)  # the images whose rims look most like that class
    least_alike: list[str] = field(default_factory=list)
    cross_fitted: bool = False  # whether the run's training side was unknown, so that folds stood in for it


@dataclass(frozen=True)
class Controls:
    """The content of a run's controls.json."""

    # Each test image that has a copy on the training side → that copy. None where the training side is unknown.
    leaks: dict[str, str] | None = None
    auroc_unleaked: float | None = None
    rim: RimControl | None = None  # None where it is turned off


def read_controls(results: ResultsFolder, run: Run) -> Controls | None:
    """Return a run's controls, or None unless this version made them from the predictions that the run now has."""
    try:
        stored = checksums.read_checked_json(results.path / run.folder / _FILE)
    except (FileNotFoundError, Damaged):
        return None
    if stored.get("version") != _VERSION or stored["predictions"] != _predictions_checksum(results, run):
        return None
    rim = RimControl(**stored["rim"]) if stored["rim"] else None
    return Controls(stored["leaks"], stored["auroc_unleaked"], rim)


def write_controls(results: ResultsFolder, run: Run, controls: Controls) -> None:
    """Store a run's controls, in place of any that it had."""
    content = {"version": _VERSION, "predictions": _predictions_checksum(results, run), **asdict(controls)}
    checksums.write_checked_json(results.path / run.folder / _FILE, content)


def _predictions_checksum(results: ResultsFolder, run: Run) -> str:
    return checksums.of_file(results.path / run.folder / "predictions.csv")


def stored_controls(results: ResultsFolder, records: Sequence[RunRecord]) -> dict[Run, Controls]:
    """Return the controls of those runs that have them, in the order of `records`."""
    by_run = {record.run: read_controls(results, record.run) for record in records if record.scored}
    return {run: controls for run, controls in by_run.items() if controls}


def rim_audits(controls_by_run: Mapping[Run, Controls]) -> list[Audit]:
    """Return the audit of the rim for each run that has one."""
    audits = []
    for run, controls in controls_by_run.items():
        if controls.rim and controls.rim.audit:
            audits.append(Audit(run.arm.name, run.seed, RIM, **controls.rim.audit))
    return audits


def remove_rim(results: ResultsFolder) -> None:
    """Take the rim out of every run's controls."""
    for run, controls in stored_controls(results, results.records()).items():
        if controls.rim:
            write_controls(results, run, replace(controls, rim=None))


def save_copies(results: ResultsFolder, catalog: "Catalog", traits: "Traits") -> None:
    """Write copies.csv, which has a row for each image that has a copy."""
    rows = []
    for number, images in enumerate(traits.sets_of_copies(catalog.paths), start=1):
        rows += [[number, catalog.paths[image], results.classes[catalog.labels[image]]] for image in images]
    atomic.write_text(results.own_files().claim("copies.csv"), csv_text(["set", "path", "label"], rows))


def add_controls(
    results: ResultsFolder,
    runs: Sequence[Run],
    catalog: "Catalog",
    traits: "Traits",
    split_of: Callable[[int], "Split"],
    with_rim: bool,
) -> None:
    """Make and store the controls that `runs` lack. They all have predictions, and come seed by seed.

    `traits` are those of the catalog's images, and `split_of` returns a seed's split of them.
    """
    row_of_path = {as_in_predictions(path): row for row, path in enumerate(catalog.paths)}

    @lru_cache(maxsize=1)  # the arms of a seed share its split, and so the rim's scores
    def scores_of(seed: int) -> np.ndarray:
        split = split_of(seed)
        scores = np.zeros((len(catalog.paths), len(results.classes)))
        fitted_rims = traits.rims[split.train]
        scored_rims = traits.rims[split.test]
        scores[split.test] = rim_scores(fitted_rims, split.labels[split.train], scored_rims, len(results.classes), seed)
        return scores

    lacking = [run for run in runs if not _is_complete(read_controls(results, run), with_rim)]
    with bar("Checking copies and rims" if lacking else None, len(lacking)) as advance:
        for run in lacking:
            advance()
            predictions = results.predictions(run)
            split = split_of(run.seed)
            rows = np.array([row_of_path.get(path, -1) for path in predictions.paths])
            if not np.isin(rows, split.test).all():  # files were renamed since the run
                continue

            copy_rows = _copies_on_the_training_side(traits, split)[rows]
            is_leaked = copy_rows >= 0
            leaked_pairs = zip(rows[is_leaked], copy_rows[is_leaked], strict=True)
            leaks = {catalog.paths[row]: catalog.paths[copy_row] for row, copy_row in leaked_pairs}
            unleaked = _kept_rows_of(predictions, ~is_leaked)
            auroc_unleaked = METRICS["auroc"].compute(unleaked) if len(unleaked.truth) else None

            rim = None
            if with_rim:
                kept_rows = rows[~is_leaked]
                paths = [catalog.paths[row] for row in kept_rows]
                try:
                    rim = rim_control(unleaked, scores_of(run.seed)[kept_rows], paths, results.classes, len(leaks))
                except NoRim as reason:
                    rim = RimControl(reason=str(reason))
            write_controls(results, run, Controls(leaks, auroc_unleaked, rim))


def _is_complete(controls: Controls | None, with_rim: bool) -> bool:
    """Return whether stored controls were made from the run's own split, and have the rim exactly if it is wanted."""
    if controls is None or controls.leaks is None:
        return False
    if controls.rim is None:
        return not with_rim
    return with_rim and not controls.rim.cross_fitted


def _copies_on_the_training_side(traits: "Traits", split: "Split") -> np.ndarray:
    """Return, for each image of the catalog, a training or validation image of its set of copies, or −1."""
    training_side = np.concatenate([split.validation, split.train])
    member_of_set = np.full(len(traits.copy_sets), -1)
    member_of_set[traits.copy_sets[training_side]] = training_side
    return member_of_set[traits.copy_sets]


def _kept_rows_of(predictions: Predictions, is_kept: np.ndarray) -> Predictions:
    """Return the predictions of the images that the mask (n,) keeps."""
    rows = np.flatnonzero(is_kept).tolist()
    paths = [predictions.paths[row] for row in rows]
    groups = [predictions.groups[row] for row in rows]
    return Predictions(paths, groups, predictions.truth[rows], predictions.probabilities[rows])


def rim_control(
    predictions: Predictions, scores: np.ndarray, paths: Sequence[str], classes: list[str], left_out: int
) -> RimControl:
    """Audit the rim's `scores` (n, classes) of the images `paths`, and pick those to show. It may raise `NoRim`."""
    require_enough(predictions.truth, "to score that have no copy on the training side" if left_out else "to score")
    aurocs = {}
    for label, is_positive, class_scores in against_the_rest(predictions.truth, scores):
        if estimate := auroc_of_class(is_positive, class_scores):
            aurocs[label] = estimate.value
    shown_class = max(aurocs, key=aurocs.__getitem__)
    ascending = np.argsort(scores[:, shown_class], kind="stable")
    return RimControl(
        audit=audit_rim(predictions, scores, classes, left_out),
        shown_class=shown_class,
        most_alike=[paths[row] for row in ascending[::-1][:_EXTREMES_KEPT]],
        least_alike=[paths[row] for row in ascending[:_EXTREMES_KEPT]],
    )
