"""What users of Lightning commonly do with a module: several loaders, dicts, a lone image, other encoders."""

import math

import pytest
import pytorch_lightning as pl
import timm
import torch
from sklearn.metrics import log_loss, roc_auc_score
from torch import nn
from torch.nn.functional import one_hot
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


def scores_of(labels, classes=2, **options):
    model = KacIMClassifier(classes, 0, nn.AdaptiveAvgPool2d(2), head="linear", seed=0, lr=0.05, **options)
    batches = DataLoader(TensorDataset(IMAGES, labels, SITES), 12)
    trainer = new_trainer(max_epochs=3)
    trainer.fit(model, batches, batches)
    return {name: value for name, value in trainer.callback_metrics.items() if "kappa" not in name}


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "options", [{}, {"class_weights": True, "label_smoothing": 0.1, "gce_q": 0.5}, {"remedy": "dro"}], ids=str
)
def test_every_form_of_a_label_trains_and_scores_as_its_index_does(classes, options):
    indices = torch.arange(24) % classes
    options = options | {"class_counts": [3, 9, 5][:classes], "nuisance_counts": [[4] * classes] * 2}
    expected = scores_of(indices, classes, **options)
    rows = one_hot(indices)
    for labels in (indices[:, None], indices[:, None].float(), indices.double(), rows, rows.bool(), rows.float()):
        assert_close(scores_of(labels, classes, **options), expected)


@pytest.mark.parametrize("regularizer", NAMES)
def test_soft_labels_have_their_cross_entropy_and_count_as_their_largest_class(regularizer):
    soft = 0.7 * one_hot(LABELS) + 0.3 * one_hot(LABELS.roll(1))
    model = classifier(regularizer=regularizer, nuisance_counts=[[6, 6], [6, 6]])
    batches = DataLoader(TensorDataset(IMAGES, soft, SITES), 24)
    trainer = new_trainer()
    trainer.fit(model, batches, batches)
    probabilities = model.eval().predict_step(IMAGES).detach()
    assert_close(trainer.callback_metrics["val/loss"], -(soft * probabilities.log()).sum(1).mean())
    assert trainer.callback_metrics["val/auroc"] == pytest.approx(roc_auc_score(LABELS, probabilities[:, 1]))


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (torch.tensor([[1, 0, 1], [0, 1, 0]]), "multi-label"),
        (torch.tensor([[0.0, 0, 0], [0, 1, 0]]), "multi-label"),
        (torch.tensor([[2.0, -1, 0], [0, 1, 0]]), "from 0 to 1"),
        (torch.tensor([0.5, 1]), "whole numbers"),
        (torch.eye(2), r"\(n, 3\)"),
    ],
)
def test_labels_that_are_not_of_one_class_are_refused(labels, cause):
    model = KacIMClassifier(3, 0.1, nn.AdaptiveAvgPool2d(2))
    for step in (model.training_step, model.validation_step):
        with pytest.raises(ValueError, match=cause):
            step((IMAGES[:2], labels))
