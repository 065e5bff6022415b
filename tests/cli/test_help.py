"""Each command's help names its values, and ends with examples that the command accepts."""

import shlex

import pytest

from kacim.cli.arguments import settings_from
from kacim.cli.main import main
from kacim.cli.parser import COMMANDS, build_parser
from kacim.config.settings import SPECS
from kacim.study.arms import plan_arms


def help_of(capsys, *command):
    with pytest.raises(SystemExit) as stop:
        main([*command, "--help"])
    assert stop.value.code == 0
    return capsys.readouterr().out


def examples_in(help_text):
    """Return the words of each command line that follows the heading, which must be the help's last."""
    ending = help_text.split("\nexamples:\n")[1]
    command_lines = [shlex.split(line, comments=True) for line in ending.splitlines()]
    return [words for words in command_lines if words]


@pytest.mark.parametrize("command", COMMANDS)
def test_a_commands_help_ends_with_examples_that_it_accepts(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "50")  # an example stays on one line, however narrow the terminal
    examples = examples_in(help_of(capsys, command))
    assert examples
    for program, *arguments in examples:
        args = build_parser().parse_args(arguments)
        assert (program, args.command) == ("kacim", command)
        if command in ("train", "data"):
            settings_from(args)  # it refuses wrong values, and flags that don't go together


def test_the_first_help_ends_with_examples_too(capsys):
    *commands, further_help = examples_in(help_of(capsys))
    assert [build_parser().parse_args(words[1:]).command for words in commands] == ["data", "train", "fit"]
    assert "--lambda" in help_of(capsys, *further_help[1:-1])


def test_every_flag_with_a_value_has_a_name_for_it(capsys):
    with_values = [spec for spec in SPECS.values() if spec.parse and not isinstance(spec.default, bool)]
    assert [spec.flag for spec in with_values if not spec.value_name] == []
    shown = help_of(capsys, "train")
    assert "--leave-out COLUMN" in shown
    assert "--warm-up SHARE" in shown


def test_lambda_0_trains_the_baseline_alone_as_the_help_says(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "400")
    assert "--lambda 0 trains the baseline alone" in help_of(capsys, "train")
    settings = settings_from(build_parser().parse_args(["train", "--lambda", "0"]))
    assert [arm.name for arm in plan_arms(settings)] == ["baseline"]
