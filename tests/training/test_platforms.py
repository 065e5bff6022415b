"""Faults of GPUs and platforms, as far as a CPU can show them."""

import gc
import weakref
from types import SimpleNamespace

import pytest
import pytorch_lightning as pl
import torch
from samples import tiny_settings
from torch._inductor import exc

from kacim import KacIMClassifier
from kacim.measures import pairwise
from kacim.plumbing.errors import UserError
from kacim.study.runner import run_study
from kacim.training import cluster, network
from kacim.training.callbacks import EpochSeeds
from kacim.training.hardware import Hardware
from kacim.training.trainer import isolated


@pytest.fixture
def compile_with(monkeypatch):
    """Makes `--compile` use a backend of the test's, since the real one takes a minute."""
    real_compile = torch.compile

    def use(backend):
        monkeypatch.setattr(
            torch, "compile", lambda function, mode, dynamic: real_compile(function, backend=backend, dynamic=dynamic)
        )

    network.network_pass.cache_clear()
    yield use
    network.network_pass.cache_clear()
    torch.compiler.reset()


class WatchesRuns(pl.Callback):
    """Notes, as each run starts, how many parts of earlier runs are alive and where its own weights are."""

    def __init__(self):
        self.parts, self.alive, self.addresses = [], [], []

    def on_train_start(self, trainer, model):
        self.alive.append(sum(part() is not None for part in self.parts))
        self.parts += [weakref.ref(part) for part in (model, model.encoder, model.head, trainer.optimizers[0])]
        tensors = [*model.encoder.state_dict().values(), *model.head.state_dict().values()]
        self.addresses.append([values.data_ptr() for values in tensors])


@pytest.fixture
def no_automatic_collection():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"freeze": True, "tune": True, "lambdas": [0.1, 0.5]}], ids=["plain", "tuned"])
def test_no_finished_run_is_alive_when_the_next_one_starts(lesions, no_automatic_collection, options):
    watcher = WatchesRuns()
    run_study(tiny_settings(lesions, epochs=1, gallery=False, **options), callbacks=[watcher])
    assert watcher.alive == [0, 0, 0, 0]
    assert all(part() is None for part in watcher.parts)


@pytest.mark.slow
def test_compiled_runs_keep_their_weights_at_one_address(lesions, compile_with, no_automatic_collection):
    """A CUDA graph is recorded for each set of addresses."""
    compile_with(lambda graph, inputs: graph)
    watcher = WatchesRuns()
    run_study(tiny_settings(lesions, epochs=1, gallery=False, compile=True), callbacks=[watcher])
    assert watcher.addresses == [watcher.addresses[0]] * 4
    assert watcher.alive == [0, 0, 0, 0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("error", "named", "not_named"),
    [(lambda: exc.TritonMissing(None), "triton", "C++"), (exc.InvalidCxxCompiler, "C++ compiler", "triton")],
)
def test_a_failed_compilation_names_its_own_cause(lesions, compile_with, error, named, not_named):
    def fail(graph, inputs):
        raise error()

    compile_with(fail)
    with pytest.raises(UserError, match="--compile failed") as failure:
        run_study(tiny_settings(lesions, compile=True, encoder="test_vit"))
    assert named in str(failure.value) and not_named not in str(failure.value)


@pytest.mark.parametrize("benchmark", [False, True])
def test_a_study_leaves_the_callers_kernels_and_generators_alone(lesions, monkeypatch, benchmark):
    reseeded = []
    monkeypatch.setattr(torch.cuda, "manual_seed_all", reseeded.append)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", benchmark)
    state = torch.get_rng_state()
    run_study(tiny_settings(lesions, runs=1, epochs=1, lambdas=0, gallery=False, accelerator="cpu"))
    assert torch.backends.cudnn.benchmark == benchmark
    assert torch.equal(torch.get_rng_state(), state) and not reseeded


def test_a_gpus_generator_is_seeded_for_the_run_and_then_put_back(monkeypatch):
    stand_in = torch.Generator().manual_seed(7)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "manual_seed", stand_in.manual_seed)
    monkeypatch.setattr(torch.cuda, "get_rng_state", lambda device: stand_in.get_state())
    monkeypatch.setattr(torch.cuda, "set_rng_state", lambda state, device: stand_in.set_state(state))
    hardware = Hardware(accelerator="cuda")
    with isolated(hardware):
        torch.backends.cudnn.benchmark = True  # as the Trainer does
        trainer = SimpleNamespace(current_epoch=0, global_rank=0)
        EpochSeeds(3).on_train_batch_start(trainer, SimpleNamespace(device=hardware.device), None, 0)
        assert stand_in.initial_seed() == torch.initial_seed() != 7
    assert stand_in.initial_seed() == 7 and not torch.backends.cudnn.benchmark


@pytest.mark.parametrize(
    ("accelerator", "has_nccl", "backend"), [("cuda", True, "nccl"), ("cuda", False, "gloo"), ("cpu", True, "gloo")]
)
def test_ranks_talk_through_gloo_where_there_is_no_nccl(monkeypatch, accelerator, has_nccl, backend):
    chosen = []
    monkeypatch.setattr(cluster.os, "environ", {})
    monkeypatch.setattr(torch.cuda, "set_device", lambda index: None)
    monkeypatch.setattr(cluster.dist, "is_nccl_available", lambda: has_nccl)
    monkeypatch.setattr(cluster.dist, "init_process_group", lambda backend, **ranks: chosen.append(backend))
    monkeypatch.setattr(cluster.dist, "destroy_process_group", lambda: None)
    ranks = {"local_rank": lambda: 0, "global_rank": lambda: 0, "world_size": lambda: 2}
    with cluster.process_group(SimpleNamespace(main_address="127.0.0.1", main_port=0, **ranks), accelerator):
        assert chosen == [backend]


@pytest.mark.parametrize(
    ("device", "precision", "version", "is_fused"),
    [
        ("mps", "16-mixed", "2.12.1", False),
        ("mps", "16-mixed", "2.13.0", True),
        ("mps", "32-true", "2.11.0", True),
        ("cuda", "16-mixed", "2.11.0+cu126", True),
    ],
)
def test_adamw_is_not_fused_where_it_would_ignore_an_overflow(monkeypatch, device, precision, version, is_fused):
    model = KacIMClassifier(2, encoder=torch.nn.Conv2d(3, 4, 3), image_size=8)
    model._device = torch.device(device, 0)
    model.trainer = SimpleNamespace(precision=precision, gradient_clip_val=None)
    monkeypatch.setattr(torch, "__version__", version)
    assert bool(model.configure_optimizers()["optimizer"].defaults["fused"]) == is_fused


class OnMps(torch.Tensor):
    """A tensor on the CPU that says that it is on one of Apple's GPUs."""

    device = torch.device("mps", 0)


def test_weights_and_images_give_up_channels_last_on_an_apple_gpu():
    model = KacIMClassifier(2, encoder="test_resnet", weights="none", image_size=16)
    assert not model.encoder.conv1[0].weight.is_contiguous()
    model._apply(lambda values: values.as_subclass(OnMps))
    assert all(values.is_contiguous() for values in model.parameters())

    seen = []
    images = torch.zeros(2, 3, 4, 4).to(memory_format=torch.channels_last)
    for batch in (images, images.as_subclass(OnMps)):
        network.bottleneck_of(lambda given: seen.append(given.is_contiguous()) or given, batch)
    assert seen == [False, True]


def test_the_eigenvalues_of_the_mi_term_are_not_left_to_an_apple_gpu(monkeypatch):
    class WithNoSolver(OnMps):
        def cpu(self):
            return self.as_subclass(torch.Tensor)

    def eigvalsh(matrix, real=torch.linalg.eigvalsh):
        assert matrix.device.type == "cpu"
        return SimpleNamespace(to=lambda device: real(matrix))

    monkeypatch.setattr(torch.linalg, "eigvalsh", eigvalsh)
    assert pairwise.entropy(torch.eye(4).as_subclass(WithNoSolver)).item() == pytest.approx(2, abs=1e-3)
