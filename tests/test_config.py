from dataclasses import asdict
from pathlib import Path

import pytest

from kacim.config import load_settings, presets
from kacim.plumbing.errors import UserError
from kacim.study.arms import plan_arms


def test_the_default_preset_shows_the_defaults():
    assert load_settings("default", data="x") == load_settings(data="x")


def test_the_paper_preset_undoes_the_three_departures():
    ours, paper = asdict(load_settings(data="x")), asdict(load_settings("paper", data="x"))
    changed = {key: value for key, value in paper.items() if value != ours[key]}
    assert changed.pop("pool_sides") and not changed.pop("group_copies")  # as a split by image implies
    assert changed.pop("adapt") == ()
    assert changed == {"lambdas": (0.2,), "split": "image", "encoder": "resnet18.tv_in1k", "prior_bias": False}


@pytest.mark.parametrize("name", presets())
def test_presets_load_by_name_and_by_path(name):
    assert load_settings(name) == load_settings(presets()[name])


def test_a_missing_file_does_not_stand_for_the_preset_of_its_name():
    with pytest.raises(UserError, match="Did you mean 'tuned'"):
        load_settings("tuned.yaml")


def test_flags_override_yaml_and_yaml_text_stays_text():
    Path("my.yaml").write_text("Lambda: [0.1, 0.3]\nimage-size: 64\nlr: 1e-3\nepochs: 9\npositive: [007, no]\n")
    settings = load_settings("my.yaml", epochs=2)
    assert (settings.lambdas, settings.image_size, settings.lr, settings.epochs) == ((0.1, 0.3), 64, 0.001, 2)
    assert settings.positive == ("007", "no")


def test_data_is_ham10000_where_it_is_present_and_else_a_short_demo():
    assert (load_settings().data, load_settings().runs, load_settings(runs=9).runs) == ("demo", 6, 9)
    Path("data").mkdir()
    Path("data/HAM10000_metadata.csv").touch()
    assert (load_settings().data, load_settings().runs) == ("ham10000", 20)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("lambda: 1", r"--lambda must be a number in \[0, 1\)"),
        ("lambda: -0.1", "--lambda must be"),
        ("lambda: .nan", "--lambda must be"),
        ("epoch: 3", "Did you mean 'epochs'"),
        ("epochs: [1, 2]", "takes one value"),
        ("runs: 99999999", "from 1 to 10,000"),
        ("epochs: [", "not valid YAML"),
        ("- 3", "key: value"),
    ],
)
def test_errors_name_the_cause(text, cause):
    Path("my.yaml").write_text(text)
    with pytest.raises(UserError, match=cause):
        load_settings("my.yaml")


@pytest.mark.parametrize(("preset", "arms"), [("rivals", 10), ("wrong-labels", 10), ("few-labels", 4)])
def test_rivals_get_the_tuned_recipe(preset, arms):
    tuned, other = (load_settings(name, data="ham10000") for name in ("tuned", preset))
    for key in ("epochs", "lr", "weight_decay", "batch_size", "schedule", "head", "flips", "crop"):
        assert getattr(other, key) == getattr(tuned, key)
    assert len(plan_arms(other)) == arms


def test_a_file_extends_a_preset_or_a_file_beside_it():
    Path("mine").mkdir()
    Path("mine/base.yaml").write_text("extends: tuned\nepochs: 5\nlr: 0.1\n")
    Path("mine/top.yaml").write_text("lr: 0.3\nextends: base.yaml\n")
    assert load_settings("mine/top.yaml") == load_settings("tuned", epochs=5, lr=0.3)
    Path("mine/base.yaml").write_text("extends: top.yaml\n")
    with pytest.raises(UserError, match="extends itself"):
        load_settings("mine/top.yaml")


def from_yaml(text):
    Path("c.yaml").write_text(text)
    return load_settings("c.yaml")


def test_yaml_means_what_it_looks_like(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    settings = from_yaml(
        "<<: {lr: 0.01, epochs: 9}\nepochs: 2\ncache_dir: ~/cache\narms: [{name: 007}, {name: 1.10}, {name: no},"
        " {regularizer: supcon, options: {temperature: 1e-1, text: '1e-1'}}]"
    )
    assert (settings.lr, settings.epochs, settings.cache_dir) == (0.01, 2, str(tmp_path / "cache"))
    assert [arm["name"] for arm in settings.arms[:3]] == ["007", "1.10", "no"]
    assert settings.arms[3]["options"] == {"temperature": 0.1, "text": "1e-1"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("arms: [{name: a}]\narms: [{name: b}]", "arms twice"),
        ("batch-size: 4\nbatch_size: 8", "two spellings"),
        ("lr: [&a0 [x]" + "".join(f", &a{n + 1} [{f'*a{n}, ' * 9}]" for n in range(9)) + "]", "limit"),
        ("lr: &a [*a]", "limit"),
        ("lr: " + "[" * 5000 + "]" * 5000, "too deeply"),
    ],
    ids=range(5),
)
def test_yaml_that_repeats_a_key_or_explodes_is_refused(text, cause):
    with pytest.raises(UserError, match=cause):
        from_yaml(text)


def test_the_controls_are_no_part_of_the_settings_identity():
    identity = load_settings(data="x").identity()
    assert load_settings(data="x", labels=["site"], rim=False).identity() == identity
    assert load_settings(data="x", group_copies=False).identity() == identity


def test_copies_cannot_be_grouped_in_a_split_by_image():
    with pytest.raises(UserError, match="--group-copies can't act"):
        load_settings(data="x", group_copies=True, split="image")
