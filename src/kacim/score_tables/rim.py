"""The rim of the images that a table of scores names."""

from collections import Counter

import numpy as np

from kacim.audit.rim import NoRim, Rim, cross_fitted_rim
from kacim.audit.sentences import OWN_COLUMN_NOTE
from kacim.config.settings import RIM, SourceSettings, is_rim
from kacim.data.decoding import decode_manifest, hash_files
from kacim.data.sources.reading import read_manifest
from kacim.data.traits import past_the_limit
from kacim.plumbing.errors import UserError
from kacim.plumbing.notes import Notes
from kacim.score_tables.columns import Columns
from kacim.score_tables.request import AuditRequest
from kacim.score_tables.truth import Truth
from kacim.tables import NO_COLUMN


def rim_of_table(
    columns: Columns, truth: Truth, groups: np.ndarray, request: AuditRequest, cache_dir: str, notes: Notes
) -> dict[str, Rim]:
    """Return the attribute `rim` under its name, or else nothing, and note which it is."""
    reason = OWN_COLUMN_NOTE if any(map(is_rim, columns.attributes)) else past_the_limit(len(groups))
    if reason is None:
        try:
            rim = _scored_rim(columns, truth, groups, request, cache_dir)
        except NoRim as cause:
            reason = f"The rim was not scored: {cause}."
        else:
            notes.facts.append(
                f"The attribute {RIM} is the score of a small model that sees only the rims of the images under "
                f"{request.image_root}. It was cross-validated on the {len(rim.rows)} rows whose image is there, with "
                "groups and copies kept together."
            )
            return {RIM: rim}
    if not columns.attributes:
        raise UserError(f"{reason} That leaves nothing to audit: name columns with --attributes.")
    notes.facts.append(reason)
    return {}


def _scored_rim(columns: Columns, truth: Truth, groups: np.ndarray, request: AuditRequest, cache_dir: str) -> Rim:
    settings = SourceSettings(
        path_column=columns.image,
        group_column=NO_COLUMN,
        image_root=request.image_root,
        skip_bad=request.skip_bad,
        bit_depth=request.bit_depth,
        cache_dir=cache_dir,
    )
    manifest = read_manifest(columns.table, settings, to_predict=True)
    if max(Counter(entry.row for entry in manifest.entries).values()) > 1:
        raise UserError(f"The rim needs one image a row, and {columns.image} names folders. Check --path-column.")
    decoded = decode_manifest(hash_files(manifest), settings, with_traits=True)
    assert decoded.traits is not None  # the images are within the limit
    rows = np.array([entry.row for entry in decoded.entries])
    wider_groups = decoded.traits.groups_with_copies(groups[rows])
    rim = cross_fitted_rim(decoded.traits.rims, truth.indices[rows], wider_groups, len(truth.classes.names))
    return Rim(rows, rim.scores, rim.groups)
