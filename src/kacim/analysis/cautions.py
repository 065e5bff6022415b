"""What a reader should know beside a report's numbers.

A warning is something to act on, or a reason to doubt the scores. A note is a plain fact about the data or the study.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from kacim.config.arms import Run
from kacim.config.named_sources import DEMO_DEFAULTS
from kacim.config.settings import SPECS
from kacim.plumbing.errors import short_list
from kacim.results.folder import MODEL_FILE, ResultsFolder
from kacim.results.records import RunRecord, Study
from kacim.tables.groups import FEW_GROUPS

FEW_STEPS = 100
_MOST_IMAGES_NAMED = 5
_MOST_RUNS_NAMED = 6


def notes_on(study: Study, records: Sequence[RunRecord]) -> Iterator[str]:
    """Yield the plain facts about a study."""
    data = study.data
    settings = study.settings
    yield from data.facts
    if data.skipped:
        yield f"--skip-bad left out images: {len(data.skipped)} ({short_list(data.skipped, _MOST_IMAGES_NAMED)})."
    if settings.label_noise:
        yield f"--label-noise made {settings.label_noise:.0%} of the training labels wrong."
    if settings.trap is not None:
        yield f"--trap kept {settings.trap:.0%} of each rare pair of label and {settings.nuisance} in training."
    if settings.weights == "none":
        yield "The encoder started from random weights, not pretrained ones."
    if settings.freeze and _has_a_regularizer(records):
        yield "The encoder was frozen: the regulariser acted only on a small network after it."

    scored = [record for record in records if record.scored]
    if not data.has_ids:
        yield from _about_dropped_images(study, scored)
    if remembered := {record.n_remembered for record in scored} - {0}:
        subject = "Images that are not tested or validated on, because --weights was trained on them or on their group"
        yield f"{subject}: {_in_a_run(remembered)}."
    sites = {record.left_out for record in scored if record.left_out and record.metrics["auroc"] is None}
    if sites:
        yield f"Sites with a single class have no AUROC, and are in no average of it: {short_list(sorted(sites))}."
    final_runs = [record.run for record in records if record.finished and not record.scored]
    if final_runs:
        files = short_list([f"{run.folder}/{MODEL_FILE}" for run in final_runs], _MOST_RUNS_NAMED)
        yield f"Final models have no test images, and so no scores: {files}."


def warnings_on(results: ResultsFolder, records: Sequence[RunRecord]) -> Iterator[str]:
    """Yield the warnings that hold for a folder's runs whatever they are compared with."""
    study = results.study
    missing = results.missing(records)  # This comes first, because it finds the damaged plans.
    for damage in sorted(results.damage.values()):
        yield f"{damage}, and is not used."
    yield from _about_the_data(study)
    yield from _about_absent_runs(records, missing)

    scored = [record for record in records if record.scored]
    if scored:
        yield from _about_the_hardware(scored)
        yield from _about_the_steps(study, scored)
        yield from _about_absent_classes(study, scored)
    if scored and study.data.has_ids:  # which may be wrong, as copies are not
        yield from _about_dropped_images(study, scored)


def list_of_runs(runs: Sequence[Run | str]) -> str:
    """Return the first few runs for a sentence. A run's name has a comma in it, so semicolons part them."""
    return short_list(runs, _MOST_RUNS_NAMED, separator="; ")


def _has_a_regularizer(records: Sequence[RunRecord]) -> bool:
    return any(record.finished and record.run.arm.regularizer != "none" for record in records)


def _about_the_data(study: Study) -> Iterator[str]:
    data = study.data
    yield from data.notes
    if study.settings.split == "image" and data.groups < data.images:
        yield "The split is by image, so a group's images fall on both sides and scores are too high."
    if study.settings.group_copies and data.groups < FEW_GROUPS:
        yield f"With their copies, the images make only {data.groups} groups, so each score rests on very few things."
    if study.settings.explore:
        yield "--explore is on: every score is of validation images, and the test side was not looked at."


def _about_absent_runs(records: Sequence[RunRecord], missing: Sequence[Run]) -> Iterator[str]:
    failed = [f"{record.run} ({record.status})" for record in records if not record.finished]
    if failed:
        yield f"Runs that did not finish are in no average: {list_of_runs(failed)}."
    if missing:
        yield f"The study is incomplete. Runs missing: {len(missing)} ({list_of_runs(missing)})."
    if not any(record.finished for record in records):
        yield "No run has finished, so there is nothing to show."


def _about_the_hardware(scored: Sequence[RunRecord]) -> Iterator[str]:
    devices_by_seed = defaultdict(set)
    for record in scored:
        devices_by_seed[record.run.seed].add(record.environment["device"])
    mixed_seeds = [seed for seed, devices in devices_by_seed.items() if len(devices) > 1]
    if mixed_seeds:
        yield f"The arms of these seeds ran on different hardware: {short_list(mixed_seeds)}."


def _about_the_steps(study: Study, scored: Sequence[RunRecord]) -> Iterator[str]:
    steps = max(record.steps for record in scored)
    if steps < FEW_STEPS and not (study.settings.freeze or _is_the_demo_as_shipped(study)):
        learners = "the network and the frequencies" if _has_a_regularizer(scored) else "the network"
        yield (
            f"A run has too few steps ({steps}, under {FEW_STEPS}) for {learners} to settle. "
            "Raise --epochs or lower --batch-size."
        )


def _is_the_demo_as_shipped(study: Study) -> bool:
    """Return whether the study is the demo, with no fewer steps than its own defaults give."""
    return bool(
        study.data.demo
        and study.settings.batch_size == DEMO_DEFAULTS["batch_size"]
        and study.settings.epochs >= SPECS["epochs"].default
    )


def _about_absent_classes(study: Study, scored: Sequence[RunRecord]) -> Iterator[str]:
    classes = np.array(list(study.data.classes))
    test_counts = np.array([np.sum(record.confusion, axis=1) for record in scored])  # (runs, classes)
    train_counts = np.array([record.train_counts for record in scored])
    untested = classes[(test_counts == 0).any(axis=0)]
    untrained = classes[(train_counts == 0).any(axis=0)]
    if len(untested):
        yield f"Classes missing from a test set, and so from its means over classes: {short_list(untested)}."
    if len(untrained):
        yield f"Classes missing from a training set: {short_list(untrained)}."


def _about_dropped_images(study: Study, scored: Sequence[RunRecord]) -> Iterator[str]:
    counts = {record.n_dropped for record in scored} - {0}
    if not counts:
        return
    subject = "Images kept out of training because they share a group with the test set"
    if study.settings.split_column:
        subject += " (or out of validation, with training)"
    if study.all_settings["group_copies"]:
        subject += ", as the copies of its images do"
    doubt = " If the sides only reuse each other's numbers, give --separate-groups." if study.data.has_ids else ""
    yield f"{subject}: {_in_a_run(counts)}.{doubt}"


def _in_a_run(counts: set[int]) -> str:
    return str(max(counts)) if len(counts) == 1 else f"up to {max(counts)} a run"
