"""What DICOM files' headers add to a manifest: the patients, and a few attributes that name no one."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from kacim.config.settings import SourceSettings
from kacim.data.formats.dicom import DICOM_START, is_dicom, read_dataset
from kacim.data.manifest import PATIENT_IDS, Manifest
from kacim.plumbing.errors import UserError
from kacim.plumbing.progress import bar
from kacim.tables.spelling import column_key, group_key

_ATTRIBUTES = ("Manufacturer", "InstitutionName", "ViewPosition", "PatientSex")
_SUFFIXES_OF_SCANNERS = (".ima", ".img", ".dic")


def is_unnamed_dicom(file: Path) -> bool:
    """Return whether a file is DICOM, if its suffix names no other format. It may have none, or be a UID's end."""
    suffix = file.suffix.lower()
    names_a_format = suffix[1:2].isalpha() and suffix not in _SUFFIXES_OF_SCANNERS
    return not names_a_format and file.name.upper() != "DICOMDIR" and _is_dicom(file)


def _is_dicom(file: Path) -> bool:
    try:
        with file.open("rb", buffering=0) as content:
            return is_dicom(content.read(DICOM_START), file.suffix)
    except (OSError, ValueError):  # the name may be a table's cell
        return False


def add_headers(manifest: Manifest, settings: SourceSettings, columns: Sequence[str]) -> None:
    """Give the DICOM files among the entries their patients, and those of `columns` that no table has given them."""
    scans = [entry for entry in manifest.entries if _is_dicom(entry.file)]
    tag_by_key = {column_key(tag): tag for tag in _ATTRIBUTES}
    lacking = [name for name in columns if column_key(name) in tag_by_key and not manifest.has_column(name)]
    if not scans or (settings.group_column and not lacking):
        return
    for entry in manifest.entries:
        entry.cells = dict.fromkeys(lacking, "") | entry.cells
    with bar("Reading headers", len(scans)) as advance:
        for entry in scans:
            advance()
            tags = _tags_of(entry.file)
            entry.cells |= {name: tags.get(tag_by_key[column_key(name)], "") for name in lacking}
            patient = group_key(tags.get("PatientID", ""))
            if patient and not settings.group_column:  # it is hashed, so that no message can hold it
                entry.groups += ((PATIENT_IDS, hashlib.sha256(patient.encode()).hexdigest()),)
    if PATIENT_IDS in manifest.id_origins():
        manifest.how += f"; groups from {PATIENT_IDS}"


def _tags_of(file: Path) -> dict[str, str]:
    names = ["PatientID", *_ATTRIBUTES]
    try:
        with file.open("rb") as content:
            dataset = read_dataset(content, stop_before_pixels=True, specific_tags=names)
            return {name: str(dataset.get(name) or "").strip() for name in names}
    except UserError:
        raise
    except Exception:  # pydicom's errors are of many kinds, and the file is named when it is decoded
        return {}
