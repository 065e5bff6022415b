import json
import random

import pytest

from kacim.data.classes import Classes, choose_classes
from kacim.results.migrations import classes_from_names
from kacim.tables.spelling import spellings

FINDINGS = ["Edema", "Mass", "Hernia", "Nodule", "Fibrosis"]


def mix(generator):
    return "|".join(sorted(generator.sample(FINDINGS, generator.randint(1, 3))))


@pytest.mark.parametrize("seed", range(20))
def test_a_label_is_positive_if_it_has_a_positive_finding_whether_or_not_training_saw_it(seed):
    generator = random.Random(seed)
    positive = generator.sample(FINDINGS, generator.randint(1, 2))
    labels = spellings([*FINDINGS, *(mix(generator) for _ in range(3))])
    classes = choose_classes(labels, None, positive)
    assert Classes.from_json(json.loads(json.dumps(classes.as_json()))) == classes
    from_names = Classes.from_json(classes_from_names(classes.names))
    assert from_names.positive is not None
    for label in (mix(generator) for _ in range(20)):
        expected = int(any(finding in label for finding in positive))
        assert classes.index_of(label.upper()) == from_names.index_of(label) == expected
    assert classes.index_of("NA") is None


def test_the_structure_knows_what_the_names_alone_cannot_tell():
    classes = choose_classes(spellings(["HER2+", "HER2-"]), None, ["HER2+"])
    assert classes.positive == "HER2+" and classes.index_of("HER2") is None

    classes = choose_classes(spellings(["a", "b", "a|b"]), None, ["a"], whole=["a|b"])
    assert classes.index_of("a|b") == 0
