"""Writes the two generated pages of the manual: python tools/make_reference.py

docs/reference/api.md comes from the docstrings of `kacim.__all__`, and docs/reference/flags.md from the parser.
Neither uses the layout of `--help` or of a signature's text, which change with Python's version and the terminal.
"""

import inspect
import re
import textwrap
from argparse import Action, ArgumentParser, BooleanOptionalAction
from importlib import import_module
from pathlib import Path
from types import ModuleType

import kacim
from kacim.cli.parser import COMMANDS
from kacim.config.settings import SPECS

FOLDER = Path(__file__).parents[1] / "docs" / "reference"
SIGNATURE_WIDTH = 88

API_INTRODUCTION = """\
<!-- Made from the docstrings by `python tools/make_reference.py`. Change those, and not this page. -->

# The Python API

These names are public, as are `kacim.measures.pairwise`, `kacim.cli.main.main` and what the notebooks import.
Every other module is private, and may change. A mistake in an argument raises a `ValueError`."""

FLAGS_INTRODUCTION = """\
<!-- Made from the parser by `python tools/make_reference.py`. Change the help, and not this page. -->

# Commands and flags

`kacim COMMAND --help` shows the same text. [The first page](../index.md#words) explains words such as arm and side.

Each command lists its own arguments. The flags that several share are explained once, under [settings](#settings).
A flag whose value ends in `...` takes several values."""

SETTINGS_INTRODUCTION = """\
Each setting is also a key in the file that `--config` names, such as `image_size` for `--image-size`, and the flag
overrides the file. The keys are keywords of `kacim.run_study` and `kacim.fit` too, where `lambda` is `lam`. A switch is
turned off by `--no-rim` or `rim: false`. The defaults are those of `kacim train`, and
[`kacim fit` has a recipe of its own](saved-models.md#kacim-fit)."""

# A heading such as "Args:" in a docstring, with the indented lines under it.
DOCSTRING_SECTION = re.compile(r"^(?P<title>\w+):\n(?P<body>(?:    .*\n)+)", re.MULTILINE)
LISTS_OF_NAMES = ("Args", "Attributes", "Raises")


def pages() -> dict[Path, str]:
    """Return the text of each generated page, by its path."""
    return {FOLDER / "api.md": api_page(), FOLDER / "flags.md": flags_page()}


def api_page() -> str:
    """Return the page of every public name."""
    blocks = [API_INTRODUCTION]
    for name in kacim.__all__:
        value = getattr(kacim, name)
        blocks.append(f"## {name}")
        blocks.append(f"```python\n{signature(name, value)}\n```")
        blocks.append(docstring_as_markdown(inspect.getdoc(value)))
        if members := member_lines(value):
            blocks += ["**Members**", "\n".join(members)]
    return "\n\n".join(blocks) + "\n"


def signature(name: str, value: object) -> str:
    """Return the call of a public function or class, with its defaults and without annotations."""
    parameters = inspect.signature(value).parameters.values()
    bare_parameters = [parameter.replace(annotation=parameter.empty) for parameter in parameters]
    return textwrap.fill(
        f"kacim.{name}{inspect.Signature(bare_parameters)}",
        SIGNATURE_WIDTH,
        subsequent_indent="    ",
        break_on_hyphens=False,
    )


def docstring_as_markdown(docstring: str) -> str:
    """Return a docstring with its sections as lists, and its example as a block of code."""

    def section(match: re.Match[str]) -> str:
        title = match["title"]
        body = textwrap.dedent(match["body"]).rstrip()
        if title == "Example":
            return f"```pycon\n{body}\n```\n"
        if title in LISTS_OF_NAMES:  # an entry's further lines are indented, as Markdown wants them
            body = re.sub(r"^(\S[^:]*):", r"- `\1`:", body, flags=re.MULTILINE)
        return f"**{title}**\n\n{body}\n"

    return DOCSTRING_SECTION.sub(section, docstring + "\n").rstrip()


def member_lines(value: object) -> list[str]:
    """Return a line for each public method or property that kacim defines and describes for a class."""
    owners = [value]
    if isinstance(value, type):  # a class for one Lightning package has its members in a base that both share
        owners += [base for base in value.__bases__ if base.__doc__ == value.__doc__]
    lines = []
    for name, member in (item for owner in owners for item in vars(owner).items()):
        is_method_or_property = hasattr(member, "__get__")
        if not name.startswith("_") and is_method_or_property and member.__doc__:
            lines.append(f"- `.{name}`: {' '.join(member.__doc__.split())}")
    return lines


def flags_page() -> str:
    """Return the page of every command."""
    commands = {name: import_module(f"kacim.cli.{name}") for name in COMMANDS}
    overview = [[f"[`kacim {name}`](#kacim-{name})", sentence(command.SUMMARY)] for name, command in commands.items()]
    blocks = [FLAGS_INTRODUCTION, table(["command", "what it does"], overview)]
    for name, command in commands.items():
        examples = [f"# {purpose}.\n{command_line}" for purpose, command_line in command.EXAMPLES.items()]
        blocks.append(f"## kacim {name}")
        blocks.append(f"`kacim {name} {command.USAGE} [options]`")
        blocks.append(sentence(command.SUMMARY))
        blocks.append("```sh\n" + "\n\n".join(examples) + "\n```")

        own_arguments, sections = arguments_of(command)
        blocks.append(table(["argument", "meaning"], [argument_row(action) for action in own_arguments]))
        shared = [action.option_strings[0] for actions in sections.values() for action in actions]
        if name == "train":
            blocks.append("It takes all [the settings](#settings).")
        elif shared:
            blocks.append(f"It takes these [settings](#settings): {', '.join(f'`{flag}`' for flag in shared)}.")

    blocks += ["## Settings", SETTINGS_INTRODUCTION]
    _, sections = arguments_of(commands["train"])
    for title, actions in sections.items():
        blocks += [f"### {capitalised(title)}", table(["flag", "meaning"], [*map(argument_row, actions)])]
    blocks += ["### Only in YAML and Python", table(["key", "meaning"], rows_without_a_flag())]
    return "\n\n".join(blocks) + "\n"


def arguments_of(command: ModuleType) -> tuple[list[Action], dict[str, list[Action]]]:
    """Return a command's own arguments, and its settings by the titles of their sections."""
    parser = ArgumentParser(add_help=False)
    command.add_arguments(parser)
    # argparse has no public way to list what a parser holds.
    positionals, options, *groups = parser._action_groups
    sections = {group.title: group._group_actions for group in groups}
    own_arguments = positionals._group_actions + options._group_actions
    # A command with no sections may take single settings, with their usual help.
    settings = [action for action in own_arguments if action.dest in SPECS]
    sections[""] = [action for action in settings if SPECS[action.dest].about in action.help]
    own_arguments = [action for action in own_arguments if action not in sections[""]]
    return own_arguments, {title: actions for title, actions in sections.items() if actions}


def argument_row(action: Action) -> list[str]:
    """Return an argument as it is typed, and its help."""
    if isinstance(action, BooleanOptionalAction):
        return [", ".join(f"`{flag}`" for flag in action.option_strings), sentence(action.help)]
    words = list(action.option_strings)
    if action.nargs != 0:
        words.append(action.metavar or action.dest.upper())
    if action.nargs in ("+", "*"):
        words.append("...")
    return [f"`{' '.join(words)}`", sentence(action.help)]


def rows_without_a_flag() -> list[list[str]]:
    """Return the key and the help of each setting that is a structure."""
    return [[f"`{spec.key}`", sentence(spec.about)] for spec in SPECS.values() if spec.parse is None]


def sentence(help_text: str) -> str:
    """Return a line of help for the page. Flags and quoted patterns become code, so Markdown leaves them alone."""
    text = re.sub(r"--[a-z][a-z-]*(?: \d+\b)?|(?<!\w)'\S+'", r"`\g<0>`", help_text)
    return capitalised(text) + "."


def capitalised(text: str) -> str:
    """Return `text` with a capital first letter. Unlike `str.capitalize`, it leaves the others as they are."""
    return text[0].upper() + text[1:]


def table(header: list[str], rows: list[list[str]]) -> str:
    """Return a Markdown table."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
