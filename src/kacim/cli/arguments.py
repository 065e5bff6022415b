"""The arguments that several commands share. The flags of settings come from the fields of `Settings`."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from kacim.config import Settings, load_settings, presets
from kacim.config.fields import Spec
from kacim.config.settings import SPECS
from kacim.regularizers.registry import NAMES

# The keywords of a flag that takes the names of one or more columns, and may be repeated.
COLUMNS: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "COLUMN"}
# The kinds of file that every command reads as a table.
TABLE_FORMATS = "CSV, TSV, xlsx, JSON Lines or Parquet"

_SECTION_TITLES = {
    "study": "the study and its results",
    "data": "the images and their labels",
    "split": "the split into training and test images",
    "recipe": "the network and its training",
    "hardware": "the hardware",
}


def add_config_flag(parser: ArgumentParser) -> None:
    """Add `--config`."""
    about = f"a YAML file of settings, which flags override, or the name of a preset: {', '.join(presets())}"
    parser.add_argument("--config", metavar="FILE", help=about)


def add_setting(parser: ArgumentParser, name: str) -> None:
    """Add the flag of one setting to a command that reads it by itself, and has no `--config`."""
    spec = SPECS[name]
    default = [] if spec.many else spec.default
    parser.add_argument(spec.flag, type=spec.parse or str, default=default, help=_help_for(spec), **_keywords_for(spec))


def add_table_flags(parser: ArgumentParser) -> None:
    """Add the flags that say how the numbers of a table are read."""
    add_setting(parser, "labels")
    add_setting(parser, "numbers")
    parser.add_argument(
        "--decimal",
        choices=[".", ","],
        metavar="MARK",
        help="the table's decimal mark, a point or a comma (default: as its numbers show)",
    )


def add_settings(
    parser: ArgumentParser,
    sections: Collection[str],
    only: Collection[str] = SPECS,
    defaults: Mapping[str, Any] | None = None,
) -> None:
    """Add a flag for each setting that is in one of `sections` and is named in `only`.

    `defaults` are those that the command has of its own, which its help shows.
    """
    groups = {section: parser.add_argument_group(_SECTION_TITLES[section]) for section in sections}
    for spec in SPECS.values():
        has_flag = spec.parse is not None  # only YAML and Python can give a structure
        if has_flag and spec.section in groups and spec.name in only:
            about = _help_for(replace(spec, default=(defaults or {}).get(spec.name, spec.default)))
            groups[spec.section].add_argument(spec.flag, dest=spec.name, help=about, **_keywords_for(spec))


def settings_from(args: Namespace) -> Settings:
    """Return the settings that `--config` and the flags give. A command may lack some of the flags."""
    flags = {name: getattr(args, name, None) for name in SPECS}
    return load_settings(getattr(args, "config", None), **flags)


def _help_for(spec: Spec) -> str:
    """Return a setting's line of help, with its default if it has one."""
    about = spec.about.replace("{regularizers}", ", ".join(NAMES))
    if spec.default is None or spec.default == ():
        return about
    if isinstance(spec.default, bool):
        return f"{about} (default: {'on' if spec.default else 'off'})"
    default = spec.default[0] if spec.many else spec.default
    return f"{about} (default: {default})"


def _keywords_for(spec: Spec) -> dict[str, Any]:
    """Return the keywords that tell argparse how many values a setting's flag takes."""
    if isinstance(spec.default, bool):
        return {"action": BooleanOptionalAction}
    keywords: dict[str, Any] = {"metavar": spec.value_name}
    if spec.many:
        keywords.update(nargs="+", action="extend")
    return keywords
