"""What a setting says about itself, and the parsers of its values."""

import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from kacim.plumbing.errors import UserError, short_list

Parser = Callable[[str], Any]


@dataclass(frozen=True)
class Spec:
    name: str
    section: str
    default: Any
    about: str
    parse: Parser | None  # None for a structure, which only YAML and Python can give
    many: bool = False
    alias: str = ""  # the flag and YAML key, where they differ from the name
    arm: bool = False  # an arm may override it
    column: bool = False  # it names a column of the table, which the catalog and the batches then carry
    # Whether it is part of a results folder's identity. "if set" leaves the default out of study.json, so that
    # a new setting changes no older folder.
    identity: Literal["always", "if set", "never"] = "if set"

    @property
    def key(self) -> str:
        return self.alias or self.name

    @property
    def flag(self) -> str:
        return "--" + self.key.replace("_", "-")

    def parsed(self, value: Any) -> Any:
        if self.parse is None:
            return value
        is_list = isinstance(value, list | tuple)
        if isinstance(value, dict) or (is_list and not self.many):
            raise UserError(f"{self.flag} takes one value, not {value!r}.")
        parsed = []
        for item in value if is_list else [value]:
            try:
                parsed.append(self.parse(str(item)))
            except ValueError as wanted:
                raise UserError(f"{self.flag} must be {wanted}, not {item!r}.") from None
        return tuple(dict.fromkeys(parsed)) if self.many else parsed[0]


def setting(default: Any, about: str, parse: Parser | None = str, **more: Any) -> Any:
    """A field whose value decides results. `more` is for `Spec`."""
    return field(default=default, metadata={"about": about, "parse": parse, **more})


option = partial(setting, identity="never")  # runs with other values may share a folder


def _number(kind: type, wanted: str, allowed: Callable[[Any], bool]) -> Parser:
    def parse(text: str) -> Any:
        try:
            value = kind(text)
        except ValueError:
            raise ValueError(wanted) from None
        if not allowed(value):
            raise ValueError(wanted)
        return value

    return parse


def whole(low: int, high: int = 10**9) -> Parser:
    return _number(int, f"a whole number from {low} to {high:,}", lambda value: low <= value <= high)


def choice(*choices: str, aliases: Mapping[str, Any] | None = None) -> Parser:
    def parse(text: str) -> Any:
        values = {name: name for name in choices} | dict(aliases or {})
        if text.lower() not in values:
            raise ValueError(f"one of {short_list(choices)}")
        return values[text.lower()]

    return parse


def part_of_parts(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or int(match[1]) >= int(match[2]):
        raise ValueError("I/N with I from 0 to N − 1, such as 0/4")
    return int(match[1]), int(match[2])


def with_home(text: str) -> str:
    """A shell does this, but not in YAML or after `--flag=`."""
    return os.path.expanduser(text)  # noqa: PTH111, as Path's raises for a name such as ~draft


def name_or_class(text: str) -> str:
    return text if re.search("[.:]", text) else text.lower()


BELOW_ONE = _number(float, "a number in [0, 1)", lambda value: 0 <= value < 1)
INSIDE_UNIT = _number(float, "a number in (0, 1)", lambda value: 0 < value < 1)
UP_TO_ONE = _number(float, "a number in (0, 1]", lambda value: 0 < value <= 1)
ZERO_TO_ONE = _number(float, "a number in [0, 1]", lambda value: 0 <= value <= 1)
POSITIVE = _number(float, "a number above 0", lambda value: 0 < value < math.inf)
NOT_NEGATIVE = _number(float, "a number of 0 or more", lambda value: 0 <= value < math.inf)
SWITCH = choice("true", "false", aliases={"true": True, "yes": True, "false": False, "no": False})
