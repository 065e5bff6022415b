"""The CUDA branches with no GPU. Fake and meta tensors have no values, so a wait for the device is an error."""

import sys
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from samples import tiny_settings
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from kacim import ImageDataModule, KacIMClassifier
from kacim.config import Settings
from kacim.data import transforms
from kacim.inference import predict
from kacim.plumbing.errors import UserError
from kacim.training import devices, hardware
from kacim.training.hardware import Hardware


class Dispatches(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        self.calls.append((operation, arguments, keywords or {}, result := operation(*arguments, **keywords or {})))
        return result


@pytest.fixture
def gpus(monkeypatch):
    """Two that torch counts, with this capability, which work unless `trouble` says otherwise."""
    state = SimpleNamespace(count=2, capability=(8, 0), trouble=None, tried=[])
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: state.count)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: state.capability)

    def ones(size, device):
        state.tried.append(device.index)
        if state.trouble:
            raise RuntimeError(state.trouble)
        return torch.zeros(size)

    monkeypatch.setattr(torch, "ones", ones)
    return state


@pytest.mark.parametrize(("free", "workers"), [(10**9, 0), (0, 3)], ids=["resident", "streamed"])
def test_batches_reach_the_gpu_without_a_wait(lesions, monkeypatch, free, workers):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free, free))
    monkeypatch.setattr(sys.modules[ImageDataModule.__module__], "cores", lambda: 4)
    monkeypatch.setattr(transforms, "_constants", transforms._constants.__wrapped__)
    data = ImageDataModule(tiny_settings(lesions, flips="dihedral", crop=0.7))
    strategy = SimpleNamespace(root_device=torch.device("cuda", 0))
    data.trainer = SimpleNamespace(strategy=strategy, global_rank=0, world_size=1, num_devices=1, training=False)
    with FakeTensorMode(allow_non_fake_inputs=True):
        loader = data.train_dataloader()
        with Dispatches() as made:
            batch = loader.dataset.finish(loader.dataset[next(iter(loader.sampler))])
    assert loader.num_workers + loader.dataset.threads == workers  # threads, where workers are not forked
    assert loader.pin_memory == (not free)
    assert batch.images.is_cuda and batch.labels.is_cuda and batch.images.shape == (8, 3, 16, 16)
    copies = [call for call in made.calls if call[0] is torch.ops.aten._to_copy.default]
    moves = [keywords for _, (source,), keywords, result in copies if result.device != source.device]
    assert moves and all(keywords.get("non_blocking") for keywords in moves)


@pytest.mark.slow
@pytest.mark.parametrize(("lam", "most"), [(0, 50), (0.1, 230)])
def test_a_step_adds_few_operations_to_the_network_and_reads_no_value(lam, most):
    def count(loss):
        with Dispatches() as made:
            for index in range(4):
                model.zero_grad()
                loss(index).backward()
        return len(made.calls) / 4

    model = KacIMClassifier(2, lam, "test_resnet", "none", image_size=16).to("meta")
    images, labels = torch.empty(8, 3, 16, 16, device="meta"), torch.empty(8, dtype=torch.int64, device="meta")
    bare = count(lambda index: torch.nn.functional.cross_entropy(model(images), labels))
    assert 0 < count(lambda index: model.training_step((images, labels), index)) - bare <= most


def test_a_gpu_that_torch_cannot_use_is_named_and_passed_over(gpus, monkeypatch):
    monkeypatch.setattr(devices.log, "warning", lambda text, trouble: said.append(trouble))
    gpus.trouble, said = "CUDA error: no kernel image is available for execution on the device\nMore.", []
    assert Hardware.choose(Settings()).accelerator == "cpu"
    assert "no kernel image" in said[0] and "cu126" in said[0]
    with pytest.raises(UserError, match="cu126"):
        Hardware.choose(Settings(accelerator="cuda"))


def cuda_error(code):
    error = torch.AcceleratorError("CUDA error")
    error.error_code = code
    return error


@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), cuda_error(2), cuda_error(46)])
def test_a_gpu_that_is_full_or_busy_is_refused(gpus, monkeypatch, error):
    monkeypatch.setattr(torch, "ones", Mock(side_effect=error))
    with pytest.raises(UserError, match="full or busy"):
        Hardware.choose(Settings())


def test_what_a_working_gpu_gets(gpus, monkeypatch):
    monkeypatch.setattr(hardware, "cores", lambda: 8)
    chosen = Hardware.choose(Settings(compile=True, threads=1))
    assert (chosen.precision, chosen.compile_mode, chosen.loader_workers) == ("bf16-mixed", "reduce-overhead", 7)
    gpus.capability, gpus.tried = (7, 5), []
    parent = Hardware.choose(Settings(devices=2, strategy="ddp"))
    assert (parent.precision, parent.syncs_batchnorm, parent.loader_workers, gpus.tried) == ("32-true", True, 3, [])
    assert parent.for_worker(1, None).device == torch.device("cuda", 1) and gpus.tried == [1]
    assert not Hardware.choose(Settings(devices=2, strategy="ddp", sync_batchnorm=False)).syncs_batchnorm
    with pytest.raises(UserError, match="--strategy ddp"):
        Hardware.choose(Settings(sync_batchnorm=False))


def test_one_gpu_a_task_under_ddp(gpus, monkeypatch):
    job = {"JOB_ID": 7, "JOB_NAME": "s", "NTASKS": 8, "NTASKS_PER_NODE": 4, "PROCID": 6, "LOCALID": 2, "STEP_ID": 0}
    for name, value in (job | {"GPUS_PER_TASK": 1}).items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    gpus.count = 1
    rank = Hardware.choose(Settings(devices=4, num_nodes=2))
    assert (rank.device, rank.ranks, rank.cluster.global_rank()) == (torch.device("cuda", 0), 8, 6)
    assert rank.cluster.node_rank() * rank.devices + rank.cluster.local_rank() == 6  # as Lightning reckons it
    monkeypatch.delenv("SLURM_GPUS_PER_TASK")
    with pytest.raises(UserError, match="finds 1 cuda"):
        Hardware.choose(Settings(devices=4, num_nodes=2))


def test_compiling_is_skipped_beside_synchronised_batchnorm(gpus, monkeypatch):
    warned = []
    monkeypatch.setattr(hardware.log, "warning", warned.append)
    shared = {"devices": 2, "strategy": "ddp", "compile": True}
    assert Hardware.choose(Settings(**shared, sync_batchnorm=False)).compile_mode == "default" and not warned
    synchronised = Hardware.choose(Settings(**shared))
    assert synchronised.compile_mode is None and "compiled" not in synchronised.modes()
    assert "--no-sync-batchnorm" in warned[0]


@pytest.mark.parametrize(("capability", "is_emulated"), [((7, 5), True), ((8, 0), False)])
def test_a_gpu_with_no_bfloat16_predicts_in_float32_and_is_told_of_float16(gpus, monkeypatch, capability, is_emulated):
    gpus.capability = capability
    assert Hardware.choose(Settings()).could_use_float16() == is_emulated
    assert not Hardware.choose(Settings(precision="16-mixed")).could_use_float16()

    used = Mock(return_value=nullcontext())
    monkeypatch.setattr(predict, "autocast", used)
    monkeypatch.setattr(predict, "as_images", Mock())
    card = SimpleNamespace(precision="bf16-mixed", accelerator="cuda")
    model = Mock(mean=SimpleNamespace(device=torch.device("cuda", 0)), card=card)
    predict.in_run_precision(model, predict.Batch([], {model: None}))
    assert used.call_args.args[1] == ("32-true" if is_emulated else "bf16-mixed")
