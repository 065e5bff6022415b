from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

from kacim.plumbing.errors import UserError
from kacim.training.encoder import EncoderSource


def test_a_bare_name_is_recorded_with_its_tag():
    assert EncoderSource("resnet18", None, 224).name == "resnet18.a1_in1k"


def test_weights_come_from_a_file_in_half_precision_too():
    state = {name: values.half() for name, values in timm.create_model("test_resnet").state_dict().items()}
    save_file(state, "weights.safetensors")
    loaded = EncoderSource("test_resnet", "weights.safetensors", 224).load()
    assert all(torch.equal(values.half(), state[name]) for name, values in loaded.state_dict().items())
    with pytest.raises(UserError, match="does not load into resnet18"):
        EncoderSource("resnet18", "weights.safetensors", 224).load()


def test_weights_that_cannot_be_had_are_an_error(monkeypatch):
    def offline(*args, **kwargs):
        raise OSError("no network")

    monkeypatch.setattr("timm.models._builder.load_state_dict_from_hf", offline)
    with pytest.raises(UserError, match=r"can't be had \(no network\).*--weights FILE"):
        EncoderSource("test_resnet", None, 224).load()


def test_a_vits_file_serves_at_another_size():
    saved = timm.create_model("test_vit", num_classes=5)
    save_file(saved.state_dict(), "vit.safetensors")
    loaded = EncoderSource("test_vit", "vit.safetensors", 32).load()
    assert loaded(torch.zeros(1, 3, 32, 32)).shape == (1, saved.num_features)
    assert torch.equal(loaded.blocks[0].attn.qkv.weight, saved.blocks[0].attn.qkv.weight)
    assert torch.allclose(loaded.pos_embed, timm.layers.resample_abs_pos_embed(saved.pos_embed, [2, 2]))


def test_a_model_that_kacim_saved_gives_its_encoder():
    file = Path(__file__).parents[1] / "stored/format-1/model.safetensors"
    saved, loaded = load_file(file), EncoderSource("test_efficientnet", str(file), 32).load()
    assert all(torch.equal(values, saved[f"encoder.{name}"]) for name, values in loaded.state_dict().items())
    with pytest.raises(UserError, match="--encoder"):
        EncoderSource("test_resnet", str(file), 32).load()
