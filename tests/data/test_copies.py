from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from kacim.data.copies import are_copies, find_copies, thumbnail_of
from photos import COPYING, photo, resaved, save
from PIL import Image, ImageDraw
from samples import class_folders
from scipy.cluster.hierarchy import DisjointSet

from kacim.config.settings import DataSettings, SourceSettings
from kacim.data import copies, traits
from kacim.data.catalog import inspect_data
from kacim.data.decoding import decode_manifest, hash_files
from kacim.data.manifest import Entry, Manifest
from kacim.plumbing.errors import UserError


def sets_of(images):
    return find_copies(np.array([thumbnail_of(image) for image in images])).sets.tolist()


@pytest.mark.parametrize("kind", COPYING)
def test_each_kind_of_copy_joins_its_original_and_no_other(kind):
    originals = [photo(seed) for seed in range(12)]
    assert sets_of(originals + [COPYING[kind](image) for image in originals]) == 2 * list(range(12))


def test_the_search_finds_what_comparing_all_pairs_finds():
    random = np.random.default_rng(0)
    changes = list(COPYING.values())
    images = [changes[random.integers(len(changes))](photo(random.integers(10))) for _ in range(45)]
    thumbnails = np.array([thumbnail_of(image) for image in images])
    pairs = np.array(list(combinations(range(len(images)), 2)))
    joined = DisjointSet(range(len(images)))
    for first, second in pairs[are_copies(thumbnails, pairs)].tolist():
        joined.merge(first, second)
    assert find_copies(thumbnails).sets.tolist() == [min(joined.subset(image)) for image in range(len(images))]


@pytest.mark.slow
def test_many_copies_make_one_set_after_few_comparisons(monkeypatch):
    compared = []

    def counting(thumbnails, pairs):
        compared.append(len(pairs))
        return are_copies(thumbnails, pairs)

    monkeypatch.setattr(copies, "are_copies", counting)
    changes = list(COPYING.values())
    versions = [changes[number % 8](resaved(photo(0), 60 + number % 37)) for number in range(200)]
    assert sets_of([*versions, photo(1)]) == [0] * 200 + [200]
    assert sum(compared) < 15 * 200


def in_a_black_frame(image):
    window = Image.new("L", image.size)
    ImageDraw.Draw(window).ellipse((24, 24, 104, 104), 255)
    return Image.composite(image, Image.new("RGB", image.size), window)


def in_a_scanners_layout(image):
    layout = Image.new("RGB", (192, 192), (20, 20, 20))
    for left, top in np.random.default_rng(0).integers(0, 192, (120, 2)).tolist():
        ImageDraw.Draw(layout).rectangle((left, top, left + 14, top + 4), "white")
    layout.paste(image.resize((96, 96)), (48, 48))
    return layout


@pytest.mark.parametrize("template", [in_a_black_frame, in_a_scanners_layout])
def test_a_shared_template_makes_no_copies_and_hides_none(template):
    images = [template(photo(seed)) for seed in range(30)]
    assert sets_of([*images, resaved(images[7], 90)]) == [*range(30), 7]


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


def test_too_many_images_are_not_looked_at_and_can_not_be_grouped(monkeypatch):
    monkeypatch.setattr(traits, "MAX_IMAGES", 3)
    folder = str(class_folders(Path("set"), {"no": 2, "yes": 2}))
    with pytest.raises(UserError, match="limit of 3"):
        inspect_data(DataSettings(data=folder, group_copies=True))
    assert not Path("data").exists()
    assert inspect_data(DataSettings(data=folder)).traits is None
