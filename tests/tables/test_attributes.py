import numpy as np

from kacim.tables.attributes import MISSING, Attribute


def test_numbers_are_names_when_they_are_called_labels():
    codes = [str(code) for code in range(101, 113)]
    cells = [*codes, *codes, ""]
    assert Attribute.parse("site", cells).names is None
    attribute = Attribute.checked("site", cells, np.arange(25) // 13, as_labels=True)
    assert attribute.names == [*codes, MISSING]
    assert attribute.values.tolist() == [*range(12), *range(12), 12]


def test_numbers_that_are_mostly_the_largest_are_cut_below_it():
    cells = [str(width) for width in range(500, 520)] + ["1024"] * 80
    subgroups = Attribute.checked("width", cells, np.arange(100) % 2).subgroups()
    assert [subgroups.names[index] for index in subgroups.indices] == ["up to 519"] * 20 + ["over 519"] * 80
