from itertools import combinations

import numpy as np
import pytest
from photos import COPYING, in_a_black_frame, in_a_scanners_layout, photo, resaved
from scipy.cluster.hierarchy import DisjointSet

from kacim.data.views import thumbnails as copies
from kacim.data.views.thumbnails import are_copies, find_copies, thumbnail_of


def sets_of(images):
    return find_copies(np.array([thumbnail_of(image.convert("L")) for image in images])).sets.tolist()


@pytest.mark.parametrize("kind", COPYING)
def test_each_kind_of_copy_joins_its_original_and_no_other(kind):
    originals = [photo(seed) for seed in range(12)]
    assert sets_of(originals + [COPYING[kind](image) for image in originals]) == 2 * list(range(12))


def test_the_search_finds_what_comparing_all_pairs_finds():
    random = np.random.default_rng(0)
    changes = list(COPYING.values())
    images = [changes[random.integers(len(changes))](photo(random.integers(10))) for _ in range(45)]
    thumbnails = np.array([thumbnail_of(image.convert("L")) for image in images])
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


@pytest.mark.parametrize("template", [in_a_black_frame, in_a_scanners_layout])
def test_a_shared_template_makes_no_copies_and_hides_none(template):
    images = [template(photo(seed)) for seed in range(30)]
    assert sets_of([*images, resaved(images[7], 90)]) == [*range(30), 7]
