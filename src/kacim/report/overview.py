"""What `kacim data` prints, for a person or for a program."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from kacim.analysis.copies import Copy, lines_of_sets, lines_on_conflicts
from kacim.analysis.overview import DataOverview
from kacim.audit.figures import Control, strongest
from kacim.audit.sentences import COPIES_LIMITS, RIM_LIMITS, predicted_by, why_no_concern
from kacim.data.catalog import Catalog
from kacim.plumbing.formats import percent
from kacim.scoring.intervals import mean_of_known


def overview_json(overview: DataOverview) -> dict[str, Any]:
    """Return the content of `kacim data --json`."""
    catalog = overview.catalog
    description = asdict(catalog.description)
    description["notes"] += description.pop("facts") + overview.warnings + overview.notes
    del description["has_ids"]
    copies = None
    if overview.copies is not None:
        copies = [[copy.path for copy in members] for members in overview.copies]
    classes = catalog.classes.names
    by_class = {
        name: {classes[-1 if control.label is None else control.label]: control.auroc for control in controls}
        for name, controls in overview.controls.items()
    }
    means = {name: mean_of_known(aurocs.values()) for name, aurocs in by_class.items()}
    aurocs = {"auroc_alone": means, "auroc_alone_by_class": by_class}
    return description | {"labels": catalog.source_labels, **aurocs, "copies": copies}


def overview_lines(overview: DataOverview) -> Iterator[str]:
    """Yield the lines of `kacim data`."""
    catalog = overview.catalog
    data = catalog.description
    yield f"{data.name}: {data.images} images in {data.groups} groups"
    for name, count in data.classes.items():
        mark = "  (positive)" if name == data.positive else ""
        yield f"  {count:>8}  {count / data.images:6.1%}  {name}{mark}"
    if len(data.classes) == 2 and data.positive is None:
        yield "A study will need --positive, to say which of the two classes is the positive one."
    if catalog.source_labels.keys() != data.classes.keys():
        yield "Labels: " + ", ".join(f"{label} {count}" for label, count in catalog.source_labels.items())
    yield f"Source: {catalog.how}"

    for name, controls in overview.controls.items():
        if controls:
            yield _control_line(name, strongest(controls), catalog)
    yield from (f"Warning: {warning}" for warning in overview.warnings)
    if overview.copies is not None:
        yield from _copy_lines(catalog, overview.copies)
    yield from (f"Note: {note}" for note in overview.notes + data.notes + data.facts)
    yield from (f"Left out: {image}: {reason}" for image, reason in data.skipped.items())


def _control_line(name: str, control: Control, catalog: Catalog) -> str:
    """Return the line on an attribute or on the rim, for the class that it predicts best."""
    classes = catalog.classes.names
    is_column = name in catalog.attributes
    if is_column and control.is_high and (control.label is None or control.is_a_concern):
        return f"Warning: {name} alone predicts {predicted_by(control, classes)}. A model may lean on it."
    if not control.is_a_concern:
        subject = f"Attribute: {name} alone has" if is_column else "Rim: the images' rims alone have"
        at_most = "" if control.label is None else f" at most, for the class {classes[control.label]}"
        return f"{subject} an AUROC of {percent(control.auroc)}{at_most}, {why_no_concern(control)}."
    return f"Warning: the images' rims alone predict {predicted_by(control, classes)}. {RIM_LIMITS}"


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
