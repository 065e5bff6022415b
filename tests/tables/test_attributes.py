import numpy as np
import pytest

from kacim.plumbing.errors import UserError
from kacim.tables.attributes import MISSING, Attribute


def test_numbers_are_names_when_they_are_called_labels():
    codes = [str(code) for code in range(101, 113)]
    cells = [*codes, *codes, ""]
    assert Attribute.parse("site", cells).names is None
    attribute = Attribute.checked("site", cells, np.arange(25) // 13, kind="labels")
    assert attribute.names == [*codes, MISSING]
    assert attribute.values.tolist() == [*range(12), *range(12), 12]


def test_numbers_that_are_mostly_the_largest_are_cut_below_it():
    cells = [str(width) for width in range(500, 520)] + ["1024"] * 80
    subgroups = Attribute.checked("width", cells, np.arange(100) % 2, "numbers").subgroups()
    assert [subgroups.names[index] for index in subgroups.indices] == ["up to 519"] * 20 + ["over 519"] * 80


@pytest.mark.parametrize("first", [0, 1, 101])
def test_whole_numbers_that_may_be_codes_are_refused_unless_they_are_an_age(first):
    cells = [str(first + row % 12) for row in range(48)]
    labels = np.arange(48) // 24
    for name in ("site", "stage", "percentage"):
        with pytest.raises(UserError, match=f"--labels {name}.*--numbers {name}"):
            Attribute.checked(name, cells, labels)
    assert {Attribute.checked(name, cells, labels).kind for name in ("Age", "patientAge", "age_years")} == {"numbers"}
    assert Attribute.parse("site", cells).kind == ("numbers" if first > 1 else "labels")  # as a stored study has it
