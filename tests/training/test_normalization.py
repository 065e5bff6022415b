"""Images reach an encoder with the mean and deviation that its weights were trained with."""

import pytest
import pytorch_lightning as pl
import timm
import torch
from samples import tiny_settings
from torch.testing import assert_close

from kacim import ImageDataModule, KacIMClassifier, load_model
from kacim.data.transforms import IMAGENET_MEAN, IMAGENET_STD
from kacim.plumbing.errors import UserError
from kacim.study.runner import run_study
from kacim.training.architecture import describe
from kacim.training.encoder import EncoderSource
from kacim.training.model_file import file_bytes, read_network, read_weights

HALVES = {"mean": (0.5, 0.5, 0.5), "std": (0.5, 0.5, 0.5)}  # test_resnet's own
IMAGENET = {"mean": IMAGENET_MEAN, "std": IMAGENET_STD}
QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}


@pytest.fixture
def model():
    torch.save(timm.create_model("test_resnet").state_dict(), "weights.pt")
    return KacIMClassifier(2, 0.1, "test_resnet", "weights.pt", image_size=16, seed=0, prior_bias=False)


def data_module(table, **options):
    return ImageDataModule(table, image_size=16, batch_size=8, **options)


def new_trainer():
    return pl.Trainer(accelerator="cpu", max_epochs=1, **QUIET)


def by_hand(model, table, normalization):
    loader = data_module(table, **normalization).test_dataloader()
    return [model.eval()(images).softmax(1) for images, _ in loader]


def test_a_data_module_and_its_bare_loaders_take_the_encoders(model, lesions):
    data = data_module(lesions)
    loader = data.test_dataloader()
    expected = by_hand(model, lesions, HALVES)
    assert_close(new_trainer().predict(model, loader), expected)
    assert_close([model.eval()(images).softmax(1) for images, _ in loader], expected)
    data = data_module(lesions)
    assert_close(new_trainer().predict(model, data), expected)
    assert data.normalize.mean == HALVES["mean"]


@pytest.mark.parametrize("stores_it", [True, False], ids=["new", "earlier release"])
def test_a_checkpoint_keeps_the_normalization_and_the_split_that_it_was_trained_with(model, lesions, stores_it):
    trainer = new_trainer()
    with pytest.warns(UserWarning, match=r"trained with a mean and std of \(\(0.5"):
        trainer.fit(model, data_module(lesions, seed=3, **IMAGENET))
    trainer.save_checkpoint("last.ckpt")
    if not stores_it:
        checkpoint = torch.load("last.ckpt")
        del checkpoint["run"]["normalization"], checkpoint["run"]["split_seed"]
        torch.save(checkpoint, "last.ckpt")

    expected = by_hand(model, lesions, IMAGENET | {"seed": 3})
    loaded = KacIMClassifier.load_from_checkpoint("last.ckpt")
    assert_close(new_trainer().predict(loaded, data_module(lesions)), expected)
    fresh = KacIMClassifier(2, 0.1, "test_resnet", "weights.pt", image_size=16)
    assert_close(new_trainer().predict(fresh, data_module(lesions), ckpt_path="last.ckpt"), expected)


def test_every_deprecated_name_has_the_normalization_of_the_weights_that_timm_loads():
    for old_name, new_name in timm.models.get_deprecated_models().items():
        try:
            config = timm.models.get_pretrained_cfg(new_name)
        except RuntimeError:  # timm points to weights that it does not have
            with pytest.raises(UserError, match="timm has no weights"):
                describe(old_name)
            continue
        description = describe(old_name)
        assert (description.config.mean, description.config.std) == (config.mean, config.std)
        was_right = {"mean": config.mean, "std": config.std} == IMAGENET
        assert (description.name == old_name) == was_right  # a stored study goes on only where nothing changes
    assert EncoderSource("xception", None, 64).normalization == tuple(HALVES.values())


@pytest.mark.slow
def test_a_study_that_starts_from_a_saved_model_keeps_its_normalization(lesions):
    options = {"runs": 1, "lambdas": 0, "epochs": 1, "save_models": True}
    first = run_study(tiny_settings(lesions, out="first", **options)).path / "runs/baseline-seed0/model.safetensors"
    _, card, *_ = read_network(first)
    card.mean[0] = 0.25
    first.write_bytes(file_bytes(read_weights(first)[0], card))
    second = run_study(tiny_settings(lesions, out="second", weights=first, **options))
    assert load_model(second.path / "runs/baseline-seed0").card.mean == [0.25, 0.5, 0.5]


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("xception", "legacy_xception|xception-43020ad28"),
        ("ssl_resnet18", r"huggingface.co/timm/resnet18.fb_ssl_yfcc100m_ft_in1k "),
        ("resnet200", "timm has none"),
    ],
)
def test_a_failed_download_names_where_timm_keeps_the_weights(monkeypatch, name, advice):
    def fail(*arguments, **keywords):
        raise OSError("no network")

    monkeypatch.setattr(timm, "create_model", fail)
    with pytest.raises(UserError, match=f"no network.*({advice})"):
        EncoderSource(name, None, 64).load()
