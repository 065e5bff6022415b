"""The whole search for views of one thing, on generated photographs, forms, plots and videos."""

from pathlib import Path

import numpy as np
import pytest
from photos import COPYING, VIEWING, in_a_black_frame, in_a_scanners_layout, photo, resaved, save, video
from PIL import Image, ImageDraw, ImageFont

from kacim.config.settings import SourceSettings
from kacim.data import traits
from kacim.data.decoding import decode_manifest, hash_files
from kacim.data.manifest import Entry, Manifest
from kacim.data.views import proposals
from kacim.data.views.search import find_views
from kacim.data.views.sketches import MIRRORED, Sketch


def sets_of(images):
    return find_views([Sketch.of(image.convert("RGB")) for image in images]).sets.tolist()


@pytest.mark.parametrize("kind", VIEWING)
def test_each_kind_of_view_joins_its_original_and_no_other(kind):
    originals = [photo(seed) for seed in range(8)]
    assert sets_of(originals + [VIEWING[kind](image) for image in originals]) == 2 * list(range(8))


def test_a_mirror_only_permutes_a_descriptor():
    plain, mirrored = (Sketch.of(image).descriptors / 255 for image in (photo(0), COPYING["flipped"](photo(0))))
    assert np.median((plain @ mirrored[:, MIRRORED].T).max(axis=1)) > 0.98 > np.median((plain @ mirrored.T).max(axis=1))


def test_many_versions_of_two_crops_make_one_set(monkeypatch):
    """Each version's votes go to the other versions of its own crop."""
    monkeypatch.setattr(proposals, "_LARGEST_CELL", 200)
    crops = [photo(0, 200).crop((left, 0, left + 150, 150)) for left in (0, 40)]
    versions = [crop.rotate(angle, Image.Resampling.BILINEAR) for crop in crops for angle in range(0, 360, 30)]
    assert sets_of([*versions, photo(1)]) == [0] * 24 + [24]


def form(seed):
    random = np.random.default_rng(seed)
    page = Image.new("L", (600, 800), 255)
    draw = ImageDraw.Draw(page)
    draw.rectangle((40, 30, 560, 80), fill=60)
    for top in range(110, 740, 70):
        draw.rectangle((40, top, 560, top + 50), outline=0, width=2)
        entry = "".join(random.choice(list("abcdefghijklmnopqrstuvwxyz  "), random.integers(6, 20)))
        draw.text((50, top + 16), f"Question {top}:     {entry}", font=ImageFont.load_default(15), fill=0)
    return page.rotate(random.normal(0, 0.4), Image.Resampling.BICUBIC, fillcolor=255)


def plot(seed):
    paper = Image.new("RGB", (500, 300), "white")
    draw = ImageDraw.Draw(paper)
    for place in range(0, 500, 10):
        for line in ((place, 0, place, 300), (0, place, 500, place)):
            draw.line(line, (255, 170, 170), 1 + (place % 50 == 0))
    heights = 150 + np.cumsum(np.random.default_rng(seed).normal(0, 5, 200))
    draw.line(list(zip(np.linspace(0, 500, 200), heights.clip(5, 295), strict=True)), "black", 2)
    return paper


def with_a_ruler(seed):
    image = photo(seed, 200)
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 160, 200, 200), "white")
    for place in range(5, 200, 6):
        draw.line((place, 160, place, 172 + 8 * (place % 30 == 5)), "black")
    return image


TEMPLATES = {
    "forms": form,
    "plots": plot,
    "a ruler": with_a_ruler,
    "a black frame": lambda seed: in_a_black_frame(photo(seed)),
    "a scanner's layout": lambda seed: in_a_scanners_layout(photo(seed)),
}


@pytest.mark.parametrize("kind", TEMPLATES)
def test_a_shared_template_makes_no_set_and_hides_no_copy(kind):
    images = [TEMPLATES[kind](seed) for seed in range(20)]
    assert sets_of([*images, resaved(images[7], 90)]) == [*range(20), 7]


@pytest.mark.parametrize(("pan", "speed"), [(3, 0), (0, 0), (0, 9)], ids=["a pan", "only noise", "something moves"])
def test_the_frames_of_a_video_are_one_thing(pan, speed):
    assert sets_of([*video(0, 12, pan, speed), *video(1, 12, pan, speed)]) == [0] * 12 + [12] * 12


@pytest.mark.parametrize("size", [(1, 1), (300, 1), (2, 500), (39, 39), (41, 20)])
def test_images_of_any_shape_are_searched(size):
    images = [photo(seed).resize(size) for seed in range(9)]
    assert len(sets_of(images)) == 9 and sets_of(images[:1]) == [0]


def traits_of(images):
    entries = [Entry(str(number), save(image, Path(f"{number}.png"))) for number, image in enumerate(images)]
    return decode_manifest(hash_files(Manifest(Path(), entries=entries)), SourceSettings(), with_traits=True).traits


def test_blank_images_are_not_copies_but_identical_photographs_are():
    blanks = [Image.new("RGB", (40, 40), (grey,) * 3) for grey in (0, 0, 1, 128, 255)]
    assert traits_of([*blanks, photo(0), photo(0)]).sets_of_copies("abcdefg") == [[5, 6]]


def test_traits_are_computed_once_whatever_the_order_of_the_files(monkeypatch):
    images = [photo(0), photo(1, side=80), COPYING["flipped"](photo(0))]
    first = traits_of(images)
    monkeypatch.delattr(traits, "open_image")
    second = traits_of(images[::-1])
    np.testing.assert_array_equal(second.rims, first.rims[::-1])
    assert second.sets_of_copies("cba") == [[2, 0]]
    assert second.sizes[1].tolist() == [80, 80] and second.formats.tolist() == ["PNG"] * 3


def test_a_crop_and_a_turn_of_a_form_stay_with_it():
    forms = [form(seed) for seed in range(12)]
    views = [forms[2].crop((30, 60, 560, 760)), forms[5].rotate(10, Image.Resampling.BICUBIC, fillcolor=255)]
    assert sets_of(forms + views) == [*range(12), 2, 5]
