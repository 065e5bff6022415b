"""TIFF, DICOM and deep PNG files give the pixels of their 8-bit twin, or a refusal."""

import sys
import threading
from pathlib import Path

import cv2
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image, ImageOps
from scans import grey, in_bits, write_dicom, write_scan

from kacim.data.formats import decoder
from kacim.data.formats.decoder import open_image, peak_of
from kacim.data.formats.depth import Depth
from kacim.data.formats.header import BadImage
from kacim.plumbing.errors import UserError

TWIN = grey()
COLOURS = grey(1, shape=(24, 32, 3))
DEEP = in_bits(TWIN, 16)


def pixels_of(source, bits=None):
    with open_image(source, Depth(bits)) as image:
        return np.asarray(image).astype(int)


def tiff(pixels, **options):
    tifffile.imwrite("a.tif", pixels, **options)
    return Path("a.tif")


@pytest.mark.parametrize(
    ("stored", "options", "expected"),
    [
        (65535 - DEEP, {"photometric": "miniswhite"}, TWIN),
        (65535 - DEEP, {"photometric": "miniswhite", "byteorder": ">"}, TWIN),
        (255 - TWIN, {"photometric": "miniswhite"}, TWIN),
        (in_bits(COLOURS, 16).transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": "separate"}, COLOURS),
        (COLOURS.transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": "separate"}, COLOURS),
        (in_bits(COLOURS, 16), {"tile": (16, 16), "compression": "zlib", "bigtiff": True}, COLOURS),
        (np.dstack([in_bits(COLOURS, 16), 0 * DEEP]), {"extrasamples": ["unassalpha"]}, 255 + 0 * COLOURS),
        (DEEP.astype(np.uint32), {}, TWIN),
    ],
)
def test_a_tiff_gives_its_twin_from_a_path_and_from_pillow(stored, options, expected):
    path = tiff(stored, **options)
    np.testing.assert_array_equal(pixels_of(path), expected)
    if "byteorder" not in options:  # which Pillow can't even open
        with Image.open(path) as image:
            np.testing.assert_array_equal(pixels_of(image), expected)
            np.testing.assert_array_equal(pixels_of(image), expected)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("stored", [TWIN, DEEP])
def test_a_turned_tiff_comes_out_upright(stored, orientation):
    expected = Image.fromarray(TWIN)
    expected.getexif()[274] = orientation
    path = tiff(stored, extratags=[(274, "H", 1, orientation)])
    with Image.open(path) as image:
        for source in (path, image):
            np.testing.assert_array_equal(pixels_of(source), ImageOps.exif_transpose(expected))


def test_opacity_may_have_the_scale_of_the_colours():
    for opaque in (4095, 65535):
        cv2.imwrite("a.png", np.dstack([in_bits(COLOURS, 12)[..., ::-1], np.full_like(DEEP, opaque)]))
        np.testing.assert_array_equal(pixels_of(Path("a.png"), 12), COLOURS)


def test_deep_files_that_need_another_library_keep_their_low_bits():
    Image.fromarray(in_bits(TWIN, 12)).save("lzw.tif", compression="tiff_lzw")
    cv2.imwrite("colour.png", in_bits(COLOURS, 12)[..., ::-1])
    assert peak_of(Path("lzw.tif")) == peak_of(Path("colour.png")) == 4095
    np.testing.assert_array_equal(pixels_of(Path("lzw.tif"), 12), TWIN)
    np.testing.assert_array_equal(pixels_of(Path("colour.png"), 12), COLOURS)


@pytest.mark.parametrize("levels", [[TWIN, TWIN[::2, ::2]], [TWIN[::4, ::4], TWIN], [DEEP, DEEP[::2, ::2]]])
def test_a_pyramids_smaller_pages_are_ignored(levels):
    with tifffile.TiffWriter("a.tif") as writer:
        for level in levels:
            writer.write(level)
    np.testing.assert_array_equal(pixels_of(Path("a.tif")), TWIN)


@pytest.mark.parametrize(
    ("stored", "options", "cause"),
    [
        (np.stack([TWIN] * 3), {"photometric": "minisblack"}, "3 pages"),
        (np.stack([DEEP] * 2), {"imagej": True, "truncate": True}, "2 pages"),
        (np.dstack([DEEP] * 5), {"photometric": "minisblack", "planarconfig": "contig"}, "5 pages"),
        ((TWIN.astype(int) - 128).astype(np.int8), {}, "negative values.*unsigned 16-bit"),
        (TWIN / 255, {}, "floating-point.*unsigned 16-bit"),
        (DEEP.astype(np.uint32) * 2, {}, "past 16 bits"),
    ],
)
def test_a_tiff_with_two_readings_is_refused(stored, options, cause):
    with pytest.raises(BadImage, match=cause):
        pixels_of(tiff(stored, **options))


def voi_table():
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [256, 100, 16])
    table.add_new("LUTData", "US", (65535 - 257 * np.arange(256)).tolist())
    return [table]


def long_table():
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [1024, 0, 8])
    table.add_new("LUTData", "US", (np.arange(1024) // 4).tolist())
    return [table]


def groups():
    group, window = pydicom.Dataset(), pydicom.Dataset()
    window.WindowCenter, window.WindowWidth = 510.5, 1021
    group.FrameVOILUTSequence = [window]
    return [group]


DICOMS = {
    "windowed": (lambda path: write_scan(path, TWIN), TWIN),
    "inverted": (lambda path: write_scan(path, 255 - TWIN, photometric="MONOCHROME1"), TWIN),
    "dim": (lambda path: write_scan(path, TWIN // 4, WindowCenter=[510.5, 9], WindowWidth=[1021, 9]), TWIN // 4),
    "own range": (lambda path: write_dicom(path, 3 * TWIN.astype(np.int16) - 500), TWIN),
    "falling": (lambda path: write_scan(path, 255 - TWIN, RescaleSlope=-1, RescaleIntercept=2020), TWIN),
    "table": (lambda path: write_dicom(path, 100 + TWIN.astype(np.uint16), VOILUTSequence=voi_table()), 255 - TWIN),
    "long table": (lambda path: write_dicom(path, 4 * TWIN.astype(np.uint16), VOILUTSequence=long_table()), TWIN),
    "no slope": (lambda path: write_scan(path, TWIN, RescaleSlope=None), TWIN),
    "enhanced": (
        lambda path: write_dicom(path, 2 * TWIN.astype(np.uint16), SharedFunctionalGroupsSequence=groups()),
        TWIN // 2,
    ),
    "colour": (lambda path: write_dicom(path, COLOURS, "RGB", 8), COLOURS),
}


@pytest.mark.parametrize("kind", DICOMS)
def test_a_dicom_file_gives_its_twin_with_no_suffix(kind):
    write, expected = DICOMS[kind]
    assert np.abs(pixels_of(write(Path("IM1"))) - expected).max() <= 1


def test_several_frames_damage_and_a_missing_library_are_named(monkeypatch):
    with pytest.raises(BadImage, match="2 frames"):
        pixels_of(write_dicom(Path("a.dcm"), np.stack([DEEP] * 2), bits=16))
    path = write_scan(Path("a.dcm"), TWIN)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(BadImage, match="broken"):
        pixels_of(path)
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(UserError, match=r"pip install -e '.\[dicom\]'"):
        pixels_of(path)


def test_the_limit_holds_for_each_format_and_for_all_open_images_together(monkeypatch):
    paths = [tiff(DEEP), write_scan(Path("a.dcm"), TWIN)]
    monkeypatch.setattr(decoder, "MAX_PIXELS", TWIN.size - 1)
    for path in paths:
        with pytest.raises(BadImage, match="32 × 24 is past the limit"):
            pixels_of(path)

    monkeypatch.setattr(decoder, "MAX_PIXELS", TWIN.size)
    second = threading.Thread(target=pixels_of, args=[paths[1]])
    with open_image(paths[0]):
        second.start()
        second.join(0.2)
        assert second.is_alive()
    second.join()
