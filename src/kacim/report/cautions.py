"""What a reader should know before trusting a report's numbers."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from kacim.config.arms import BASELINE, Run
from kacim.config.named_sources import DEMO_DEFAULTS
from kacim.config.settings import SPECS
from kacim.plumbing.errors import short_list
from kacim.results.folder import MODEL_FILE
from kacim.results.records import RunRecord, Study
from kacim.results.statistics import pairs_needed

FEW_STEPS = 100


def cautions(
    study: Study, records: Sequence[RunRecord], missing: Sequence[Run], unpaired: Sequence[Run], beaten: Sequence[str]
) -> list[str]:
    """`beaten` names the arms that are no more accurate than guessing the majority class."""
    data = study.data
    notes = list(data.notes)
    if data.skipped:
        notes.append(f"--skip-bad left out images: {len(data.skipped)} ({short_list(data.skipped, 5)}).")
    if study.settings["split"] == "image" and data.groups < data.images:
        notes.append("The split is by image, so a group's images fall on both sides and scores are too high.")
    if study.settings.get("explore"):
        notes.append("--explore is on: every score is of validation images, and the test side was not looked at.")
    if study.settings["label_noise"]:
        notes.append(f"--label-noise made {study.settings['label_noise']:.0%} of the training labels wrong.")
    if (share := study.settings.get("trap")) is not None:
        notes.append(
            f"--trap kept {share:.0%} of each rare pair of label and {study.settings['nuisance']} in training."
        )
    if study.settings["weights"] == "none":
        notes.append("The encoder started from random weights, not pretrained ones.")
    if study.settings.get("freeze"):
        notes.append("The encoder was frozen: the regulariser acted only on a small network after it.")
    if failed := [f"{record.run} ({record.status})" for record in records if not record.finished]:
        notes.append(f"Runs that did not finish are in no average: {short_list(failed, 6, '; ')}.")
    if missing:
        notes.append(f"The study is incomplete. Runs missing: {len(missing)} ({short_list(missing, 6, '; ')}).")
    if unpaired:
        notes.append(
            f"Runs with no partner of their seed and precision are not compared: {short_list(unpaired, 6, '; ')}."
        )
    if beaten:
        notes.append(f"No more accurate than always guessing the majority class: {short_list(beaten)}.")
    finished = [record for record in records if record.finished]
    if final := [f"{record.run.folder}/{MODEL_FILE}" for record in finished if not record.scored]:
        return [*notes, f"Final models train on every image, so they have no scores: {short_list(final, 6)}."]
    return notes + (_about_runs(study, finished) if finished else ["No run has finished, so there is nothing to show."])


def _about_runs(study: Study, finished: Sequence[RunRecord]) -> list[str]:
    notes = []
    devices = defaultdict(set)
    for record in finished:
        devices[record.run.seed].add(record.environment["device"])
    arms = len({record.run.arm for record in finished} - {BASELINE})
    if not arms:
        notes.append("Only the baseline has finished runs, so nothing is compared.")
    elif len(devices) < pairs_needed(arms) and study.design != "sites":
        notes.append(f"There are too few runs: a verdict needs {pairs_needed(arms)} seeds, not {len(devices)}.")
    if mixed := [seed for seed, names in devices.items() if len(names) > 1]:
        notes.append(f"The arms of these seeds ran on different hardware: {short_list(mixed)}.")
    as_shipped = study.data.demo and study.settings["batch_size"] == DEMO_DEFAULTS["batch_size"]
    as_shipped = as_shipped and study.settings["epochs"] >= SPECS["epochs"].default
    if (steps := max(record.steps for record in finished)) < FEW_STEPS and not as_shipped:
        notes.append(
            f"A run has too few steps ({steps}, under {FEW_STEPS}) for the network and the frequencies to settle. "
            "Raise --epochs or lower --batch-size."
        )

    names = np.array(list(study.data.classes))
    untested = np.any([np.sum(record.confusion, axis=1) == 0 for record in finished], axis=0)
    untrained = np.any([np.equal(record.train_counts, 0) for record in finished], axis=0)
    if untested.any():
        notes.append(
            f"Classes missing from a test set, and so from its means over classes: {short_list(names[untested])}."
        )
    if untrained.any():
        notes.append(f"Classes missing from a training set: {short_list(names[untrained])}.")
    if lacking := {str(record.left_out) for record in finished if record.left_out and record.metrics["auroc"] is None}:
        notes.append(
            f"Sites with a single class have no AUROC, and are in no average of it: {short_list(sorted(lacking))}."
        )
    if counts := sorted({_dropped(study, record) for record in finished} - {0}):
        notes.append(
            "Images kept out of training because they share a group with the test set"
            + " (or out of validation, with training)" * bool(study.settings.get("split_column"))
            + f": {counts[0] if len(counts) == 1 else f'up to {counts[-1]} a run'}. "
            "If the sides only reuse each other's numbers, give --separate-groups."
        )
    return notes


def _dropped(study: Study, record: RunRecord) -> int:
    if record.n_dropped is not None or study.settings["train_fraction"] < 1 or study.settings.get("explore"):
        return record.n_dropped or 0
    return study.data.images - (record.n_train or 0) - (record.n_test or 0)
