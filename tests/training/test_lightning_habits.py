"""What users of Lightning commonly do with a module: several loaders, dicts, a lone image, other encoders."""

import math
from pathlib import Path

import lightning
import pytest
import pytorch_lightning as pl
import timm
import torch
from sklearn.metrics import log_loss, roc_auc_score
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

from kacim import KacIMClassifier
from kacim.plumbing.errors import UserError
from kacim.regularizers.registry import NAMES

IMAGES = torch.randn(24, 3, 8, 8, generator=torch.Generator().manual_seed(0))
LABELS = torch.arange(24) % 2
SITES = torch.arange(24) // 12
QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}


def classifier(**options):
    torch.manual_seed(0)
    return KacIMClassifier(2, 0.3, nn.Sequential(nn.Conv2d(3, 6, 3), nn.ReLU()), seed=0, **options)


def new_trainer(**options):
    return pl.Trainer(accelerator="cpu", **{"max_epochs": 1} | QUIET | options)


def loader(rows=slice(None), batch_size=6):
    return DataLoader(TensorDataset(IMAGES[rows], LABELS[rows], SITES[rows]), batch_size)


def test_each_of_several_loaders_gets_its_own_scores():
    hospitals = [slice(0, 9), slice(9, 24)]
    model, trainer = classifier(), new_trainer(max_epochs=2)
    trainer.fit(model, loader(), [loader(rows) for rows in hospitals])
    validated = dict(trainer.callback_metrics)
    tested = trainer.test(model, {"north": loader(hospitals[0]), "south": loader(hospitals[1])}, verbose=False)

    for index, rows in enumerate(hospitals):
        probabilities = model.eval().predict_step(IMAGES[rows]).detach().numpy()
        expected = {"auroc": roc_auc_score(LABELS[rows], probabilities[:, 1])}
        expected["loss"] = log_loss(LABELS[rows], probabilities)
        for name, value in expected.items():
            assert validated[f"val/{name}/dataloader_idx_{index}"] == pytest.approx(value, rel=1e-5)
            assert tested[index][f"test/{name}/dataloader_idx_{index}"] == pytest.approx(value, rel=1e-5)
        assert all(name.endswith(f"/dataloader_idx_{index}") for name in tested[index])


def test_dicts_train_as_tuples_do():
    rows = [
        {"image": image, "label": label.int(), "nuisance": site, "name": "a.png"}
        for image, label, site in zip(IMAGES, LABELS, SITES, strict=True)
    ]
    outcomes = []
    for batches in (loader(), DataLoader(rows, 6)):
        model, trainer = classifier(remedy="offset", nuisance_counts=[[9, 3], [3, 9]]), new_trainer()
        trainer.fit(model, batches, batches)
        outcomes.append((dict(trainer.callback_metrics), trainer.predict(model, batches)))
    assert_close(*outcomes, atol=0, rtol=0)
    assert_close(model.eval().predict_step({"image": IMAGES[:6]}), outcomes[0][1][0])


@pytest.mark.parametrize(
    ("batch", "form"),
    [
        ({"x": IMAGES, "y": LABELS}, "a dict with 'x': Tensor, 'y': Tensor"),
        ({"image": IMAGES}, "a dict with 'image': Tensor"),
        (IMAGES, "a Tensor"),
        ([IMAGES], r"a list of \(Tensor\)"),
        ([IMAGES, ("benign", "malignant")], r"a list of \(Tensor, tuple\)"),
        (None, "a NoneType"),
    ],
)
def test_a_batch_of_another_form_is_refused_with_the_right_one(batch, form):
    model = classifier()
    for step in (model.training_step, model.validation_step):
        with pytest.raises(UserError, match=f"a dict with 'image' and 'label'.*This one is {form}"):
            step(batch)


@pytest.mark.parametrize("regularizer", NAMES)
def test_a_last_batch_of_one_image_trains(regularizer):
    model = classifier(regularizer=regularizer, nuisance_counts=[[6, 6], [1, 0]])
    new_trainer(max_epochs=2).fit(model, loader(slice(13)))
    assert len(model.history) == 6 and model.history.isfinite().all()
    assert all(values.isfinite().all() for values in model.state_dict().values())
    assert model.head[2].training and model.head[2].num_batches_tracked == 4


def test_only_layers_with_one_value_a_channel_use_their_running_statistics():
    model = KacIMClassifier(2, 0.1, "test_resnet", "none", image_size=16, seed=0)  # its last maps are 1 × 1
    loss = model.training_step((IMAGES[:1].repeat(1, 1, 2, 2), LABELS[:1]))
    assert math.isfinite(loss.item())
    assert (model.encoder.bn1.num_batches_tracked, model.encoder.layer4[0].bn1.num_batches_tracked) == (1, 0)


def small_swin(**options):
    torch.manual_seed(0)
    sizes = {"img_size": 32, "embed_dim": 12, "depths": (1, 1), "num_heads": (1, 1), "window_size": 4}
    return timm.create_model("swin_tiny_patch4_window7_224", num_classes=0, **sizes, **options).eval()


def test_an_unpooled_swin_gives_the_features_of_a_pooled_one():
    images = IMAGES.repeat(1, 1, 4, 4)
    unpooled, pooled = (
        KacIMClassifier(2, encoder=encoder, image_size=32, seed=0)
        for encoder in (small_swin(global_pool=""), small_swin())
    )
    assert unpooled.head[0].in_features == 24
    assert_close(unpooled(images), pooled(images))
    assert_close(unpooled.training_step((images, LABELS)), pooled.training_step((images, LABELS)))


def test_maps_whose_channels_seem_to_be_last_are_refused_until_the_encoder_says_so():
    encoder = nn.Sequential(small_swin(global_pool=""))
    with pytest.raises(UserError, match=r"\(n, 4, 4, 24\).*output_fmt"):
        KacIMClassifier(2, encoder=encoder, image_size=32)
    encoder.output_fmt = "NHWC"
    assert KacIMClassifier(2, encoder=encoder, image_size=32).head[0].in_features == 24


def test_the_manual_quotes_what_the_other_lightnings_trainer_says():
    with pytest.raises(TypeError) as refusal:
        lightning.Trainer(accelerator="cpu", **QUIET).fit(classifier(), loader())
    phrase = "must be a `LightningModule`"
    assert phrase in str(refusal.value)
    assert phrase in (Path(__file__).parents[2] / "docs/guides/own-trainer.md").read_text(encoding="utf-8")
