"""What a setting says about itself, and the parsers of its values."""

import math
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from kacim.plumbing.errors import UserError, short_list

if TYPE_CHECKING:
    import pandas as pd

# Turns a setting's text into its value. For a wrong text it raises a ValueError whose message ends the sentence
# "--flag must be …".
Parser = Callable[[str], Any]


FRAME_NAME = "DataFrame"


class FrameSource:
    """A DataFrame that a setting holds in place of a table's path.

    It keeps a copy of the cells, so later changes to the frame do not reach it, and it can be sent to another
    process. Its own text is only `FRAME_NAME`, so that no cell gets into a log or a checkpoint.
    """

    def __init__(self, frame: "pd.DataFrame", setting_name: str) -> None:
        from kacim.tables.reading import Table  # it loads NumPy, which `kacim --help` does without

        self.table = Table.from_frame(frame, f"{FRAME_NAME} `{setting_name}`")

    def __repr__(self) -> str:
        return FRAME_NAME


@dataclass(frozen=True)
class Spec:
    """The description of one setting, from which its flag, its YAML key and its keyword are made."""

    name: str
    section: str  # the heading that `--help` shows it under
    default: Any
    about: str  # its line of help
    parse: Parser | None  # None for a structure, which only YAML and Python can give
    value_name: str = ""  # what `--help` calls its value, such as COLUMN; a switch has none
    many: bool = False  # its value is a tuple
    takes_frame: bool = False  # from Python, a DataFrame may stand for the table that it names
    alias: str = ""  # the flag and YAML key, where they differ from the name
    arm: bool = False  # an arm may override it
    column: bool = False  # it names a column of the table, which the catalog and the batches then carry
    # Whether it is part of a results folder's identity. "if set" leaves the default out of study.json, so that
    # a new setting changes no older folder.
    identity: Literal["always", "if set", "never"] = "if set"

    @property
    def key(self) -> str:
        """The setting's key in YAML, such as image_size."""
        return self.alias or self.name

    @property
    def flag(self) -> str:
        """The setting's flag, such as --image-size."""
        return "--" + self.key.replace("_", "-")

    def parsed(self, value: Any) -> Any:
        """Return a value from a flag, from YAML or from Python in the setting's own type, or refuse it."""
        value = plain(value)
        if self.parse is None:
            return value
        if self.takes_frame and isinstance(value, FrameSource):
            return value
        if _is_frame(value):
            if not self.takes_frame:
                raise UserError(f"{self.flag} takes no DataFrame.")
            return FrameSource(value, self.name)
        is_list = isinstance(value, list | tuple)
        if isinstance(value, dict) or (is_list and not self.many):
            raise UserError(f"{self.flag} takes one value, not {value!r}.")
        if not self.many:
            return self._parsed_item(self.parse, value)
        items = value if is_list else [value]
        distinct_items = dict.fromkeys(self._parsed_item(self.parse, item) for item in items)
        return tuple(distinct_items)

    def _parsed_item(self, parse: Parser, item: Any) -> Any:
        try:
            return parse(str(item))
        except ValueError as wanted:
            raise UserError(f"{self.flag} must be {wanted}, not {item!r}.") from None


def plain(value: Any) -> Any:
    """Return the value with Python's own dicts and lists in place of any other kinds, such as Hydra's or NumPy's."""
    if getattr(value, "ndim", 0) > 0 and hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str | bytes | tuple):
        return [plain(item) for item in value]
    return value


def _is_frame(value: Any) -> bool:
    """Return whether `value` is a DataFrame, without the cost of importing pandas for a caller who has not."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame)


def setting(default: Any, about: str, parse: Parser | None = str, **spec_fields: Any) -> Any:
    """Return the dataclass field of a setting that decides results, and so is part of a folder's identity."""
    return field(default=default, metadata={"about": about, "parse": parse, **spec_fields})


def option(default: Any, about: str, parse: Parser | None = str, **spec_fields: Any) -> Any:
    """Return the dataclass field of a setting that may change while the results folder stays the same."""
    return setting(default, about, parse, identity="never", **spec_fields)


def _number(number_type: type, wanted: str, is_allowed: Callable[[Any], bool]) -> Parser:
    """Return a parser of the ints or floats that `is_allowed` accepts. `wanted` describes those."""

    def parse(text: str) -> Any:
        try:
            value = number_type(text)
        except ValueError:
            raise ValueError(wanted) from None
        if not is_allowed(value):
            raise ValueError(wanted)
        return value

    return parse


def whole(low: int, high: int = 10**9) -> Parser:
    """Return a parser of the whole numbers from `low` to `high`."""
    return _number(int, f"a whole number from {low} to {high:,}", lambda value: low <= value <= high)


def choice(*choices: str, aliases: Mapping[str, Any] | None = None) -> Parser:
    """Return a parser of `choices` in any letter case. `aliases` maps further words to the values they stand for."""
    values = {name: name for name in choices} | dict(aliases or {})

    def parse(text: str) -> Any:
        if text.lower() not in values:
            raise ValueError(f"one of {short_list(choices)}")
        return values[text.lower()]

    return parse


def part_of_parts(text: str) -> tuple[int, int]:
    """Parse I/N, which is part I of N parts, counted from 0."""
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or int(match[1]) >= int(match[2]):
        raise ValueError("I/N with I from 0 to N − 1, such as 0/4")
    return int(match[1]), int(match[2])


def regular_expression(text: str) -> str:
    """Parse a regular expression, which is kept as text."""
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"a regular expression ({error})") from None
    return text


def with_home(text: str) -> str:
    """Parse a path that may start with ~. A shell expands that itself, but not in YAML or after `--flag=`."""
    return os.path.expanduser(text)  # noqa: PTH111, as Path's raises for a name such as ~draft


def name_or_class(text: str) -> str:
    """Parse a regulariser. Its name may have any letter case, but the path of a class is kept as it is."""
    is_class = "." in text or ":" in text
    return text if is_class else text.lower()


BELOW_ONE = _number(float, "a number in [0, 1)", lambda value: 0 <= value < 1)
INSIDE_UNIT = _number(float, "a number in (0, 1)", lambda value: 0 < value < 1)
UP_TO_ONE = _number(float, "a number in (0, 1]", lambda value: 0 < value <= 1)
ZERO_TO_ONE = _number(float, "a number in [0, 1]", lambda value: 0 <= value <= 1)
POSITIVE = _number(float, "a number above 0", lambda value: 0 < value < math.inf)
NOT_NEGATIVE = _number(float, "a number of 0 or more", lambda value: 0 <= value < math.inf)
SWITCH = choice("true", "false", aliases={"true": True, "yes": True, "false": False, "no": False})
