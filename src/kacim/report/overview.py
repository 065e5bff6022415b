"""What `kacim data` prints, for a person or for a program."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from kacim.analysis.copies import Copy, lines_of_sets, lines_on_conflicts
from kacim.analysis.overview import DataOverview
from kacim.audit.rim import WARNING_AUROC, Control, separates_the_classes
from kacim.audit.sentences import COPIES_LIMITS, RIM_LIMITS
from kacim.data.catalog import Catalog


def overview_json(overview: DataOverview) -> dict[str, Any]:
    """Return the content of `kacim data --json`."""
    catalog = overview.catalog
    description = asdict(catalog.description)
    description["notes"] += description.pop("facts") + overview.warnings + overview.notes
    del description["has_ids"]
    copies = None
    if overview.copies is not None:
        copies = [[copy.path for copy in members] for members in overview.copies]
    return description | {"labels": catalog.source_labels, "auroc_alone": overview.aurocs_alone, "copies": copies}


def overview_lines(overview: DataOverview) -> Iterator[str]:
    """Yield the lines of `kacim data`."""
    catalog = overview.catalog
    data = catalog.description
    yield f"{data.name}: {data.images} images in {data.groups} groups"
    for name, count in data.classes.items():
        mark = "  (positive)" if name == data.positive else ""
        yield f"  {count:>8}  {count / data.images:6.1%}  {name}{mark}"
    if catalog.source_labels.keys() != data.classes.keys():
        yield "Labels: " + ", ".join(f"{label} {count}" for label, count in catalog.source_labels.items())
    yield f"Source: {catalog.how}"

    for name in catalog.attributes:
        auroc = overview.aurocs_alone[name]
        if auroc is not None and auroc >= WARNING_AUROC:
            yield f"Warning: {name} alone predicts the label, with an AUROC of {auroc:.2f}. A model may lean on it."
        elif auroc is not None:
            yield f"Attribute: {name} alone has an AUROC of {auroc:.2f}."
    if overview.rim:
        yield _rim_line(overview.rim)
    yield from (f"Warning: {warning}" for warning in overview.warnings)
    if overview.copies is not None:
        yield from _copy_lines(catalog, overview.copies)
    yield from (f"Note: {note}" for note in overview.notes + data.notes + data.facts)
    yield from (f"Left out: {image}: {reason}" for image, reason in data.skipped.items())


def _rim_line(rim: Control) -> str:
    if not rim.is_a_concern:
        return f"Rim: the images' rims alone have an AUROC of {rim.auroc:.2f}, which is no cause for doubt."
    claim = "separate the classes entirely" if separates_the_classes(rim.auroc) else "predict the label"
    return f"Warning: the images' rims alone {claim}, with an AUROC of {rim.auroc:.2f}. {RIM_LIMITS}"


def _copy_lines(catalog: Catalog, copies: list[list[Copy]]) -> Iterator[str]:
    """Yield the number of copies with the first sets, and then the sets whose images have different classes."""
    if not copies:
        yield f"Copies: none was found. {COPIES_LIMITS}"
        return
    sets = "one set" if len(copies) == 1 else f"{len(copies)} sets"
    yield f"Copies: {sum(map(len, copies))} images have a copy, in {sets}. {COPIES_LIMITS}"
    yield from (f"  {line}" for line in lines_of_sets([[copy.path for copy in members] for members in copies]))

    assert catalog.traits is not None
    if not np.array_equal(catalog.traits.groups_with_copies(catalog.groups), catalog.groups):
        yield "Warning: with these flags, a split may part the copies of a picture."
    if conflicts := lines_on_conflicts(copies):
        yield "Warning: " + "\n  ".join(conflicts)
