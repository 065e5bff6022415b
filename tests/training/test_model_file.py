"""Model files of encoders from the hub, and of frozen ones under another version of timm."""

import json
import socket
from dataclasses import replace
from pathlib import Path

import pytest
import safetensors
import timm
import torch
from safetensors.torch import save_file
from samples import read_rows, tiny_flags
from timm.models.resnet import ResNet
from torch.testing import assert_close

from kacim.cli.main import main
from kacim.config.settings import DataSettings, ModelSettings
from kacim.plumbing.errors import UserError
from kacim.training import model_file
from kacim.training.encoder import EncoderSource
from kacim.training.frozen import Adapter, Stages
from kacim.training.hardware import Hardware
from kacim.training.model_file import ModelCard, file_bytes, model_bytes, read_network, read_weights
from kacim.training.network import make_head
from kacim.training.workspace import Workspace

FILE = Path("model.safetensors")
IMAGES = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
COMMIT = "0123456789" * 4
# As in foundation models, these change the network. It then gives tokens, which kacim pools.
VIT_ARGUMENTS = {"depth": 2, "init_values": 0.5, "reg_tokens": 2, "global_pool": ""}


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    def refuse(*arguments, **keywords):
        pytest.fail("The network was used.")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Puts a model into a hub cache of the test's own, as a download would have left it."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)  # which makes a call of its own

    def publish(architecture, model_args, **config):
        repository = tmp_path / "hub/models--lab--skin.v1"
        snapshot = repository / "snapshots" / COMMIT
        snapshot.mkdir(parents=True)
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text(COMMIT)
        config = {"input_size": [3, 48, 48], "mean": [0.7, 0.6, 0.5], "std": [0.1, 0.2, 0.3]} | config
        content = {"architecture": architecture, "num_classes": 0, "model_args": model_args, "pretrained_cfg": config}
        (snapshot / "config.json").write_text(json.dumps(content))
        state = timm.create_model("hf-hub:lab/skin.v1@" + COMMIT).state_dict()
        save_file(state, snapshot / "model.safetensors")
        return state

    return publish


def stored_card(path):
    with safetensors.safe_open(path, "pt") as file:
        return json.loads(file.metadata()["kacim"])


def card_of(source, width, **fields):
    sizes = {"feature_width": width, "image_size": 32, "mean": [0.5] * 3, "std": [0.5] * 3}
    run = {"test_flips": False, "accelerator": "cpu", "precision": "32-true", "origin": {}}
    return ModelCard(source.name, source.options, "linear", classes=["a", "b"], **sizes, **run, **fields)


def test_an_encoder_from_the_hub_is_the_one_that_timm_makes(hub):
    hub("test_vit", VIT_ARGUMENTS, fixed_input_size=True)
    source = EncoderSource("hf-hub:lab/skin.v1", None, 32)
    timms = timm.create_model(f"hf-hub:lab/skin.v1@{COMMIT}", pretrained=True, img_size=32)
    assert_close(source.load().eval()(IMAGES), timms.eval()(IMAGES))
    assert (source.name, list(source.normalization[0])) == ("hf-hub:lab/skin.v1", [0.7, 0.6, 0.5])


def test_weights_from_a_file_come_before_the_hubs(hub):
    state = {name: values + 1 for name, values in hub("test_vit", VIT_ARGUMENTS, fixed_input_size=True).items()}
    save_file(state, "mine.safetensors")
    encoder = EncoderSource("hf-hub:lab/skin.v1", "mine.safetensors", 32).load()
    assert_close(encoder.cls_token, state["cls_token"])


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--freeze"]], ids=["fine-tuned", "frozen"])
def test_its_saved_model_predicts_without_the_hub(hub, lesions, tmp_path, flags):
    hub("test_vit", VIT_ARGUMENTS, fixed_input_size=True)
    study = tiny_flags(lesions, encoder="hf-hub:lab/skin.v1", image_size=32, runs=1, epochs=1)
    del study[study.index("--weights") : study.index("--weights") + 2]
    assert main(["train", *study, "--lambda", "0", "--save-models", "--no-gallery", *flags]) == 0
    (tmp_path / "hub").rename(tmp_path / "gone")

    run = Path("out/runs/baseline-seed0")
    tested = run / "predictions.csv"
    assert main(["predict", str(run), str(tested), "--image-root", str(lesions.parent), "--out", "p.csv"]) == 0
    again, saved = ([float(row["p_malignant"]) for row in read_rows(path)] for path in ("p.csv", tested))
    assert again == pytest.approx(saved, abs=1e-5)
    assert stored_card(run / FILE)["format"] == 4  # which an older release refuses


def test_a_size_that_only_the_hubs_config_has_is_kept(hub):
    hub("test_vit", {"dynamic_img_size": True})
    source = EncoderSource("hf-hub:lab/skin.v1", None, 32)
    encoder, head = source.load().eval(), make_head("linear", source.feature_width, 2)
    FILE.write_bytes(model_bytes(encoder, None, head, card_of(source, source.feature_width)))
    assert_close(read_network(FILE)[0](IMAGES), head(encoder(IMAGES)))


def test_a_hub_model_that_cannot_be_had_is_named(hub, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match=r"hf-hub:lab/absent gives no config\.json.*--prepare"):
        EncoderSource("hf-hub:lab/absent", None, 32)
    with pytest.raises(UserError, match="hf-hub:OWNER/MODEL"):
        EncoderSource("lab/absent", None, 32)


@pytest.mark.parametrize(
    ("encoder", "architecture", "model_args"),
    [
        ("hf-hub:lab/skin", None, None),
        ("test_resnet", "hf-hub:lab/skin", {}),
        ("test_resnet", "local-dir:.", {}),
        ("test_resnet", "test_resnet", {"pretrained": True}),
        ("test_resnet", "test_resnet", {"checkpoint_path": "other.pt"}),
        ("test_resnet", "test_resnet", {"pretrained_cfg": {"file": "other.pt"}}),
    ],
)
def test_a_file_cannot_make_timm_fetch_or_open_anything(monkeypatch, encoder, architecture, model_args):
    source = EncoderSource("test_resnet", "none", 32)
    options = {}
    if architecture:
        options = {"architecture": architecture, "model_args": model_args}
        options |= {"input_size": [3, 32, 32], "fixed_input_size": False}
    card = replace(card_of(source, 96), encoder=encoder, encoder_options=options)
    FILE.write_bytes(model_bytes(source.load(0), None, make_head("linear", 96, 2), card))
    monkeypatch.setattr(timm, "create_model", refusing(timm.create_model))
    with pytest.raises(UserError, match="not a whole kacim model"):
        read_network(FILE)


def refusing(function):
    def refuse(*arguments, **keywords):
        pytest.fail("timm was called.")

    refuse.__wrapped__ = function
    return refuse


def save_frozen(path=FILE):
    """Saves a frozen model as the timm of the moment makes it, and returns its logits for IMAGES."""
    source = EncoderSource("test_resnet", "none", 32)
    encoder = source.load(0).eval()
    features = Stages(encoder)(IMAGES)
    adapter, head = Adapter(features.shape[1]), make_head("linear", Adapter.width, 2)
    path.write_bytes(
        model_bytes(encoder, adapter, head, card_of(source, Adapter.width, frozen_width=features.shape[1]))
    )
    return head(adapter(features))


def forget_timm(path):
    """Makes the file one of those that did not yet record their timm."""
    weights, card = read_weights(path)
    description = json.dumps(card | {"format": 2, "origin": {}})
    save_file(weights, path, {"kacim": description, "checksum": model_file._checksum(description, weights)})


def other_timm(patch, change):
    """Stands in for a version of timm whose stages are `change(stages)`, or that has none."""
    patch.setattr(timm, "__version__", "1.0.1")
    if change is None:
        patch.delattr(ResNet, "forward_intermediates")
        return

    def forward_intermediates(network, images, real=ResNet.forward_intermediates):
        last, stages = real(network, images)
        return last, change(stages)

    patch.setattr(ResNet, "forward_intermediates", forward_intermediates)


@pytest.mark.parametrize("is_older_file", [False, True])
def test_a_frozen_model_from_a_timm_without_stages_predicts(monkeypatch, is_older_file):
    with monkeypatch.context() as patch:
        other_timm(patch, None)
        logits = save_frozen()
    if is_older_file:
        forget_timm(FILE)
    network, card, *_ = read_network(FILE)
    assert_close(network(IMAGES), logits)

    Path("again.safetensors").write_bytes(file_bytes(read_weights(FILE)[0], card))
    assert_close(read_network(Path("again.safetensors"))[0](IMAGES), logits)


@pytest.mark.parametrize(
    "change", [lambda stages: stages[1:], lambda stages: [*stages[-2::-1], stages[-1]]], ids=["fewer", "same width"]
)
def test_a_frozen_model_with_other_stages_is_refused_with_its_version(monkeypatch, change):
    with monkeypatch.context() as patch:
        other_timm(patch, change)
        save_frozen()
    with pytest.raises(UserError, match=r"other frozen features.*pip install timm==1\.0\.1"):
        read_network(FILE)


def test_an_older_files_version_comes_from_its_run(monkeypatch):
    with monkeypatch.context() as patch:
        other_timm(patch, lambda stages: stages[1:])
        save_frozen()
    forget_timm(FILE)
    with pytest.raises(UserError, match=r"run\.json names"):
        read_network(FILE)
    Path("run.json").write_text(json.dumps({"environment": {"versions": {"timm": "1.0.2"}}}))
    with pytest.raises(UserError, match=r"timm==1\.0\.2"):
        read_network(FILE)


def test_a_model_with_no_calibration_has_no_key_for_one():
    save_frozen()
    keys = "format encoder encoder_options head feature_width classes image_size mean std test_flips accelerator"
    assert list(stored_card(FILE)) == [*keys.split(), "precision", "origin", "frozen_width"]
    assert stored_card(FILE)["format"] == 4


def test_the_cache_does_not_mix_the_features_of_two_versions(lesions, monkeypatch):
    def cached_width():
        data = DataSettings(data=str(lesions), image_size=16)
        return Workspace.open(data, ModelSettings(encoder="test_resnet", weights="none"), Hardware()).features.shape[1]

    with monkeypatch.context() as patch:
        other_timm(patch, None)
        assert cached_width() == 96
    assert cached_width() > 96
