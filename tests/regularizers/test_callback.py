import copy
import io
from collections import OrderedDict
from pathlib import Path

import lightning.pytorch
import pytest
import pytorch_lightning as pl
import timm
import torch
from torch import nn
from torch.nn.functional import cross_entropy, one_hot
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

from kacim import InvarianceLoss, KacIMCallback, KacIMLoss

WEIGHT = 0.5
LABELS = torch.arange(128) % 3
INPUTS = torch.randn(128, 5, generator=torch.Generator().manual_seed(0)) + LABELS[:, None]


def loader():
    return DataLoader(TensorDataset(INPUTS, LABELS), 16)


class Plain:
    """A module that knows nothing of the regulariser. SGD, unlike Adam, shows a gradient's scale."""

    def __init__(self, reentrant=None):
        super().__init__()
        torch.manual_seed(0)
        self.encoder = nn.Sequential(nn.Linear(5, 16), nn.Tanh(), nn.Linear(16, 8))
        self.head = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(8, 3))
        self.reentrant = reentrant

    def encode(self, x):
        if self.reentrant is None:
            return self.encoder(x)
        return checkpoint(self.encoder, x.requires_grad_(), use_reentrant=self.reentrant).clone()

    def training_step(self, batch, batch_idx):
        return cross_entropy(self.head(self.encode(batch[0])), batch[1])

    def validation_step(self, batch):
        self.encode(batch[0])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1, momentum=0.5)


class Model(Plain, pl.LightningModule):
    pass


class ByHand(Model):
    def __init__(self, weight=WEIGHT, **options):
        super().__init__(**options)
        self.weight, self.loss_fn = weight, KacIMLoss(8, 3)

    def training_step(self, batch, batch_idx):
        z = self.encode(batch[0])
        return cross_entropy(self.head(z.clone()), batch[1]) + self.weight * self.loss_fn(z, batch[1])


def fit(model, *callbacks, package=pl, resume=None, data=None, **options):
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    trainer = package.Trainer(accelerator="cpu", callbacks=list(callbacks), **{"max_epochs": 2} | quiet | options)
    trainer.fit(model, data or loader(), None if data else loader(), ckpt_path=resume)
    return trainer


def weights(model):
    return torch.cat([values.detach().flatten() for values in model.parameters()])


def with_step(step, **layers):
    model = type("Custom", (Model,), {"training_step": step})()
    for name, layer in layers.items():
        model.add_module(name, layer)
    return model


def scaled():
    return {"plugins": pl.plugins.MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=2.0**19))}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trainer_options", "model_options"),
    [
        pytest.param(dict, {}, id="plain"),
        pytest.param(lambda: {"accumulate_grad_batches": 4}, {}, id="accumulation"),
        pytest.param(lambda: {"gradient_clip_val": 0.2}, {}, id="clipping"),
        pytest.param(lambda: {"precision": "bf16-mixed"}, {}, id="bf16-mixed"),
        pytest.param(lambda: {"precision": "bf16-true"}, {}, id="bf16-true"),
        pytest.param(lambda: {"precision": "64-true"}, {}, id="64-true"),
        pytest.param(scaled, {}, id="GradScaler"),
        pytest.param(dict, {"reentrant": False}, id="checkpointing"),
    ],
)
def test_equals_the_term_written_by_hand(trainer_options, model_options):
    model = Model(**model_options)
    fit(model, KacIMCallback("encoder", WEIGHT, 3), **trainer_options())
    for factor in (1, 0, 2):
        by_hand = ByHand(factor * WEIGHT, **model_options)
        fit(by_hand, **trainer_options())
        miss = (weights(model) - weights(by_hand)).abs().max()
        assert miss < 1e-6 if factor == 1 else miss > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("whole", [True, False])
def test_under_compile_even_after_a_first_call(whole):
    model, by_hand = Model(), ByHand()
    if not whole:
        model.encoder = torch.compile(model.encoder, backend="aot_eager")
        model.encoder(INPUTS[:16])
    fit(torch.compile(model, backend="aot_eager") if whole else model, KacIMCallback("encoder.2", WEIGHT, 3))
    fit(by_hand)
    assert_close(weights(model), weights(by_hand))


def test_resumes_and_the_weights_load_without_it():
    fit(Model(), KacIMCallback("encoder", WEIGHT, 3), max_epochs=1).save_checkpoint("half.ckpt")
    Model().load_state_dict(torch.load("half.ckpt")["state_dict"], strict=True)
    resumed, by_hand = Model(), ByHand()
    fit(resumed, KacIMCallback("encoder", WEIGHT, 3), resume="half.ckpt")
    fit(by_hand)
    assert_close(weights(resumed), weights(by_hand))


def test_serves_the_lightning_package_and_logs_kappa():
    model, by_hand = type("Other", (Plain, lightning.pytorch.LightningModule), {})(), ByHand()
    trainer = fit(model, KacIMCallback("encoder", WEIGHT, 3), package=lightning.pytorch)
    fit(by_hand)
    assert_close(weights(model), weights(by_hand))
    assert 0.3 < trainer.callback_metrics["kacim_kappa/encoder"] <= 1


def test_two_callbacks_coexist_and_leave_the_module_as_it_was():
    class TwoByHand(ByHand):
        def training_step(self, batch, batch_idx):
            return super().training_step(batch, batch_idx) + 0.2 * nuisance(self.encoder(batch[0]), batch[0][:, 0])

    nuisance, model, by_hand = KacIMLoss(8, 1, minimize=True), Model(), TwoByHand()
    second = KacIMCallback("encoder", 0.2, targets=lambda batch: batch[0][:, 0], minimize=True)
    fit(model, KacIMCallback("encoder", WEIGHT, 3), second).save_checkpoint("last.ckpt")
    fit(by_hand)
    assert_close(weights(model), weights(by_hand))
    assert set(torch.load("last.ckpt")["callbacks"]) == {"KacIMCallback[encoder]", "KacIMCallback[encoder-minimized]"}
    assert "training_step" not in vars(model) and not model.encoder._forward_hooks


def test_a_callback_that_is_used_again_starts_afresh_on_another_model():
    callback, first, second = KacIMCallback("encoder", WEIGHT, 3), Model(), Model()
    fit(first, callback)
    fit(second, callback)
    assert_close(weights(first), weights(second))


def test_the_module_can_be_copied_during_a_fit():
    copies = []
    copier = pl.callbacks.LambdaCallback(on_train_epoch_end=lambda _, module: copies.append(copy.deepcopy(module)))
    model = Model()
    fit(model, KacIMCallback("encoder", WEIGHT, 3), copier)
    assert_close(copies[-1].encoder(INPUTS), model.encoder(INPUTS))


class Packed(nn.Module):
    def __init__(self, pack):
        super().__init__()
        self.pack = pack

    def forward(self, z):
        return self.pack(z)


@pytest.mark.parametrize(
    ("pack", "options"),
    [
        (lambda z: (None, z), {"output": 1}),
        (lambda z: OrderedDict(features=z), {"output": "features"}),
        (lambda z: [[z]], {"output": lambda result: result[0][0]}),
        (lambda z: z[:, None].expand(-1, 8, -1), {}),
        (lambda z: z[:, :, None, None].expand(-1, -1, 2, 2), {}),
        (lambda z: z[:, None, None].expand(-1, 2, 2, -1), {"layout": "channels_last"}),
        (lambda z: z, {"targets": "y"}),
        (lambda z: z, {"num_classes": None, "targets": lambda batch: one_hot(batch["y"], 3)}),
    ],
)
def test_finds_features_and_targets_in_other_shapes(pack, options):
    def step(self, batch):
        z = self.encoder(batch["x"])
        self.packed(z)
        return {"loss": cross_entropy(self.head(z), batch["y"]), "extra": 1}

    model, by_hand = with_step(step, packed=Packed(pack)), ByHand()
    callback = KacIMCallback("packed", WEIGHT, **{"num_classes": 3, "targets": lambda batch: batch["y"]} | options)
    fit(model, callback, data=DataLoader([{"x": x, "y": y} for x, y in loader()], None))
    fit(by_hand)
    assert_close(weights(model), weights(by_hand), atol=1e-4, rtol=0)


def twice(self, batch):
    self.encoder(-batch[0])
    return Plain.training_step(self, batch, 0)


def test_call_chooses_among_a_layers_calls():
    model, by_hand = with_step(twice), ByHand()
    fit(model, KacIMCallback("encoder", WEIGHT, 3, call=1))
    fit(by_hand)
    assert_close(weights(model), weights(by_hand))


def changed(change):
    model = Model()
    change(model)
    return model


@pytest.mark.parametrize(
    ("make", "options", "cause"),
    [
        (Model, {"layer": "encodr"}, "Did you mean 'encoder'"),
        (Model, {"num_classes": None}, "pass num_classes"),
        (Model, {"num_classes": 2}, r"from 0 to 1.*found \[2\]"),
        (Model, {"output": "features"}, "picks no tensor"),
        (Model, {"output": 0}, "picks no tensor"),
        (Model, {"output": "data"}, "picks no tensor"),
        (Model, {"targets": lambda batch: {"y": 1}}, "a dict with 'y': int where the targets should be"),
        (Model, {"targets": "label"}, "nothing where the targets should be, in a batch that is a list"),
        (Model, {"nuisance": 2}, "where the nuisance should be"),
        (Model, {"targets": "none"}, "where the targets should be"),
        (Model, {"nuisance": 1}, "also the targets"),
        (Model, {"weight": -1}, "minimize=True"),
        (Model, {"balance": True}, "balance"),
        (lambda: Model(reentrant=True), {}, "use_reentrant=False"),
        (lambda: with_step(twice), {}, "fired 2 times"),
        (lambda: with_step(lambda self, dataloader_iter: None), {}, "dataloader_iter"),
        (lambda: changed(lambda m: m.add_module("spare", nn.ReLU())), {"layer": "spare"}, "never fired"),
        (lambda: changed(lambda m: m.encoder.requires_grad_(False)), {}, "no gradient"),
        (lambda: changed(lambda m: setattr(m, "automatic_optimization", False)), {}, "manual optimization"),
    ],
)
def test_never_does_nothing_quietly(make, options, cause):
    model = make()
    with pytest.raises((ValueError, TypeError, RuntimeError), match=cause):
        fit(model, KacIMCallback(**{"layer": "encoder", "num_classes": 3} | options))
    assert "training_step" not in vars(model) and not model.encoder._forward_hooks


@pytest.mark.parametrize("given", [True, False])
def test_a_nuisance_with_a_warm_up_and_a_mask_equals_the_term_by_hand_through_a_resume(given):
    def sites(batch):
        return (batch[0][:, 0] > 1).long()

    def mask(batch):
        return batch[0][:, 1] < 2

    def step(self, batch, batch_idx):
        z = self.encode(batch[0])
        term = self.term(z, sites(batch), batch[1] if given else None, mask(batch))
        return cross_entropy(self.head(z.clone()), batch[1]) + self.global_step / 4 * term

    def callback():
        targets = None if given else "none"
        options = {"targets": targets, "nuisance": sites, "nuisance_classes": 2, "mask": mask, "learned": 2}
        return KacIMCallback("encoder", lambda step: step / 4, 3, **options)

    fit(by_hand := with_step(step, term=InvarianceLoss(8, 2, 3 * given, learned=2)))
    fit(plain := Model())
    fit(Model(), callback(), max_epochs=1).save_checkpoint("half.ckpt")
    model = Model()
    assert "kacim_invariance/encoder" in fit(model, callback(), resume="half.ckpt").callback_metrics
    assert_close(weights(model), weights(by_hand))
    assert (weights(model) - weights(plain)).abs().max() > 1e-3


def test_a_copy_made_in_mid_fit_is_the_users_module_and_nothing_more():
    class Copier(pl.Callback):
        def on_train_batch_end(self, trainer, module, *_):
            self.copies, self.file = (copy.deepcopy(module), copy.deepcopy(module.encoder)), io.BytesIO()
            torch.save(module, self.file)

    model, copier = Model(), Copier()
    callbacks = [KacIMCallback("encoder", WEIGHT / 2, 3, targets=lambda batch: batch[1], name=name) for name in "ab"]
    fit(model, copier, *callbacks)
    fit(by_hand := ByHand())
    assert_close(weights(model), weights(by_hand))
    assert b"kacim" not in copier.file.getvalue().replace(b"kacim_kappa", b"")
    for module in (model, *copier.copies):
        assert not any({"training_step", "__getstate__"} & set(vars(each)) for each in module.modules())
        assert not any(each._forward_hooks for each in module.modules())
    fit(model)
    fit(copier.copies[0])
    assert_close(weights(copier.copies[0]), weights(model))


def test_a_callback_that_format_1_saved_whole_still_trains():
    """A model that keeps its callback in an attribute is saved with it."""
    callback = torch.load(Path(__file__).parents[1] / "stored/format-1/callback.pt", weights_only=False)
    model = Model()
    fit(model, callback, max_epochs=1)
    by_hand = ByHand()
    fit(by_hand, max_epochs=1)
    assert_close(weights(model), weights(by_hand))


class Encodes(pl.LightningModule):
    def __init__(self, encoder):
        super().__init__()
        self.encoder = encoder

    def training_step(self, batch):
        return self.encoder(batch[0]).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


def widths_found(encoder, *batch, **options):
    callback = KacIMCallback("encoder", **options)
    fit(Encodes(encoder), callback, data=DataLoader([batch], None), max_epochs=1)
    return callback.state_dict()["widths"]


@pytest.mark.parametrize("size", [(32, 32), (32, 64)])
def test_swins_maps_need_a_layout(size):
    sizes = {"img_size": size, "embed_dim": 12, "depths": (1, 1), "num_heads": (1, 1), "window_size": 4}
    swin = timm.create_model("swin_tiny_patch4_window7_224", num_classes=0, global_pool="", **sizes)
    batch = torch.randn(8, 3, *size), LABELS[:8]
    with pytest.raises(ValueError, match=r"\(8, 4, ., 24\).*layout='channels_last'"):
        widths_found(swin, *batch, num_classes=3)
    assert widths_found(swin, *batch, num_classes=3, layout="channels_last") == [24, 3]


def test_a_convolutions_maps_need_one_once_they_are_permuted():
    encoder = nn.Sequential(nn.Conv2d(3, 16, 1), Packed(lambda maps: maps.movedim(1, -1)))
    with pytest.raises(ValueError, match="layout="):
        widths_found(encoder, torch.randn(8, 3, 8, 12), LABELS[:8], num_classes=3)


@pytest.mark.parametrize("size", [(4, 4), (4, 8), (6, 8)])
def test_a_convolutions_maps_need_none(size):
    assert widths_found(nn.Conv2d(3, 4, 1), torch.randn(8, 3, *size), LABELS[:8], num_classes=3) == [4, 3]


@pytest.mark.parametrize(("channels", "second_size"), [(3, 8), (3, 4), (1, 8)])
def test_a_second_view_is_not_taken_for_a_mask(channels, second_size):
    views = torch.randn(8, channels, 8, 8), torch.randn(8, channels, second_size, second_size)
    encoder = nn.Conv2d(channels, 5, 1)
    for options in ({}, {"num_classes": 3}):
        with pytest.raises(ValueError, match=r"second image.*targets="):
            widths_found(encoder, *views, LABELS[:8], **options)
    assert widths_found(encoder, *views, LABELS[:8], targets=2, num_classes=3) == [5, 3]
    assert widths_found(encoder, *views, targets=1) == [5, channels]
    assert widths_found(encoder, views[0], (views[1] > 0).float()) == [5, channels]


def test_a_teachers_tokens_are_pooled_or_their_width_is_asked_for():
    teacher, images = torch.randn(8, 17, 24), torch.randn(8, 3, 8, 8)
    assert widths_found(nn.Linear(6, 5), torch.randn(8, 9, 6), teacher) == [5, 24]
    with pytest.raises(ValueError, match="num_classes=24"):
        widths_found(nn.Conv2d(3, 5, 1), images, teacher)
    assert widths_found(nn.Conv2d(3, 5, 1), images, teacher, num_classes=24) == [5, 24]
    assert widths_found(nn.Conv2d(3, 5, 1), images, torch.rand(8, 16, 16)) == [5, 1]
