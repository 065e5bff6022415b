"""What a source of images holds, and what predicts its label with no model. `kacim data` prints it."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

import kacim
from kacim.analysis.copies import Copy, copies_in
from kacim.audit.alone import auroc_alone
from kacim.audit.rim import Control, NoRim, Rim, cross_fitted_rim
from kacim.audit.sentences import OWN_COLUMN_NOTE
from kacim.config.settings import RIM, DataSettings, is_rim
from kacim.data.catalog import Catalog, inspect_data
from kacim.data.traits import Traits
from kacim.plumbing.caches import cached_folder


@dataclass
class DataOverview:
    """A source's catalog, its copies, and the AUROCs that are reached without the content of the images."""

    catalog: Catalog
    aurocs_alone: dict[str, float | None]  # by attribute; None where there are too few images to tell
    copies: list[list[Copy]] | None = None  # the sets; None where there are too many images
    rim: Control | None = None
    notes: list[str] = field(default_factory=list)  # why the rim has no figure, though it was wanted
    warnings: list[str] = field(default_factory=list)  # that the files' size or format predicts the label

    @classmethod
    def of(cls, settings: DataSettings) -> Self:
        """Decode every image of the source, and return its overview."""
        catalog = inspect_data(settings)
        overview = cls(catalog, aurocs_alone={})
        for name, attribute in catalog.attributes.items():
            overview.aurocs_alone[name] = auroc_alone(catalog.labels, attribute.subgroups().indices, catalog.groups)
        if catalog.traits:  # otherwise the catalog's facts say that there are too many images
            overview.copies = copies_in(catalog)
            if settings.audits_the_rim:
                overview._score_controls(catalog.traits, Path(settings.cache_dir))
        return overview

    def _score_controls(self, traits: Traits, cache_dir: Path) -> None:
        """Score the rims, and the files' sizes and formats where those vary."""
        labels = self.catalog.labels
        groups = traits.groups_with_copies(self.catalog.groups)

        def control(numbers: np.ndarray) -> Control:
            return _cached_rim(numbers, labels, groups, len(self.catalog.classes.names), cache_dir).control(labels)

        widths, heights = traits.sizes.T
        numbers_of_files = {
            "size in pixels": np.column_stack([widths, heights, widths / heights]),
            "format": traits.formats[:, None] == np.unique(traits.formats),
        }
        try:
            if any(map(is_rim, self.aurocs_alone)):
                self.notes.append(OWN_COLUMN_NOTE)
            else:
                self.aurocs_alone[RIM] = None  # it stays so if there are too few images
                self.rim = control(traits.rims)
                self.aurocs_alone[RIM] = self.rim.auroc
            for name, numbers in numbers_of_files.items():
                if (numbers != numbers[0]).any() and (of_files := control(numbers)).is_a_concern:
                    self.warnings.append(
                        f"The files' {name} alone predicts the label, with an AUROC of {of_files.auroc:.2f}. "
                        "The classes may come from different sources."
                    )
        except NoRim as reason:
            self.notes = self.notes or [f"The rim was not scored: {reason}."]


def _cached_rim(numbers: np.ndarray, labels: np.ndarray, groups: np.ndarray, class_count: int, cache_dir: Path) -> Rim:
    """Return `cross_fitted_rim`, whose trees would take most of the time of a repeated `kacim data`."""

    def write_scores(folder: Path) -> None:
        np.save(folder / "scores.npy", cross_fitted_rim(numbers, labels, groups, class_count).scores)

    inputs = hashlib.sha256(f"{kacim.__version__} {class_count}".encode())
    for values in (numbers, labels, groups):
        inputs.update(values.tobytes())
    folder = cached_folder(cache_dir / f"rim-{inputs.hexdigest()[:16]}", write_scores)
    return Rim(np.arange(len(labels)), np.load(folder / "scores.npy"), groups.tolist())
