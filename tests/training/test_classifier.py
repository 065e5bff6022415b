"""The module in anyone's Trainer."""

import copy
import math
from pathlib import Path

import numpy as np
import pytest
import pytorch_lightning as pl
import reference
import torch
from pytorch_lightning.callbacks import LearningRateMonitor
from pytorch_lightning.loggers import CSVLogger
from pytorch_lightning.tuner import Tuner
from safetensors.torch import save_file
from samples import read_rows, with_columns
from sklearn import metrics
from torch import nn
from torch.nn.functional import cross_entropy, one_hot
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

import kacim
from kacim import ImageDataModule, KacIMClassifier
from kacim.training.classifier import one_cycle


def classifier(lam, **options):
    return KacIMClassifier(2, lam, **{"encoder": "test_resnet", "weights": "none", "seed": 0} | options)


def own_encoder():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 6, 3), nn.ReLU())


def new_trainer(**options):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    return pl.Trainer(accelerator="cpu", enable_model_summary=False, **{"max_epochs": 1} | quiet | options)


def fit(model, data, **options):
    trainer = new_trainer(**options)
    trainer.fit(model, data)
    return trainer


@pytest.fixture
def data(lesions):
    return ImageDataModule(lesions, image_size=16, batch_size=8, seed=1)


def test_lambda_zero_is_plain_cross_entropy_training(data):
    model = classifier(0.0, class_counts=data.train_counts())
    plain = copy.deepcopy(torch.nn.Sequential(model.encoder, model.head))
    optimizer = torch.optim.AdamW(plain.parameters(), lr=0.0002, weight_decay=0.00001, fused=True)
    for _ in range(2):
        for images, labels in data.train_dataloader():
            optimizer.zero_grad()
            cross_entropy(plain(images), labels).backward()
            optimizer.step()
    fit(model, data, max_epochs=2)
    assert_close(list(model.parameters()), list(plain.parameters()), atol=0, rtol=0)
    fit(regularised := classifier(0.5), data, max_epochs=2)
    assert (regularised.encoder.conv1[0].weight - model.encoder.conv1[0].weight).abs().max() > 1e-4


def test_the_loss_is_the_papers_and_lambda_changes_the_encoders_gradients():
    images, labels = torch.randn(12, 3, 16, 16, generator=torch.Generator().manual_seed(0)), torch.arange(12) % 2
    gradients = {}
    for weight in (0.0, 0.3):
        model = classifier(weight)
        naive = reference.Algorithm1(model.regularizer.alpha, model.regularizer.beta)
        kappa = naive(model.encoder(images), one_hot(labels).float())
        loss = model.training_step((images, labels), 0)
        assert_close(loss, (1 - weight) * cross_entropy(model(images), labels) - weight * kappa)
        (loss / (1 - weight)).backward()
        gradients[weight] = next(model.encoder.parameters()).grad, model.head[0].weight.grad
    (encoder, head), (regularised_encoder, regularised_head) = gradients.values()
    assert (regularised_encoder - encoder).norm() > 0.01 * encoder.norm()
    assert_close(regularised_head, head)


@pytest.mark.parametrize("prior_bias", [True, False])
def test_the_last_bias_starts_at_the_log_class_shares(data, prior_bias):
    bias = classifier(0.1, prior_bias=prior_bias, class_counts=np.array([30, 10])).head[-1].bias
    assert torch.allclose(bias.exp(), torch.tensor([0.75, 0.25])) == prior_bias
    fit(model := classifier(0.1, prior_bias=prior_bias, lr=1e-9), data)
    shares = torch.tensor(data.train_counts()) / len(data.split.train)
    assert torch.allclose(model.head[-1].bias.exp(), shares) == prior_bias


def test_it_logs_scikit_learns_scores_and_its_schedule(data):
    model, logger = classifier(0.1, schedule="one-cycle", lr=0.01), CSVLogger("logs")
    trainer = fit(model, data, max_epochs=3, logger=logger, log_every_n_steps=1, callbacks=[LearningRateMonitor()])
    rows = read_rows(Path(logger.log_dir, "metrics.csv"))
    assert {"train/loss", "train/kappa", "val/loss", "val/auroc"} <= rows[0].keys()
    rates = [float(row["lr-AdamW"]) for row in rows if row["lr-AdamW"]]
    assert rates == pytest.approx([0.01 * one_cycle((step + 0.5) / len(rates)) for step in range(len(rates))])
    assert "encoder: test_resnet" in Path(logger.log_dir, "hparams.yaml").read_text()

    (found,), truth = trainer.test(model, data, verbose=False), data.catalog.labels[data.split.test]
    probabilities = torch.cat(trainer.predict(model, data)).numpy()
    assert found["test/auroc"] == pytest.approx(metrics.roc_auc_score(truth, probabilities[:, 1]))
    assert found["test/loss"] == pytest.approx(metrics.log_loss(truth, probabilities), rel=1e-4)


def test_plain_loaders_serve_and_one_class_has_no_auroc():
    images = torch.randn(12, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    loaders = [DataLoader(TensorDataset(images, torch.arange(12) % classes), 6) for classes in (2, 1)]
    (trainer := new_trainer()).fit(classifier(0.1), *loaders)
    assert math.isnan(trainer.callback_metrics["val/auroc"]) and trainer.callback_metrics["train/kappa"] > 0


def test_a_checkpoint_reloads_with_no_argument_and_no_starting_weights(data):
    save_file({k: v.contiguous() for k, v in classifier(0).encoder.state_dict().items()}, "start.safetensors")
    model = classifier(np.float32(0.5), weights=Path("start.safetensors"), class_weights=True, regularizer="hsic")
    fit(model, data).save_checkpoint("last.ckpt")
    Path("start.safetensors").unlink()
    assert torch.load("last.ckpt")["hyper_parameters"]["lam"] == 0.5
    restored = KacIMClassifier.load_from_checkpoint("last.ckpt")
    assert restored.hparams == model.hparams and restored.tracker.steps == math.ceil(len(data.train_dataloader()) / 4)
    assert_close([restored.state_dict(), restored.class_weights], [model.state_dict(), model.class_weights])
    assert ImageDataModule.load_from_checkpoint("last.ckpt").split.test.tolist() == data.split.test.tolist()


def test_any_module_is_an_encoder_and_takes_the_callback_too(lesions):
    data = ImageDataModule(with_columns(lesions, site=lambda n: "ab"[n % 2]), image_size=16, attributes=["site"])
    callback = kacim.KacIMCallback("encoder", 1, 2, minimize=True, targets=lambda batch: batch.columns["site"])
    model = KacIMClassifier(2, encoder=(encoder := own_encoder()))
    trainer = fit(model, data, callbacks=[callback, kacim.KacIMCallback("head.0", 1, 2)])
    assert model.encoder is encoder and not torch.equal(encoder[0].weight, own_encoder()[0].weight)
    trainer.save_checkpoint("last.ckpt")
    restored = KacIMClassifier.load_from_checkpoint("last.ckpt", encoder=own_encoder())
    assert_close(restored.state_dict(), model.state_dict())
    with pytest.raises(ValueError, match="encoder=MyEncoder"):
        KacIMClassifier.load_from_checkpoint("last.ckpt")


def test_a_vit_takes_the_data_modules_size(lesions):
    torch.save(classifier(0, encoder="test_vit").encoder.state_dict(), "vit.pt")
    model = classifier(0.1, encoder="test_vit", weights="vit.pt")
    assert fit(model, ImageDataModule(lesions, image_size=32)).callback_metrics["val/loss"] > 0


def test_accumulation_and_clipping_under_bf16(lesions):
    class Norms(pl.Callback):
        def on_train_batch_end(self, trainer, module, *_):
            norms.append(nn.utils.get_total_norm([values.grad for values in module.parameters()]))

    # At 16 px a strided convolution meets a 1 × 1 map, whose bfloat16 gradient torch leaves unset on some CPUs.
    data = ImageDataModule(lesions, image_size=32, batch_size=8, seed=1)
    norms, model = [], classifier(0.1, schedule="one-cycle")
    options = {"precision": "bf16-mixed", "gradient_clip_val": 0.01, "accumulate_grad_batches": 2}
    trainer = fit(model, data, max_epochs=2, callbacks=[Norms()], **options)
    assert trainer.global_step == 2 * math.ceil(len(data.train_dataloader()) / 2)
    assert norms[-1] == pytest.approx(0.01, rel=0.01) and trainer.optimizers[0].param_groups[0]["lr"] == 0


@pytest.mark.slow
def test_the_tuner_finds_a_rate_and_a_batch_size(data):
    model, trainer = KacIMClassifier(2, encoder=own_encoder(), seed=0), new_trainer(max_epochs=8)
    before = copy.deepcopy(model.encoder.state_dict())
    found = Tuner(trainer).lr_find(model, datamodule=data, num_training=20)
    size = Tuner(trainer).scale_batch_size(model, datamodule=data, init_val=3, max_trials=2, steps_per_trial=1)
    assert_close(model.encoder.state_dict(), before)
    trainer.fit(model, data)
    assert trainer.optimizers[0].param_groups[0]["lr"] == found.suggestion() != 0.0002
    assert len(next(iter(data.train_dataloader()))[0]) == size != 8


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"lam": 1}, "lambda must be"),
        ({"schedule": "cosine"}, "schedule must be"),
        ({"regularizer": "kacim-multi", "inner_lr": 0.5}, "would ignore inner_lr"),
        ({"regularizer": "none", "lam": 0.5}, "needs a regularizer"),
        ({"encoder": nn.Flatten(), "weights": "file.pt"}, "for a timm name"),
        ({"num_classes": 3}, "The data has 2 classes"),
    ],
)
def test_no_argument_is_quietly_ignored(data, options, cause):
    with pytest.raises(ValueError, match=cause):
        fit(KacIMClassifier(**{"num_classes": 2, "encoder": "test_resnet", "weights": "none"} | options), data)


@pytest.mark.slow
def test_two_ranks_in_a_plain_trainer_give_one_ranks_weights_and_scores(lesions):
    results = []
    for ranks in ({}, {"strategy": "ddp_spawn", "devices": 2}):
        data = ImageDataModule(lesions, image_size=16, batch_size=7)
        model = KacIMClassifier(2, 0.5, own_encoder(), head="linear", lr=0.01, seed=0)
        results.append((fit(model, data, max_epochs=2, **ranks).callback_metrics["val/loss"], model.state_dict()))
    assert_close(*results, atol=1e-4, rtol=1e-3)
