import copy

import pytest
import pytorch_lightning as pl
import reference
import torch
from samples import tiny_settings
from torch.nn.functional import cross_entropy, one_hot
from torch.testing import assert_close

from kacim.data.datamodule import ImageDataModule
from kacim.training.classifier import KacIMClassifier
from kacim.training.encoder import EncoderSource


def classifier(lam, **options):
    return KacIMClassifier(2, lam, EncoderSource("test_resnet", "none", 16), class_counts=[30, 10], seed=0, **options)


def fit(model, data):
    trainer = pl.Trainer(accelerator="cpu", max_epochs=1, barebones=True)
    trainer.fit(model, datamodule=data)
    return trainer


def test_lambda_zero_is_plain_cross_entropy_training(lesions):
    settings = tiny_settings(lesions)
    data, model = ImageDataModule(settings), classifier(0.0)
    plain = copy.deepcopy(torch.nn.Sequential(model.encoder, model.head))
    optimizer = torch.optim.AdamW(plain.parameters(), lr=0.0002, weight_decay=0.00001, fused=True)
    for images, labels in data.train_dataloader():
        optimizer.zero_grad()
        cross_entropy(plain(images), labels).backward()
        optimizer.step()
    fit(model, data)
    assert_close(list(model.parameters()), list(plain.parameters()), atol=0, rtol=0)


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
def test_the_last_bias_starts_at_the_log_class_shares(prior_bias):
    bias = classifier(0.1, prior_bias=prior_bias).head[-1].bias
    assert torch.allclose(bias.exp(), torch.tensor([0.75, 0.25])) == prior_bias


def test_checkpoints_hold_the_regularisers_state(lesions):
    settings = tiny_settings(lesions)
    model = classifier(0.1)
    fit(model, ImageDataModule(settings)).save_checkpoint("last.ckpt")
    restored = classifier(0.1)
    restored.load_state_dict(torch.load("last.ckpt")["state_dict"])
    assert restored.regularizer.steps == 3
    assert_close(restored.regularizer.state_dict(), model.regularizer.state_dict())
