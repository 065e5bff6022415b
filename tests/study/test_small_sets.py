"""A small set gets enough steps with no flag, and whatever the user gives stays as it is."""

from pathlib import Path

import pytest
from samples import TINY

from kacim.config import load_settings
from kacim.data.catalog import load_data
from kacim.data.splits import make_split
from kacim.plumbing.errors import UserError
from kacim.study.runner import run_study

NETWORK = {name: value for name, value in TINY.items() if name not in ("epochs", "batch_size")}


def recipe(data, config=None, **flags):
    settings = load_settings(config, **NETWORK | {"data": str(data), "lam": 0} | flags)
    stored = run_study(settings, prepare_only=True).study.settings
    return stored.epochs, stored.batch_size, stored.lr


def test_every_seed_gets_100_steps_from_one_recipe_which_the_plan_states(lesions, capsys):
    epochs, batch_size, rate = recipe(lesions, batch_size=4)
    assert f"{epochs} epochs in batches of 4, at a rate of 0.001" in capsys.readouterr().err
    settings = load_settings(data=str(lesions), image_size=16)
    catalog, _ = load_data(settings)
    fewest = min(len(make_split(catalog, settings, seed).train) // batch_size for seed in range(20))
    assert (epochs - 1) * fewest < 100 <= epochs * fewest
    assert recipe(lesions, batch_size=4, seed=17, runs=1) == (epochs, 4, rate)


@pytest.mark.parametrize(
    ("config", "flags", "expected"),
    [
        (None, {}, (100, 32, 0.001)),
        ("default", {}, (100, 32, 0.001)),
        ("tuned", {}, (100, 32, 0.002)),
        ("own.yaml", {}, (100, 32, 0.0003)),
        (None, {"epochs": 3, "lr": 0.0002}, (3, 32, 0.0002)),
        (None, {"epochs": 2, "batch_size": 8}, (2, 8, 0.0002)),
        ("paper", {}, (3, 128, 0.0002)),
        ("frozen", {}, (4, 128, 0.002)),
        (None, {"train_fraction": 0.8}, (3, 128, 0.0002)),
    ],
)
def test_only_what_the_user_left_open_is_changed(lesions, config, flags, expected):
    Path("own.yaml").write_text("extends: tuned\nlr: 0.0003")
    assert recipe(lesions, config, **flags) == expected


def test_a_folder_with_the_old_recipe_is_refused_with_the_flags_that_continue_it(lesions):
    old = recipe(lesions, out="out", adapt=[])
    with pytest.raises(UserError, match=r"go on with --epochs 3 --batch-size 128 --lr 0\.0002\.$"):
        recipe(lesions, out="out")
    assert recipe(lesions, out="out", epochs=3, batch_size=128, lr=0.0002) == old
