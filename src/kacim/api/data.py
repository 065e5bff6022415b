"""What a source of images holds, and what predicts its label with no model. `kacim data` prints it."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from kacim.audit.findings import auroc_alone
from kacim.audit.rim import (
    COPIES_LIMITS,
    OWN_COLUMN_NOTE,
    RIM_LIMITS,
    WARNING_AUROC,
    NoRim,
    auroc_of_scores,
    cross_fitted_scores,
    predicts_the_label,
    separates_the_classes,
)
from kacim.config.settings import RIM, DataSettings
from kacim.data.catalog import Catalog, inspect_data
from kacim.data.traits import Traits, load_traits, past_the_limit
from kacim.plumbing.errors import short_list
from kacim.tables.spelling import column_key

_MOST_SETS_LISTED = 10
_MOST_PATHS_OF_A_SET = 4


class _Control(NamedTuple):
    """How well something other than the middle of an image predicts its label, by cross-validation."""

    auroc: float
    is_a_concern: bool


@dataclass
class DataOverview:
    """A source's catalog, its copies, and the AUROCs that are reached without the content of the images."""

    catalog: Catalog
    aurocs_alone: dict[str, float | None]  # by attribute; None where there are too few images to tell
    copies: list[list[int]] | None = None  # the catalog's rows of each set; None where there are too many images
    rim: _Control | None = None
    note_on_the_rim: str | None = None  # why it has no figure, though it was wanted
    file_controls: dict[str, _Control] = field(default_factory=dict)  # by a phrase, such as "format"

    @classmethod
    def of(cls, settings: DataSettings) -> Self:
        """Decode every image of the source, and return its overview."""
        catalog = inspect_data(settings)
        aurocs_alone = {}
        for name, attribute in catalog.attributes.items():
            aurocs_alone[name] = auroc_alone(catalog.labels, attribute.subgroups().indices, catalog.groups)
        overview = cls(catalog, aurocs_alone)
        if past_the_limit(len(catalog.paths)):  # the catalog's facts say so
            return overview

        traits = load_traits(catalog.files, catalog.digests, Path(settings.cache_dir))
        overview.copies = traits.sets_of_copies(catalog.paths)
        if settings.audits_the_rim:
            overview._score_controls(traits)
        return overview

    def _score_controls(self, traits: Traits) -> None:
        """Score the rims, and the files' sizes and formats where those vary."""
        labels = self.catalog.labels
        groups = traits.groups_with_copies(self.catalog.groups)
        class_count = len(self.catalog.description.classes)

        def control(numbers: np.ndarray) -> _Control:
            auroc, low = auroc_of_scores(labels, cross_fitted_scores(numbers, labels, groups, class_count), groups)
            return _Control(auroc, predicts_the_label(auroc, low))

        widths, heights = traits.sizes.T
        numbers_of_files = {
            "size in pixels": np.column_stack([widths, heights, widths / heights]),
            "format": traits.formats[:, None] == np.unique(traits.formats),
        }
        try:
            if RIM in map(column_key, self.aurocs_alone):
                self.note_on_the_rim = OWN_COLUMN_NOTE
            else:
                self.aurocs_alone[RIM] = None  # it stays so if there are too few images
                self.rim = control(traits.rims)
                self.aurocs_alone[RIM] = self.rim.auroc
            for name, numbers in numbers_of_files.items():
                if (numbers != numbers[0]).any():
                    self.file_controls[name] = control(numbers)
        except NoRim as reason:
            self.note_on_the_rim = self.note_on_the_rim or f"The rim was not scored: {reason}."

    def as_json(self) -> dict[str, Any]:
        """Return the overview for a program to read."""
        description = asdict(self.catalog.description)
        description["notes"] += description.pop("facts")
        description["notes"] += self._warnings_on_files()
        if self.note_on_the_rim:
            description["notes"].append(self.note_on_the_rim)
        return description | {
            "labels": self.catalog.source_labels,
            "auroc_alone": self.aurocs_alone,
            "copies": None if self.copies is None else [self._paths(rows) for rows in self.copies],
        }

    def lines(self) -> list[str]:
        """Return the overview for a person to read."""
        data = self.catalog.description
        lines = [f"{data.name}: {data.images} images in {data.groups} groups"]
        lines += self._class_lines()
        lines.append(f"Source: {self.catalog.how}")
        lines += self._attribute_lines()
        lines += self._rim_lines()
        lines += [f"Warning: {warning}" for warning in self._warnings_on_files()]
        lines += self._copy_lines()
        lines += [f"Note: {note}" for note in data.notes + data.facts]
        lines += [f"Left out: {image}: {reason}" for image, reason in data.skipped.items()]
        return lines

    def _class_lines(self) -> Iterator[str]:
        """Yield each class with its share, and then the source's labels if they are not the classes themselves."""
        data = self.catalog.description
        for name, count in data.classes.items():
            mark = "  (positive)" if name == data.positive else ""
            yield f"  {count:>8}  {count / data.images:6.1%}  {name}{mark}"
        label_counts = self.catalog.source_labels
        if label_counts.keys() != data.classes.keys():
            yield "Labels: " + ", ".join(f"{label} {count}" for label, count in label_counts.items())

    def _attribute_lines(self) -> Iterator[str]:
        for name in self.catalog.attributes:
            auroc = self.aurocs_alone[name]
            if auroc is None:
                continue
            if auroc >= WARNING_AUROC:
                yield f"Warning: {name} alone predicts the label, with an AUROC of {auroc:.2f}. A model may lean on it."
            else:
                yield f"Attribute: {name} alone has an AUROC of {auroc:.2f}."

    def _rim_lines(self) -> Iterator[str]:
        if self.note_on_the_rim:
            yield f"Note: {self.note_on_the_rim}"
        if self.rim is None:
            return
        if not self.rim.is_a_concern:
            yield f"Rim: the images' rims alone have an AUROC of {self.rim.auroc:.2f}, which is no cause for doubt."
            return
        claim = "separate the classes entirely" if separates_the_classes(self.rim.auroc) else "predict the label"
        yield f"Warning: the images' rims alone {claim}, with an AUROC of {self.rim.auroc:.2f}. {RIM_LIMITS}"

    def _warnings_on_files(self) -> list[str]:
        return [
            f"The files' {name} alone predicts the label, with an AUROC of {control.auroc:.2f}. "
            "The classes may come from different sources."
            for name, control in self.file_controls.items()
            if control.is_a_concern
        ]

    def _copy_lines(self) -> Iterator[str]:
        """Yield the number of copies with the first sets, and then the sets whose images have different classes."""
        if self.copies is None:
            return
        if not self.copies:
            yield f"Copies: none was found. {COPIES_LIMITS}"
            return
        image_count = sum(map(len, self.copies))
        sets = "one set" if len(self.copies) == 1 else f"{len(self.copies)} sets"
        yield f"Copies: {image_count} images have a copy, in {sets}. {COPIES_LIMITS}"
        yield from self._listed(self.copies, with_classes=False)

        across_groups = [rows for rows in self.copies if len(set(self.catalog.groups[rows])) > 1]
        if across_groups:
            yield (
                f"Warning: sets of copies that a split may part: {len(across_groups)}. "
                "Train with --group-copies to keep each on one side."
            )
        conflicting = [rows for rows in self.copies if len(set(self.catalog.labels[rows])) > 1]
        if conflicting:
            yield f"Warning: sets of copies that have different labels: {len(conflicting)}."
            yield from self._listed(conflicting, with_classes=True)

    def _listed(self, sets: list[list[int]], with_classes: bool) -> Iterator[str]:
        """Yield an indented line for each of the first `sets`."""
        classes = list(self.catalog.description.classes)
        for rows in sets[:_MOST_SETS_LISTED]:
            names = self._paths(rows)
            if with_classes:
                names = [f"{self.catalog.paths[row]} ({classes[self.catalog.labels[row]]})" for row in rows]
            yield f"  {short_list(names, _MOST_PATHS_OF_A_SET)}"
        if len(sets) > _MOST_SETS_LISTED:
            yield f"  and {len(sets) - _MOST_SETS_LISTED} more sets; --json lists them all"

    def _paths(self, rows: list[int]) -> list[str]:
        return [self.catalog.paths[row] for row in rows]
