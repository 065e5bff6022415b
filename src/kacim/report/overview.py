"""What `kacim data` prints, for a person or for a program."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from kacim.analysis.overview import DataOverview
from kacim.audit.rim import WARNING_AUROC, Control, separates_the_classes
from kacim.audit.sentences import COPIES_LIMITS, RIM_LIMITS
from kacim.data.catalog import Catalog
from kacim.plumbing.errors import short_list

_MOST_SETS_LISTED = 10
_MOST_PATHS_OF_A_SET = 4


def overview_json(overview: DataOverview) -> dict[str, Any]:
    """Return the content of `kacim data --json`."""
    catalog = overview.catalog
    description = asdict(catalog.description)
    description["notes"] += description.pop("facts") + overview.warnings + overview.notes
    copies = None
    if overview.copies is not None:
        copies = [[catalog.paths[row] for row in rows] for rows in overview.copies]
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


def _copy_lines(catalog: Catalog, copies: list[list[int]]) -> Iterator[str]:
    """Yield the number of copies with the first sets, and then the sets whose images have different classes."""
    if not copies:
        yield f"Copies: none was found. {COPIES_LIMITS}"
        return
    sets = "one set" if len(copies) == 1 else f"{len(copies)} sets"
    yield f"Copies: {sum(map(len, copies))} images have a copy, in {sets}. {COPIES_LIMITS}"
    yield from _listed(copies, catalog.paths)

    if across_groups := sum(len(set(catalog.groups[rows])) > 1 for rows in copies):
        yield (
            f"Warning: sets of copies that a split may part: {across_groups}. "
            "Train with --group-copies to keep each on one side."
        )
    if conflicting := [rows for rows in copies if len(set(catalog.labels[rows])) > 1]:
        yield f"Warning: sets of copies that have different labels: {len(conflicting)}."
        images = zip(catalog.paths, catalog.labels, strict=True)
        yield from _listed(conflicting, [f"{path} ({catalog.classes.names[label]})" for path, label in images])


def _listed(sets: list[list[int]], names: list[str]) -> Iterator[str]:
    """Yield an indented line for each of the first `sets`, with the `names` of its rows."""
    for rows in sets[:_MOST_SETS_LISTED]:
        yield f"  {short_list((names[row] for row in rows), _MOST_PATHS_OF_A_SET)}"
    if len(sets) > _MOST_SETS_LISTED:
        yield f"  and {len(sets) - _MOST_SETS_LISTED} more sets; --json lists them all"
