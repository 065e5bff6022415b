"""What a source of images holds, and what predicts its label with no model. `kacim data` prints it."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, Self

from kacim.audit.findings import auroc_alone
from kacim.config.settings import DataSettings
from kacim.data.catalog import Catalog, inspect_data

_PREDICTIVE_AUROC = 0.6  # an attribute that reaches it alone gets a warning


@dataclass(frozen=True)
class DataOverview:
    """A source's catalog, with the AUROC that each of its attributes reaches alone."""

    catalog: Catalog
    aurocs_alone: dict[str, float | None]  # by attribute; None where there are too few images to tell

    @classmethod
    def of(cls, settings: DataSettings) -> Self:
        """Decode every image of the source, and return its overview."""
        catalog = inspect_data(settings)
        aurocs_alone = {}
        for name, attribute in catalog.attributes.items():
            aurocs_alone[name] = auroc_alone(catalog.labels, attribute.subgroups().indices, catalog.groups)
        return cls(catalog, aurocs_alone)

    def as_json(self) -> dict[str, Any]:
        """Return the overview for a program to read."""
        description = asdict(self.catalog.description)
        description["notes"] += description.pop("facts")
        return description | {"labels": self.catalog.source_labels, "auroc_alone": self.aurocs_alone}

    def lines(self) -> list[str]:
        """Return the overview for a person to read."""
        data = self.catalog.description
        lines = [f"{data.name}: {data.images} images in {data.groups} groups"]
        lines += self._class_lines()
        lines.append(f"Source: {self.catalog.how}")
        lines += self._attribute_lines()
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
        for name, auroc in self.aurocs_alone.items():
            if auroc is None:
                continue
            if auroc >= _PREDICTIVE_AUROC:
                yield f"Warning: {name} alone predicts the label, with an AUROC of {auroc:.2f}. A model may lean on it."
            else:
                yield f"Attribute: {name} alone has an AUROC of {auroc:.2f}."
