"""DICOM files, which pydicom reads. Each says for itself which values are black and white, so none is deep."""

import logging
import warnings
from functools import partial
from typing import IO, Any

import numpy as np
from PIL import Image

from kacim.data.formats.header import BadImage, Header
from kacim.plumbing.errors import UserError, install_command, require_extra

_PREAMBLE = 128  # bytes, which the mark follows
_MARK = b"DICM"
DICOM_START = _PREAMBLE + len(_MARK)
_WHITE = 255
_FAR_OUTSIDE = 1e12  # of any window

# pydicom's remarks on a header may quote a name or an id from it.
warnings.filterwarnings("ignore", module="pydicom")
logging.getLogger("pydicom").propagate = False


def is_dicom(start: bytes, suffix: str) -> bool:
    """Return whether a file that starts with these bytes is DICOM. One that is called so may lack the mark."""
    return start[_PREAMBLE:DICOM_START] == _MARK or suffix.lower() in (".dcm", ".dicom")


def read_dataset(file: IO[bytes], **options: Any) -> Any:
    """Return pydicom's reading of a file."""
    require_extra("dicom", "pydicom")
    import pydicom

    file.seek(0)
    return pydicom.dcmread(file, force=True, **options)


def dicom_header(file: IO[bytes]) -> Header:
    """Return the header of a file that holds a single frame."""
    dataset = read_dataset(file, stop_before_pixels=True)
    if not (dataset.get("Rows") and dataset.get("Columns")):
        raise BadImage("a DICOM file with no image")
    _require_one_frame(int(dataset.get("NumberOfFrames") or 1))
    return Header("DICOM", (dataset.Columns, dataset.Rows), False, partial(_decode, file))


def _require_one_frame(frames: int) -> None:
    if frames > 1:
        raise BadImage(f"it has {frames} frames; save the one that you want")


def _decode(file: IO[bytes]) -> Image.Image:
    """Return the image as a viewer first shows it."""
    dataset = read_dataset(file)
    from pydicom import pixels

    _require_decoder(dataset)
    stored = pixels.pixel_array(dataset)  # colours come as RGB
    dimensions_of_a_frame = 2 if dataset.SamplesPerPixel == 1 else 3
    _require_one_frame(len(stored) if stored.ndim > dimensions_of_a_frame else 1)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        colours = pixels.apply_color_lut(stored, dataset)[..., :3]
        has_8_bits = dataset.RedPaletteColorLookupTableDescriptor[2] == 8 and colours.max() <= _WHITE
        return Image.fromarray(_in_8_bits(colours, 0, _WHITE if has_8_bits else np.iinfo(colours.dtype).max))
    if stored.ndim == 3:
        return Image.fromarray(_in_8_bits(stored, 0, 2**dataset.BitsStored - 1))
    _gather_rescaling_and_window(dataset)
    if stored.dtype.kind == "f" or stored.itemsize > 2:
        return Image.fromarray(_grey_levels(stored, dataset))
    # There are far fewer values than pixels, so each value is worked out once. A negative one counts from the end.
    values = np.arange(int(stored.min()), int(stored.max()) + 1)
    table = np.zeros(2**16, np.uint8)
    table[values] = _grey_levels(values.astype(stored.dtype), dataset)
    return Image.fromarray(table[stored])


def _require_decoder(dataset: Any) -> None:
    """Refuse with the install command, and not as a damaged file, if the compression's decoder is missing."""
    from pydicom import pixels, uid

    if "TransferSyntaxUID" not in dataset.file_meta:  # an old file, which pydicom has read by its looks
        is_implicit, is_little_endian = dataset.original_encoding
        explicit = uid.ExplicitVRLittleEndian if is_little_endian else uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if is_implicit else explicit
    syntax = dataset.file_meta.TransferSyntaxUID
    decoder = pixels.get_decoder(syntax)
    if syntax == uid.JPEGExtended12Bit and dataset.BitsStored > 8 and "pylibjpeg" not in decoder.available_plugins:
        raise UserError(
            "A DICOM file is a 12-bit JPEG, whose only decoder is under the GPL. If that suits you, run "
            "`pip install pylibjpeg pylibjpeg-libjpeg`."
        )
    if not decoder.is_available:
        raise UserError(
            f"A DICOM file is compressed as {syntax.name}, which needs a decoder. {install_command('dicom')}"
        )


def _gather_rescaling_and_window(dataset: Any) -> None:
    """Put both where pydicom looks for them. An enhanced file has them in its functional groups."""
    for groups in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        for group in dataset.get(groups) or ():
            for name in ("PixelValueTransformationSequence", "FrameVOILUTSequence"):
                for item in group.get(name) or ():
                    dataset.update(item)
    dataset.RescaleSlope = dataset.get("RescaleSlope") or 1
    dataset.RescaleIntercept = dataset.get("RescaleIntercept") or 0


def _through_table(values: np.ndarray, table: Any, is_little_endian: bool) -> np.ndarray:
    """Return rescaled values looked up in a table. pydicom's own lookup fails on long 8-bit tables, and below 0."""
    entries = table.LUTData
    if isinstance(entries, bytes):
        is_packed = len(entries) == table.LUTDescriptor[0]
        entries = np.frombuffer(entries, "u1" if is_packed else "<u2" if is_little_endian else ">u2")
    first = table.LUTDescriptor[1]
    if first > max(values.max(), 2**15 - 1):  # a file need not say that it is signed
        first -= 2**16
    return np.take(entries, np.rint(values).astype(np.int64) - first, mode="clip")


def _grey_levels(stored: np.ndarray, dataset: Any) -> np.ndarray:
    """Return stored values from 0 to 255: rescaled, and then through the first table or window, or their own range."""
    from pydicom import pixels

    values = pixels.apply_modality_lut(stored, dataset)
    if dataset.get("VOILUTSequence"):
        black, white = 0, 2 ** dataset.VOILUTSequence[0].LUTDescriptor[2] - 1
        values = _through_table(values, dataset.VOILUTSequence[0], dataset.file_meta.TransferSyntaxUID.is_little_endian)
    elif dataset.get("WindowCenter") is not None and dataset.get("WindowWidth"):
        with np.errstate(over="ignore"):  # a sigmoid's
            black, white = pixels.apply_windowing(np.array([-_FAR_OUTSIDE, _FAR_OUTSIDE]), dataset)
            values = pixels.apply_windowing(values, dataset)
    else:
        black, white = values.min(), values.max()
    if dataset.PhotometricInterpretation == "MONOCHROME1":
        black, white = white, black
    return _in_8_bits(values, float(black), float(white))


def _in_8_bits(values: np.ndarray, black: float, white: float) -> np.ndarray:
    if values.dtype == np.uint8 and (black, white) == (0, _WHITE):
        return values
    if not np.isfinite([black, white]).all():
        raise BadImage("some of its pixels are no numbers")
    levels = values.astype(np.float32)
    levels -= black
    levels *= _WHITE / (white - black or 1)
    return np.rint(levels, out=levels).clip(0, _WHITE, out=levels).astype(np.uint8)
