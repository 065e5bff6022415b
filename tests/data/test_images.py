import numpy as np
import pytest
from PIL import Image

from kacim.data.formats import decoder
from kacim.data.formats.header import BadImage
from kacim.data.pixels import read_image

RED = (200, 40, 40)


def plain(colour=RED):
    return Image.new("RGB", (20, 10), colour)


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        *((f"é a.{suffix}", plain(), RED) for suffix in ("JPG", "png", "webp", "TIFF", "bmp")),
        ("grey.png", Image.new("L", (9, 9), 77), (77, 77, 77)),
        ("palette.png", plain().quantize(), RED),
        ("opaque.png", plain().convert("RGBA"), RED),
        ("clear.png", Image.new("RGBA", (9, 9), (0, 0, 0, 0)), (255, 255, 255)),
        ("cmyk.jpg", plain().convert("CMYK"), RED),
        ("deep.png", Image.fromarray(np.full((9, 9), 257 * 100, np.uint16)), (100, 100, 100)),
        ("deep.tif", Image.fromarray(np.full((9, 9), 257 * 100, np.uint16)), (100, 100, 100)),
    ],
)
def test_ordinary_images_read_right(tmp_path, name, image, expected):
    image.save(tmp_path / name)
    pixels = read_image(tmp_path / name, 8)
    assert pixels.shape == (8, 8, 3) and pixels.dtype == np.uint8
    np.testing.assert_allclose(pixels, np.broadcast_to(expected, pixels.shape), atol=3)


def test_exif_rotation_is_applied(tmp_path):
    upright = np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    Image.fromarray(np.rot90(upright)).save(tmp_path / "turned.png", exif=exif)
    np.testing.assert_array_equal(read_image(tmp_path / "turned.png", 8), upright)


def test_bad_files_say_why(tmp_path, monkeypatch):
    Image.effect_noise((90, 90), 50).save(tmp_path / "large.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "large.jpg").read_bytes()[:1500])
    (tmp_path / "text.png").write_text("hello")
    (tmp_path / "scan.png").write_bytes(bytes(128) + b"DICM")
    for name, cause in {"cut.jpg": "broken", "text.png": "not a JPEG", "scan.png": "DICOM"}.items():
        with pytest.raises(BadImage, match=cause):
            read_image(tmp_path / name, 8)
    monkeypatch.setattr(decoder, "MAX_PIXELS", 8000)
    with pytest.raises(BadImage, match="90 × 90 is past the limit"):
        read_image(tmp_path / "large.jpg", 8)
