"""The arguments that several commands share. The flags of settings come from the fields of `Settings`."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Collection
from typing import Any

from kacim.config import Settings, load_settings, presets
from kacim.config.fields import Spec, with_home
from kacim.config.settings import SPECS
from kacim.regularizers.registry import NAMES

# The keywords of a flag that takes the names of one or more columns, and may be repeated.
COLUMNS: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "COLS"}


def add_config_flag(parser: ArgumentParser) -> None:
    """Add `--config`."""
    about = f"a YAML file of settings, or a preset ({', '.join(presets())}); flags override it"
    parser.add_argument("--config", metavar="FILE", help=about)


def add_cache_flag(parser: ArgumentParser) -> None:
    """Add `--cache-dir` to a command that takes no other setting."""
    spec = SPECS["cache_dir"]
    parser.add_argument(spec.flag, type=with_home, default=spec.default, metavar="DIR", help=_help_for(spec))


def add_table_flags(parser: ArgumentParser) -> None:
    """Add the flags that say how the numbers of a table are read."""
    parser.add_argument("--labels", default=[], help="columns whose numbers are the names of classes", **COLUMNS)
    add_decimal_flag(parser)


def add_decimal_flag(parser: ArgumentParser) -> None:
    """Add `--decimal`."""
    parser.add_argument("--decimal", choices=[".", ","], metavar="MARK", help=". or , (default: as the numbers show)")


def add_settings(parser: ArgumentParser, sections: Collection[str], only: Collection[str] = SPECS) -> None:
    """Add a flag for each setting that is in one of `sections` and is named in `only`."""
    groups = {section: parser.add_argument_group(section) for section in sections}
    for spec in SPECS.values():
        has_flag = spec.parse is not None  # only YAML and Python can give a structure
        if has_flag and spec.section in groups and spec.name in only:
            groups[spec.section].add_argument(spec.flag, dest=spec.name, help=_help_for(spec), **_keywords_for(spec))


def settings_from(args: Namespace) -> Settings:
    """Return the settings that `--config` and the flags give. A command may lack some of the flags."""
    flags = {name: getattr(args, name, None) for name in SPECS}
    return load_settings(getattr(args, "config", None), **flags)


def _help_for(spec: Spec) -> str:
    """Return a setting's line of help, with its default if it has one."""
    about = spec.about.replace("{regularizers}", ", ".join(NAMES))
    if spec.default in (None, ()):
        return about
    default = spec.default[0] if spec.many else spec.default
    return f"{about} (default: {default})"


def _keywords_for(spec: Spec) -> dict[str, Any]:
    """Return the keywords that tell argparse how many values a setting's flag takes."""
    if isinstance(spec.default, bool):
        return {"action": BooleanOptionalAction}
    keywords: dict[str, Any] = {"metavar": spec.key.split("_")[-1].upper()}
    if spec.many:
        keywords.update(nargs="+", action="extend")
    return keywords
