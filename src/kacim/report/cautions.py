"""What a reader should know before trusting a report's numbers."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from kacim.config.arms import BASELINE, Run
from kacim.config.named_sources import DEMO_DEFAULTS
from kacim.config.settings import SPECS
from kacim.plumbing.errors import short_list
from kacim.results.folder import MODEL_FILE
from kacim.results.records import RunRecord, Study
from kacim.results.statistics import pairs_needed

FEW_STEPS = 100
_MOST_IMAGES_NAMED = 5
_MOST_RUNS_NAMED = 6


def cautions(
    study: Study, records: Sequence[RunRecord], missing: Sequence[Run], unpaired: Sequence[Run], beaten: Sequence[str]
) -> list[str]:
    """Return the report's warnings. `beaten` names the arms that are no more accurate than the majority class."""
    sentences = [*_about_the_data(study), *_about_the_settings(study), *_about_absent_runs(records, missing, unpaired)]
    if beaten:
        sentences.append(f"No more accurate than always guessing the majority class: {short_list(beaten)}.")

    finished = [record for record in records if record.finished]
    final_models = [f"{record.run.folder}/{MODEL_FILE}" for record in finished if not record.scored]
    if final_models:
        files = short_list(final_models, _MOST_RUNS_NAMED)
        sentences.append(f"Final models have no test images, and so no scores: {files}.")
    elif finished:
        sentences += _about_the_comparison(study, finished)
        sentences += _about_the_steps(study, finished)
        sentences += _about_absent_classes(study, finished)
        sentences += _about_dropped_images(study, finished)
    else:
        sentences.append("No run has finished, so there is nothing to show.")
    return sentences


def _about_the_data(study: Study) -> Iterator[str]:
    data = study.data
    yield from data.notes
    if data.skipped:
        yield f"--skip-bad left out images: {len(data.skipped)} ({short_list(data.skipped, _MOST_IMAGES_NAMED)})."
    if study.settings["split"] == "image" and data.groups < data.images:
        yield "The split is by image, so a group's images fall on both sides and scores are too high."


def _about_the_settings(study: Study) -> Iterator[str]:
    settings = study.settings
    if settings.get("explore"):
        yield "--explore is on: every score is of validation images, and the test side was not looked at."
    if settings["label_noise"]:
        yield f"--label-noise made {settings['label_noise']:.0%} of the training labels wrong."
    if settings.get("trap") is not None:
        yield f"--trap kept {settings['trap']:.0%} of each rare pair of label and {settings['nuisance']} in training."
    if settings["weights"] == "none":
        yield "The encoder started from random weights, not pretrained ones."
    if settings.get("freeze"):
        yield "The encoder was frozen: the regulariser acted only on a small network after it."


def _about_absent_runs(records: Sequence[RunRecord], missing: Sequence[Run], unpaired: Sequence[Run]) -> Iterator[str]:
    failed = [f"{record.run} ({record.status})" for record in records if not record.finished]
    if failed:
        yield f"Runs that did not finish are in no average: {list_of_runs(failed)}."
    if missing:
        yield f"The study is incomplete. Runs missing: {len(missing)} ({list_of_runs(missing)})."
    if unpaired:
        yield f"Runs with no partner of their seed and precision are not compared: {list_of_runs(unpaired)}."


def list_of_runs(runs: Sequence[Run | str]) -> str:
    """Return the first few runs for a sentence. A run's name has a comma in it, so semicolons part them."""
    return short_list(runs, _MOST_RUNS_NAMED, separator="; ")


def _about_the_comparison(study: Study, finished: Sequence[RunRecord]) -> Iterator[str]:
    devices_by_seed = defaultdict(set)
    for record in finished:
        devices_by_seed[record.run.seed].add(record.environment["device"])
    seeds = len(devices_by_seed)
    other_arms = len({record.run.arm for record in finished} - {BASELINE})
    if not other_arms:
        yield "Only the baseline has finished runs, so nothing is compared."
    elif seeds < pairs_needed(other_arms) and study.design != "sites":
        yield f"There are too few runs: a verdict needs {pairs_needed(other_arms)} seeds, not {seeds}."

    mixed_seeds = [seed for seed, devices in devices_by_seed.items() if len(devices) > 1]
    if mixed_seeds:
        yield f"The arms of these seeds ran on different hardware: {short_list(mixed_seeds)}."


def _about_the_steps(study: Study, finished: Sequence[RunRecord]) -> Iterator[str]:
    steps = max(record.steps for record in finished)
    if steps < FEW_STEPS and not _is_the_demo_as_shipped(study):
        yield (
            f"A run has too few steps ({steps}, under {FEW_STEPS}) for the network and the frequencies to settle. "
            "Raise --epochs or lower --batch-size."
        )


def _is_the_demo_as_shipped(study: Study) -> bool:
    """Return whether the study is the demo, with no fewer steps than its own defaults give."""
    return bool(
        study.data.demo
        and study.settings["batch_size"] == DEMO_DEFAULTS["batch_size"]
        and study.settings["epochs"] >= SPECS["epochs"].default
    )


def _about_absent_classes(study: Study, finished: Sequence[RunRecord]) -> Iterator[str]:
    classes = np.array(list(study.data.classes))
    test_counts = np.array([np.sum(record.confusion, axis=1) for record in finished])  # (runs, classes)
    train_counts = np.array([record.train_counts for record in finished])
    untested = classes[(test_counts == 0).any(axis=0)]
    untrained = classes[(train_counts == 0).any(axis=0)]
    if len(untested):
        yield f"Classes missing from a test set, and so from its means over classes: {short_list(untested)}."
    if len(untrained):
        yield f"Classes missing from a training set: {short_list(untrained)}."

    sites = {record.left_out for record in finished if record.left_out and record.metrics["auroc"] is None}
    if sites:
        yield f"Sites with a single class have no AUROC, and are in no average of it: {short_list(sorted(sites))}."


def _about_dropped_images(study: Study, finished: Sequence[RunRecord]) -> Iterator[str]:
    counts = {_count_dropped(study, record) for record in finished} - {0}
    if not counts:
        return
    subject = "Images kept out of training because they share a group with the test set"
    if study.settings.get("split_column"):
        subject += " (or out of validation, with training)"
    amount = str(max(counts)) if len(counts) == 1 else f"up to {max(counts)} a run"
    yield f"{subject}: {amount}. If the sides only reuse each other's numbers, give --separate-groups."


def _count_dropped(study: Study, record: RunRecord) -> int:
    """Return how many images a run dropped because they share a group with another side."""
    if record.n_dropped is not None:
        return record.n_dropped
    # Format 1 did not store the count. It is what neither side has, unless a setting left images out too.
    if study.settings["train_fraction"] < 1 or study.settings.get("explore"):
        return 0
    return study.data.images - (record.n_train or 0) - (record.n_test or 0)
