import inspect
import multiprocessing
import threading
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from pytorch_lightning.utilities.model_helpers import is_overridden
from samples import tiny_settings, with_columns, write_image, write_table
from torch.testing import assert_close
from torch.utils.data import DataLoader
from torchvision.transforms import functional

from kacim.config import load_settings
from kacim.data import pixels as cache
from kacim.data.batches import Step, Steps
from kacim.data.datamodule import HAM10000DataModule, ImageDataModule, PreparedDataModule
from kacim.data.transforms import IMAGENET_MEAN, IMAGENET_STD
from kacim.plumbing.errors import UserError


def normalised(loader):
    return torch.cat([images for images, _ in loader])


def test_batches_equal_torchvisions_preprocessing_with_about_half_mirrored(lesions):
    data = ImageDataModule(tiny_settings(lesions))

    def expected(rows):
        resized = [functional.resize(Image.open(lesions.parent / data.catalog.paths[row]), [16, 16]) for row in rows]
        return functional.normalize(torch.stack(list(map(functional.to_tensor, resized))), IMAGENET_MEAN, IMAGENET_STD)

    assert_close(normalised(data.test_dataloader()), expected(data.split.test))
    loader = data.train_dataloader()
    steps = Steps(data.split.train, 8, 0, lambda: 0)
    trained, plain = normalised(loader), expected(np.concatenate([step.rows for step in steps]))
    mirrored = (trained - plain).abs().amax((1, 2, 3)) > 1e-4
    assert_close(trained[mirrored], plain[mirrored].flip(3))
    assert 0.2 < mirrored.float().mean() < 0.8


def test_resident_images_equal_mapped_ones(lesions):
    data = ImageDataModule(tiny_settings(lesions))
    mapped = normalised(ImageDataModule(tiny_settings(lesions)).train_dataloader())
    data.store.resident = data.store._copied_to
    assert torch.equal(normalised(data.train_dataloader()), mapped)


def test_order_depends_on_seed_and_epoch_alone_and_ranks_share_each_batch():
    def order(seed=0, epoch=0, images=21, **rank):
        return [step.rows.tolist() for step in Steps(np.arange(images), 5, seed, lambda: epoch, **rank)]

    assert order() == order() and order() != order(seed=1) and order() != order(epoch=1)
    assert list(map(len, order())) == [5] * 4 and list(map(len, order(images=3))) == [3]
    for whole, first, second in zip(order(), order(rank=0, ranks=2), order(rank=1, ranks=2), strict=True):
        assert sorted(whole) == sorted(first + second)


def test_augmentation_is_a_function_of_seed_epoch_and_image(lesions):
    data = ImageDataModule(tiny_settings(lesions, augment=load_settings("albumentations").augment))

    def pixels(steps, seed=0, workers=0):
        batches = replace(data.train_dataloader().dataset, seed=seed)
        loader = DataLoader(batches, None, sampler=steps, num_workers=workers)
        return torch.cat([batch.pixels for batch in loader])

    rows = np.arange(8)
    together = pixels([Step(rows, 0)])
    assert torch.equal(pixels([Step(rows[[row]], 0) for row in rows[::-1]], workers=2).flip(0), together)
    assert not torch.equal(pixels([Step(rows, 1)]), together)
    assert not torch.equal(pixels([Step(rows, 0)], seed=1), together)


@pytest.mark.parametrize(
    ("augment", "cause"),
    [(["HorizontalFlp"], "Did you mean 'HorizontalFlip'"), (["Normalize"], "8-bit"), ([{"Blur": {"q": 1}}], "'q'")],
)
def test_a_wrong_pipeline_is_refused_at_once(lesions, augment, cause):
    with pytest.raises(UserError, match=cause):
        ImageDataModule(tiny_settings(lesions, augment=augment))


def test_images_are_decoded_once(lesions, monkeypatch):
    first = ImageDataModule(tiny_settings(lesions)).cache
    monkeypatch.setattr(cache, "read_image", None)
    np.testing.assert_array_equal(ImageDataModule(tiny_settings(lesions, seed=4)).cache.pixels, first.pixels)


def test_on_its_own_it_validates_and_each_pass_is_a_new_epoch(lesions):
    table = with_columns(lesions, age=lambda n: n or "NA", site=lambda n: ["Vienna", "graz", "Graz"][n % 3])
    data = ImageDataModule(table, image_size=16, batch_size=8, attributes=["age", "site"])
    data.setup("fit")
    sides = [set(data.catalog.groups[rows]) for rows in (data.split.train, data.split.validation, data.split.test)]
    assert all(sides) and sum(map(len, sides)) == len(set.union(*sides)) == 46
    images, labels = next(iter(data.val_dataloader()))
    assert images.view(len(labels), -1).shape[1] == 3 * 16 * 16 and images.mean().abs() < 1
    assert not torch.equal(normalised(data.train_dataloader()), normalised(data.train_dataloader()))

    numbers = np.array([int(data.catalog.group_names[row].removeprefix("lesion")) for row in data.split.test])
    age, site = (torch.cat([batch.columns[name] for batch in data.test_dataloader()]) for name in ("age", "site"))
    np.testing.assert_array_equal(age, np.where(numbers, numbers, np.nan))
    np.testing.assert_array_equal(site, numbers % 3 == 0)


def test_its_keywords_are_the_flags_and_none_is_ignored(lesions):
    assert {"image_size", "label_column", "leave_out"} <= inspect.signature(ImageDataModule).parameters.keys()
    with pytest.raises(TypeError, match="'lr'"):
        ImageDataModule(lesions, lr=0.1)
    with pytest.raises(UserError, match="augment replaces --crop"):
        ImageDataModule(lesions, augment=["D4"], crop=0.5)


def test_ham10000_is_found_in_its_folder():
    with pytest.raises(UserError, match="kacim fetch"):
        HAM10000DataModule("data/")
    rows = [[f"HAM_{n}", write_image(Path(f"data/HAM10000/{n}.jpg"), n).stem, ["nv", "mel"][n % 2]] for n in range(12)]
    write_table(Path("data/HAM10000/HAM10000_metadata.csv"), [["lesion_id", "image_id", "dx"], *rows])
    assert HAM10000DataModule("data/", image_size=8).classes == ["benign", "malignant"]


def test_a_prepared_module_reads_nothing_and_gives_lightning_no_hook_to_wait_for(lesions):
    table = with_columns(lesions)
    first = ImageDataModule(tiny_settings(table))
    table.unlink()
    prepared = PreparedDataModule(first.settings, first.store, first.split)
    assert torch.equal(normalised(prepared.train_dataloader()), normalised(first.train_dataloader()))
    assert is_overridden("prepare_data", first) and not is_overridden("prepare_data", prepared)

    features = torch.rand(len(first.cache.slots), 5)
    frozen = PreparedDataModule(first.settings, first.store, first.split, features)
    assert torch.equal(normalised(frozen.test_dataloader()), features[first.slots[first.split.test]])


def lesion_numbers(data, rows):
    return np.array([int(data.catalog.group_names[row].removeprefix("lesion")) for row in rows])


def column_of_test_batches(data, name):
    return torch.cat([batch.columns[name] for batch in data.test_dataloader()])


def test_an_attribute_with_decimal_commas_reaches_batches_as_numbers(lesions):
    table = with_columns(lesions, depth=lambda n: f"{n},25" if n % 5 else "")
    data = ImageDataModule(table, image_size=8, attributes=["depth"])
    numbers = lesion_numbers(data, data.split.test)
    depth = column_of_test_batches(data, "depth")
    assert depth.dtype == torch.float32
    np.testing.assert_array_equal(depth, np.where(numbers % 5, numbers + 0.25, np.nan))


def test_class_indices_are_int64_where_numpy_makes_int32(lesions):
    data = ImageDataModule(with_columns(lesions, site=lambda n: "AB"[n % 2]), image_size=8, nuisance="site")
    data.split = replace(data.split, labels=data.split.labels.astype(np.int32))
    data.store.columns = {name: values.astype(np.int32) for name, values in data.store.columns.items()}
    batch = next(iter(data.train_dataloader()))
    assert {values.dtype for values in (batch.labels, *batch.columns.values())} == {torch.int64}


def test_all_runs_and_loaders_share_one_copy_of_the_features_on_the_device(lesions):
    first = ImageDataModule(tiny_settings(lesions, validate=True))
    features = torch.rand(len(first.cache.slots), 5)
    strategy = SimpleNamespace(root_device=torch.device("meta"))
    copies = []
    for seed in range(2):
        data = PreparedDataModule(first.settings, first.store, first.split, features, seed=seed)
        data.trainer = SimpleNamespace(strategy=strategy, global_rank=0, world_size=1)
        loaders = data.train_dataloader(), data.val_dataloader(), data.test_dataloader()
        copies += [loader.dataset.features for loader in loaders]
    assert copies[0].is_meta and all(copy is copies[0] for copy in copies)


@pytest.mark.parametrize("augment", [None, ["D4", "GaussNoise", {"Affine": {"rotate": [-30, 30], "p": 1}}]])
def test_where_workers_are_not_forked_threads_read_the_same_batches(lesions, monkeypatch, augment):
    def passes(workers):
        data = ImageDataModule(lesions, image_size=16, batch_size=2, augment=augment, num_workers=workers)
        loaders = data.train_dataloader(), data.train_dataloader(), data.test_dataloader()
        return [(images, labels) for loader in loaders for images, labels in loader]

    monkeypatch.setattr(multiprocessing, "get_start_method", lambda allow_none=False: "spawn")
    monkeypatch.setattr(multiprocessing.process.BaseProcess, "start", lambda _: pytest.fail("a process started"))
    assert_close(passes(workers=3), passes(workers=0), rtol=0, atol=0)

    before = set(threading.enumerate())
    unfinished_pass = iter(ImageDataModule(lesions, image_size=16, num_workers=2).train_dataloader())
    next(unfinished_pass)
    assert set(threading.enumerate()) > before
    del unfinished_pass
    assert set(threading.enumerate()) <= before


def test_a_dataframe_gives_the_batches_of_its_file(lesions):
    table = with_columns(lesions)
    from_frame = ImageDataModule(pd.read_csv(table), image_size=8)
    from_file = ImageDataModule(table, image_size=8)
    assert torch.equal(normalised(from_frame.train_dataloader()), normalised(from_file.train_dataloader()))
    assert from_frame.hparams["data"] == "DataFrame"
    with pytest.raises(UserError, match="ImageDataModule"):
        HAM10000DataModule(pd.read_csv(table))
