import json
import random
from pathlib import Path

import pytest
from samples import class_folders

from kacim.config import load_settings
from kacim.data.catalog import inspect_data
from kacim.data.classes import Classes, choose_classes
from kacim.plumbing.errors import UserError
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
        assert classes.index_of(label.upper()) == from_names.index_of(label, kept=[label]) == expected
    assert classes.index_of("scar") is classes.index_of(f"scar|{classes.names[0]}") is None
    assert classes.index_of("NA") is None


def test_the_structure_knows_what_the_names_alone_cannot_tell():
    classes = choose_classes(spellings(["HER2+", "HER2-"]), None, ["HER2+"])
    assert classes.positive == "HER2+" and classes.index_of("HER2") is None

    classes = choose_classes(spellings(["a", "b", "a|b"]), None, ["a"], whole=["a|b"])
    assert classes.index_of("a|b") == 0


@pytest.mark.parametrize(
    ("labels", "doubtful"), [(["0", "1", "-1"], "-1"), (["0", "1", "Indeterminate"], "indeterminate")]
)
def test_an_uncertain_label_is_negative_or_left_out_only_by_a_flag(labels, doubtful):
    source = str(class_folders(Path("photos"), dict.fromkeys(labels, 3)))

    def counts(**flags):
        return list(inspect_data(load_settings(data=source, folder_labels=True, **flags)).description.classes.values())

    with pytest.raises(UserError, match=r"--skip-bad.*--keep-labels"):
        counts(positive="1")
    assert counts(positive="1", keep_labels=doubtful) == [6, 3]
    assert counts(positive="1", skip_bad=True) == [3, 3]
    assert counts() == [3, 3, 3]


def test_of_the_classes_1_and_2_neither_is_positive():
    assert choose_classes(spellings(["1", "2"]), None, ()).positive is None
    assert [choose_classes(spellings(["1", other]), None, ()).positive for other in ("0", "-1")] == ["1", "1"]
    assert Classes.from_json(classes_from_names(["2", "1"])).positive == "1"  # as an old model has it
    assert Classes.from_json(classes_from_names(["0", "1", "2"])).positive is None
