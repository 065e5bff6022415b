"""Heat maps, and the folder that shows them."""

import re
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from samples import write_image, write_table
from saved_models import SIZE, write_model
from torch import nn

import kacim
from kacim.cli.main import main
from kacim.inference.explain import heat_map


def explain(model, *images):
    return main(["predict", model, *images, "--out", "p.csv", "--explain", "maps"])


def pictures():
    return sorted(path.relative_to("maps").as_posix() for path in Path("maps").rglob("*.png"))


@pytest.mark.parametrize("test_flips", [False, True])
def test_the_peak_is_on_the_mark_that_counts_even_if_the_model_is_certain(test_flips):
    model = kacim.load_model(write_model(test_flips=test_flips))
    head = nn.Linear(3, 2, bias=False)
    head.weight.data = torch.tensor([[0.0, 0, 0], [0, 100, 0]])  # only the brightest green counts
    model.network = nn.Sequential(OrderedDict(pool=nn.AdaptiveMaxPool2d(1), flat=nn.Flatten(), head=head))
    image = torch.full((3, SIZE, SIZE), 0.5)
    image[1, 3, 12] = 1
    image[0, 11, 5] = 1
    assert model(image[None])[0, 1] == 1

    heat = heat_map(model, image, label=1)
    assert np.unravel_index(heat.argmax(), heat.shape) == (3, 12)
    # The blur leaves about 4% of the mark, which adds 100 × 0.5 / 0.2 to the log-odds.
    assert heat.sum() == pytest.approx(0.96 * 250, rel=0.01)
    assert heat_map(model, image, label=0) == pytest.approx(-heat, abs=1e-3)


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("transformer", [False, True])
def test_every_kind_of_encoder_has_a_map(transformer, frozen):
    write_image(Path("a.png"), 0)
    assert explain(write_model(transformer=transformer, frozen=frozen), "a.png") == 0
    with Image.open("maps/gallery/0001-a.png") as picture:
        heat = np.asarray(picture)[:, -224:].astype(int)
    assert (heat[..., 0] - heat[..., 2]).max() > 100  # somewhere it glows


def test_names_stay_text_and_inside_the_folder():
    names = ["../up.png", "one/a.png", "two/a.png", "it's &lt;b&gt;.png", str(Path("far.png").absolute())]
    for seed, name in enumerate(names):
        Path("data").mkdir(exist_ok=True)
        write_image(Path("data", name), seed)
    write_table(Path("data/list.csv"), [["path", "label"], *([name, "<i>x"] for name in [*names, "absent.png"])])
    model = write_model(classes=["<b>no", "<b>yes"], transformer=True)
    before = set(Path().rglob("*"))
    assert explain(model, "data/list.csv") == 1
    assert {path.parts[0] for path in set(Path().rglob("*")) - before} == {"maps", "p.csv", ".p.csv.kacim"}

    page = Path("maps/index.html").read_text("utf-8")
    assert re.findall(r'<img src="([^"]*)"', page) == pictures() and len(pictures()) == len(names)
    assert "<b>" not in page and "<i>" not in page and "&amp;lt;b" in page and "a hint, not a proof" in page


def test_a_folder_is_used_again_and_keeps_the_users_files(capsys):
    model = write_model(transformer=True)
    write_image(Path("a.png"), 0)
    assert explain(model, ".") == explain(model, ".") == 0
    assert pictures() == ["gallery/0001-a.png"]
    assert explain(model, "maps/gallery/0001-a.png") == 2 and "among its inputs" in capsys.readouterr().err

    mine = write_image(Path("maps/gallery/0002-a.png"), 1).read_bytes()
    assert explain(model, str(write_image(Path("b.png"), 2))) == 0
    assert pictures() == ["gallery/0001-b.png", "gallery/0002-a.png"]
    assert explain(model, "b.png", "a.png") == 2 and Path("maps/gallery/0002-a.png").read_bytes() == mine
