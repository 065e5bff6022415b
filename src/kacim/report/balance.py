"""Whether a study's balanced AUROC rests on a few images.

Its weights make the label independent of the nuisance, so a class's few images at one site can carry much of it.
"""

from collections.abc import Sequence

import numpy as np

from kacim.audit.stored import as_in_predictions, stored_attributes
from kacim.plumbing.errors import short_list
from kacim.results.folder import ResultsFolder
from kacim.results.records import RunRecord
from kacim.results.subgroup_aurocs import effective_images, mean_of_known, rests_on_few_images
from kacim.tables.attributes import Attribute
from kacim.tables.spelling import text_key


def few_images_caveat(results: ResultsFolder, records: Sequence[RunRecord]) -> str | None:
    """Return the sentence that a verdict on these runs' balanced AUROC must end with, or None if it needs none."""
    nuisance = results.study.settings["nuisance"]
    effective_by_run = _effective_images_by_run(results, records, nuisance)
    if not effective_by_run:
        return f"Whether the balanced AUROC rests on a few images is unknown, as {nuisance} is not audited."

    test_counts = np.mean([np.sum(record.confusion, axis=1) for record in records], axis=0)  # (classes,)
    phrases = []
    for label, name in enumerate(results.classes):
        effective_count = mean_of_known([counts[label] for counts in effective_by_run])
        if rests_on_few_images(effective_count, test_counts[label]):
            phrases.append(f"{effective_count:.0f} of the {test_counts[label]:.0f} test images of {name}")
    if not phrases:
        return None
    return f"Take care: the balanced AUROC rests on a few images, in effect on {short_list(phrases, most=3)}."


def _effective_images_by_run(
    results: ResultsFolder, records: Sequence[RunRecord], nuisance: str
) -> list[list[float | None]]:
    """Return each class's effective number of images, for each run whose test images have a stored nuisance."""
    # Predictions don't hold the nuisance, but a study always audits it, unless `kacim report` has been told not to.
    stored = stored_attributes(results)
    columns = [name for name in stored["columns"] if text_key(name) == nuisance]
    if not columns:
        return []
    column = columns[0]
    attribute = Attribute.parse(column, stored["columns"][column], as_labels=column in stored["labels"])
    row_of_path = {as_in_predictions(path): row for row, path in enumerate(stored["paths"])}

    effective_by_run = []
    for record in records:
        predictions = results.predictions(record.run)
        if all(path in row_of_path for path in predictions.paths):
            rows = np.array([row_of_path[path] for path in predictions.paths])
            subgroups = attribute[rows].subgroups().indices
            effective_by_run.append(effective_images(predictions.truth, subgroups, predictions.class_count))
    return effective_by_run
