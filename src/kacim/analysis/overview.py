"""What a source of images holds, and what predicts its label with no model. `kacim data` prints it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from kacim.analysis.copies import Copy, copies_in
from kacim.analysis.file_controls import cross_fitted_controls, file_controls
from kacim.audit.alone import controls_alone
from kacim.audit.figures import Control
from kacim.audit.rim import NoRim
from kacim.audit.sentences import OWN_COLUMN_NOTE, warnings_on_files
from kacim.config.settings import RIM, DataSettings, is_rim
from kacim.data.catalog import Catalog, inspect_data
from kacim.data.traits import Traits


@dataclass
class DataOverview:
    """A source's catalog, its copies, and the AUROCs that are reached without the content of the images."""

    catalog: Catalog
    controls: dict[str, list[Control]]  # of each attribute and of the rim, by class; none with too few images to tell
    copies: list[list[Copy]] | None = None  # the sets; None where there are too many images
    notes: list[str] = field(default_factory=list)  # why the rim has no figure, though it was wanted
    warnings: list[str] = field(default_factory=list)  # that the files' size or format predicts a class

    @classmethod
    def of(cls, settings: DataSettings) -> Self:
        """Decode every image of the source, and return its overview."""
        catalog = inspect_data(settings)
        classes = catalog.classes.names
        overview = cls(catalog, controls={})
        for name, attribute in catalog.attributes.items():
            subgroups = attribute.subgroups().indices
            overview.controls[name] = controls_alone(catalog.labels, subgroups, catalog.groups, len(classes))
        if catalog.traits:  # otherwise the catalog's facts say that there are too many images
            overview.copies = copies_in(catalog)
            if settings.audits_the_rim:
                overview._score_rim(catalog.traits, Path(settings.cache_dir))
                overview.warnings += warnings_on_files(file_controls(catalog, Path(settings.cache_dir)), classes)
        return overview

    def _score_rim(self, traits: Traits, cache_dir: Path) -> None:
        if any(map(is_rim, self.controls)):
            self.notes.append(OWN_COLUMN_NOTE)
            return
        try:
            self.controls[RIM] = cross_fitted_controls(traits.rims, self.catalog, cache_dir)
        except NoRim as reason:
            self.controls[RIM] = []
            self.notes.append(f"The rim was not scored: {reason}.")
